import numpy as np
import pytest

import neonrpc
from arrays import assert_close
from neonrpc._verify import reference

RULES = [
    *(
        {"mode": mode, "align_corners": aligned}
        for mode in ("nearest", "bilinear", "bicubic")
        for aligned in (False, True)
    ),
    *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")),
]
each_rule = pytest.mark.parametrize(
    "rules", RULES, ids=lambda rules: "-".join(map(str, rules.values()))
)


def check(device, x, size, layout, rules):
    got = device.interpolate(x, size, layout=layout, **rules)
    expected = reference.interpolate(x, size, layout, **rules)
    if x.dtype == np.uint8:
        assert (got.dtype, got.shape) == (np.uint8, expected.shape)
        assert abs(got - expected.clip(0, 255)).max(initial=0) < 0.54
    else:
        assert_close(got, expected, 0 if rules["mode"] == "nearest" else 2e-6)


@each_rule
@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "CHW", "HWC", "HW"])
def test_random_sizes(device, random, rules, layout):
    for _ in range(12):
        height, width, *size = random.edges(4)
        extents = {
            "N": random.pick(0, 1, 1, 2),
            "C": random.pick(1, 2, 3, 3, 4, 5, 19),
            "H": height,
            "W": width,
        }
        check(
            device,
            random.pick(random, random.bytes)(*(extents[axis] for axis in layout)),
            size,
            layout,
            rules,
        )


@each_rule
def test_every_width_of_lookup_window(device, random, rules):
    for width in (40, 70, 130, 200, 260, 330, 1100):
        for make in (random, random.bytes):
            check(device, make(5, width), (random.pick(2, 5, 9), 71), "HW", rules)


@each_rule
def test_large_images_on_several_threads(device, random, rules):
    check(device, random(3, 251, 333), (611, 501), "CHW", rules)
    check(device, random.bytes(701, 933, 3), (431, 397), "HWC", rules)


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        (range(7), {"scale": (1, 1.5)}, [0, *(0.5 + np.arange(9) * 2 / 3)]),
        (range(7), {"size": (1, 10)}, [0, *(0.55 + np.arange(8) * 0.7), 6]),
        (range(10), {"size": 1}, [4.5]),
        (range(10), {"size": 1, "align_corners": True}, [0]),
        ([0, 10], {"size": (1, 4)}, [0, 2.5, 7.5, 10]),
        (range(5), {"size": (1, 3), "mode": "nearest"}, [0, 1, 3]),
        (range(5), {"size": (1, 3), "mode": "nearest", "like": "pillow"}, [0, 2, 4]),
        ([0, 0, 1, 0], {"size": (1, 2), "mode": "bicubic", "like": "torch"}, [-0.09375, 0.59375]),
        (range(7), {"scale": (1, 0.5), "mode": "nearest", "like": "opencv"}, [0, 2, 4, 6]),
        (
            range(4),
            {"size": (1, 8), "mode": "nearest", "rounding": "ceil"},
            [0, 1, 1, 2, 2, 3, 3, 3],
        ),
        ([0, 10], {"size": (1, 4), "coordinates": "asymmetric"}, [0, 5, 10, 10]),
        ([1, np.inf, np.nan], {"size": (1, 3)}, [1, np.inf, np.nan]),
        ([0, 2, np.nan], {"size": (1, 5), "align_corners": True}, [0, 1, 2, np.nan, np.nan]),
    ],
)
def test_known_rows(device, row, options, expected):
    assert_close(device.interpolate([list(row)], layout="HW", **options), [expected], 1e-6)


def test_pillow_rounds_between_its_passes(device):
    x = np.array([[0, 1], [0, 0]], np.uint8)
    assert device.interpolate(x, 1, layout="HW", like="pillow") == 1
    assert device.interpolate(x, 1, layout="HW") == 0


def test_a_column_becomes_a_row_without_a_square_between(device):
    x = np.arange(100_000, dtype=np.float32)[:, None]
    got = device.interpolate(x, (1, 100_000), layout="HW", antialias=True)
    np.testing.assert_allclose(got, 49_999.5, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "size or scale"),
        ({"size": 2, "scale": 2}, "size or scale"),
        ({"size": (0, 2)}, r"size is \(0, 2\)"),
        ({"size": (1, 2, 3)}, "size is"),
        ({"size": 2.5}, "size is 2.5"),
        ({"scale": np.nan}, "scale is"),
        ({"scale": 0.01}, "leaves nothing"),
        ({"size": 2, "mode": "lanczos"}, "mode is 'lanczos'"),
        ({"size": 2, "layout": "HWC"}, "3 axes for layout HWC"),
        ({"size": 2, "align_corners": "false"}, "align_corners is 'false'"),
        ({"size": 2, "align_corners": True, "coordinates": "asymmetric"}, "contradicts"),
    ],
)
def test_mistakes_are_named(device, options, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.interpolate(np.ones((1, 1, 4, 4)), **options)


def test_floats_keep_their_mean_through_a_long_pillow_filter(device):
    shrunk = device.interpolate(np.ones((1, 100_003)), 1, layout="HW", like="pillow")
    assert shrunk == pytest.approx(1, abs=2e-5)
