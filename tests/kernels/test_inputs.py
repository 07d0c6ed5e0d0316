"""What users really pass gives the same result as the clean form, or a message naming the cause."""

import numpy as np
import pytest

import neonrpc

CLEAN = np.arange(12, dtype=np.float32).reshape(3, 4)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "list": CLEAN.tolist(),
    **{dtype: CLEAN.astype(dtype) for dtype in ("f8", "f2", ">f4", ">i8", "u1", "longdouble")},
    "fortran": np.asfortranarray(CLEAN),
    "reversed": CLEAN[::-1, ::-1].copy()[::-1, ::-1],
    "strided": np.repeat(CLEAN, 2, 1)[:, ::2],
    "misaligned": misaligned(CLEAN),
    "subclass": np.ma.array(CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_real_array_is_accepted(device, form):
    result = device.neg(FORMS[form])
    assert type(result) is np.ndarray
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, -CLEAN)
    result += 1  # it is writable, and its own
    np.testing.assert_array_equal(FORMS[form], np.arange(12).reshape(3, 4))


def test_scalars_stay_scalars(device):
    assert device.add(2, True).shape == ()
    assert device.neg(1e300) == -np.inf


@pytest.mark.parametrize(
    "bad", [[1j], ["1"], "text", None, [[1, 2], [3]], [object()], np.datetime64("2020")]
)
def test_other_things_are_refused_by_name(device, bad):
    with pytest.raises(neonrpc.InvalidArgument, match=r"^b "):
        device.add(1, bad)


def test_options_ignore_case_and_number_types(device):
    typed = device.interpolate(
        CLEAN, np.array([6.0, 8.0]), mode=" Bilinear", layout="hw", align_corners=np.True_
    )
    np.testing.assert_array_equal(
        typed, device.interpolate(CLEAN, (6, 8), layout="HW", align_corners=True)
    )


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda device: device.add(np.ones((10**6, 1)), np.ones(10**6)), "--max-tensor"),
        (lambda device: device.interpolate([[1.0]], (10**6, 10**6), layout="HW"), "--max-tensor"),
        (lambda device: device.interpolate([[1.0]], (2**40, 1), layout="HW"), "axis"),
        (lambda device: device.interpolate([[1.0]], scale=1e300, layout="HW"), "axis"),
        (
            lambda device: device.winograd_weights(np.ones((3, 3, 1, 1)), matrix_stride=2**62),
            "--max-tensor",
        ),
        (lambda device: device.dense(np.ones((2**20, 0)), np.ones((0, 2**20))), "--max-tensor"),
        (
            lambda device: device.load(neonrpc.Conv2d(np.ones((1, 1, 1, 1)), padding=10**6))(
                [[[[1]]]]
            ),
            "--max-tensor",
        ),
        (lambda device: device.exp(np.ones((1,) * 17)), "rank"),
    ],
)
def test_small_requests_for_huge_results_are_refused(device, call, limit):
    with pytest.raises(neonrpc.LimitExceeded, match=limit):
        call(device)
    assert device.neg(1) == -1
