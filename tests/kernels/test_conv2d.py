import numpy as np
import pytest

import neonrpc
from arrays import assert_close
from neonrpc._verify import reference

# Of the largest output.
TOLERANCES = {"direct": 2e-6, "winograd2": 2e-6, "winograd4": 1e-5, "winograd6": 3e-5, "auto": 3e-5}
each_algorithm = pytest.mark.parametrize("algorithm", TOLERANCES)


def check(device, random, algorithm, shape, outputs, kernel=(3, 3), stride=(1, 1), padding=1):
    x, weight = (
        random(*shape),
        random(outputs, shape[1], *kernel, scale=(shape[1] * np.prod(kernel)) ** -0.5),
    )
    bias, activation = random.pick(None, random(outputs)), random.pick(*reference.ACTIVATIONS)
    layer = neonrpc.Conv2d(
        weight, bias, stride=stride, padding=padding, activation=activation, algorithm=algorithm
    )
    exact = reference.conv2d(x, weight, 0 if bias is None else bias, stride, padding)
    assert_close(
        device.load(layer)(x),
        reference.ACTIVATIONS[activation](exact),
        TOLERANCES[algorithm] * abs(exact).max(initial=1),
    )


def any_padding(random):
    return [[random.pick(0, 1, 2, 9) for _ in range(2)] for _ in range(2)]


@each_algorithm
def test_three_by_three(device, random, algorithm):
    for _ in range(14):
        inputs, outputs = (random.pick(1, 3, 8, 15, 16, 17, 33) for _ in range(2))
        shape = (random.pick(0, 1, 1, 2), inputs, random.between(3, 15), random.between(3, 15))
        check(device, random, algorithm, shape, outputs, padding=any_padding(random))


@each_algorithm
@pytest.mark.parametrize(
    ("shape", "outputs"),
    [((1, 2, 1, 1), 3), ((2, 17, 45, 51), 19), ((1, 3, 5, 400), 2), ((1, 130, 9, 10), 120)],
)
def test_many_blocks_and_threads(device, random, algorithm, shape, outputs):
    check(device, random, algorithm, shape, outputs)


def test_any_kernel_stride_and_padding(device, random):
    for _ in range(40):
        kernel, stride = ((random.between(1, most), random.between(1, most)) for most in (7, 4))
        shape = (
            random.between(1, 2),
            random.between(1, 5),
            *(size + random.between(0, 20) for size in kernel),
        )
        check(
            device, random, "auto", shape, random.between(1, 9), kernel, stride, any_padding(random)
        )


@each_algorithm
def test_leftover_tile(device, algorithm):
    model = device.load(neonrpc.Conv2d(np.arange(1, 10).reshape(1, 1, 3, 3), algorithm=algorithm))
    assert_close(
        model(np.arange(1, 26).reshape(1, 1, 5, 5))[0, 0],
        [[411, 456, 501], [636, 681, 726], [861, 906, 951]],
    )


def test_padding_forms(device):
    for padding, size in [
        (1, (3, 3)),
        ((1, 2), (3, 5)),
        (((0, 1), (2, 3)), (2, 6)),
        ((0, 2, 1, 3), (2, 6)),
    ]:
        assert device.load(neonrpc.Conv2d([[[[1]]]], padding=padding))([[[[1]]]]).shape[2:] == size


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"stride": 2, "algorithm": "winograd4"}, (1, 2, 5, 5), "needs a 3x3 kernel at stride 1"),
        ({"stride": 0}, (1, 2, 5, 5), "stride is"),
        ({"padding": -1}, (1, 2, 5, 5), "padding is"),
        ({}, (1, 3, 5, 5), r"expected \[batch, 2, height, width\]"),
        ({}, (1, 2, 2, 5), "at least the kernel's"),
    ],
)
def test_mistakes_are_named(device, options, shape, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.load(neonrpc.Conv2d(np.ones((4, 2, 3, 3)), **options))(np.ones(shape))


@each_algorithm
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
def test_what_is_not_finite_reaches_just_the_outputs_of_the_formula(device, random, algorithm, bad):
    x, weight, bias = random(2, 19, 21, 26), random(35, 19, 3, 3, scale=0.02), random(35)
    x[0, 3, 9, 9] = x[0, 18, 0, 25] = x[1, 0, 20, 4] = x[1, 1, 19, 5] = bad
    weight[7] = 0
    got = device.load(neonrpc.Conv2d(weight, bias, padding=1, algorithm=algorithm))(x)
    with np.errstate(invalid="ignore"):
        exact = reference.conv2d(x, weight, bias, (1, 1), 1)
    largest = np.abs(exact[np.isfinite(exact)]).max()
    np.testing.assert_allclose(got, exact, rtol=0, atol=1e-4 * largest)


@each_algorithm
def test_an_infinite_weight_spoils_just_its_own_channel(device, random, algorithm):
    x, weight = random(1, 32, 24, 24), random(32, 32, 3, 3, scale=0.06)
    weight[5, 7, 1, 1] = np.inf
    got = device.load(neonrpc.Conv2d(weight, padding=1, algorithm=algorithm))(x)
    assert_close(got, reference.conv2d(x, weight, 0, (1, 1), 1), 3e-4)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("tile", [2, 4])
def test_every_overhang_of_the_tiles(random, monkeypatch, tile, stride):
    monkeypatch.setattr(
        "neonrpc_server.compiler.passes.algorithms._quickest_tile", lambda node: tile
    )
    for side in range(3, 12):
        shape = (random.pick(1, 2), random.pick(8, 16, 21), side, random.between(3, 19))
        outputs, padding = (
            random.pick(5, 16, 35),
            [[random.between(0, 2) for _ in "ab"] for _ in "ab"],
        )
        check(
            neonrpc.local(3), random, "auto", shape, outputs, stride=(stride,) * 2, padding=padding
        )
