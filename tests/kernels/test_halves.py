"""arithmetic="float16": near float32 where the processor has it, and float32 itself elsewhere."""

from functools import partial

import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from graphs import conv, layer, matmul
from neonrpc._contract import operators
from neonrpc._verify.reference import relative_error


@pytest.fixture
def has_halves(device):
    return "fp16" in device.info().cpu_features


@pytest.fixture
def check(device, has_halves):
    def check(write, x, tolerance=0.004):
        graph = layer(write, x.shape)
        got, wide = (device.load(graph, arithmetic=each)(x) for each in ("float16", "float32"))
        if has_halves:
            assert got.dtype == np.float32
            assert 0 < relative_error(got, wide) < tolerance
        else:
            assert_same_bits(got, wide)

    return check


def convolved(random, b, x, outputs, side, **options):
    inputs = x.shape[1] // options.get("groups", 1)
    weight = random(outputs, inputs, side, side, scale=(inputs * side**2) ** -0.5)
    return conv(b, x, weight, random(outputs, scale=0.3), **options)


def test_products(check, random):
    for rows in (1, 2, 3, 5, 8, 19):
        depth, columns = random.pick(1, 7, 40, 256, 300, 777), random.pick(3, 8, 16, 29, 83)
        weight, bias = random(depth, columns), random(columns)
        check(
            lambda b, x, w=weight, c=bias: b.apply("add", matmul(b, x, w), c), random(rows, depth)
        )


def test_a_long_sum_of_one_sign_does_not_stall(check, random):
    weight = abs(random(20_000, 3))
    check(lambda b, x: matmul(b, x, weight), abs(random(2, 20_000)))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "side"), [(5, 3), (16, 3), (27, 5), (8, 2)])
def test_a_separable_block(check, random, channels, side, stride):
    def write(b, x):
        y = b.emit(operators.Activation("clip", 0, 6), convolved(random, b, x, channels, 1))
        y = b.apply("relu", convolved(random, b, y, channels, side, stride=stride, groups=channels))
        return convolved(random, b, b.apply("add", convolved(random, b, y, channels, 1), y), 9, 3)

    check(write, random(1, 3, 6, random.pick(3, 7, 14, 19)), tolerance=0.01)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("tile", [2, 4])
def test_winograd(device, random, has_halves, monkeypatch, tile, stride):
    monkeypatch.setattr(
        "neonrpc_server.compiler.passes.algorithms._quickest_tile", lambda node: tile
    )
    for channels, size in (16, (9, 14)), (19, (6, 3)):
        weight, bias = random(channels, channels, 3, 3, scale=0.08), random(channels)
        x = random(2, channels, *size)
        graph = layer(lambda b, x, w=weight, c=bias: conv(b, x, w, c, stride=stride), x.shape)
        narrow, wide = (device.load(graph, arithmetic=each) for each in ("float16", "float32"))
        # The second is so near the end of the range that only the transforms pass it.
        for each in (x, x * np.float32(60_000 / max(abs(x).max(), abs(wide(x)).max()))):
            assert relative_error(narrow(each), wide(each)) <= 0.01 * has_halves


@pytest.mark.parametrize(
    "between",
    [
        lambda b, y: b.apply("mul", y, b.apply("sigmoid", y)),
        lambda b, y: b.apply("sigmoid", b.apply("mul", y, 30.0)),
        lambda b, y: b.emit(operators.Activation("hard_swish", 1 / 6, 0.5), y),
        lambda b, y: b.emit(operators.Activation("leaky_relu", 0.1), y),
        lambda b, y: b.emit(operators.Activation("gelu"), y),
        lambda b, y: b.apply("maximum", b.apply("div", y, 3.0), b.apply("sub", 0.5, y)),
        lambda b, y: b.apply("mul", y, b.reduce("mean", y, [2, 3])),
        lambda b, y: b.concat(
            [y, b.emit(operators.Pool(False, (3, 3), (1, 1), (1, 1), (1,) * 4), y)], 1
        ),
        lambda b, y: b.emit(
            operators.Resample(axis=2, resize=operators.Resize((9, 14), mode="nearest")), y
        ),
    ],
)
def test_a_network_with_this_between_two_products(check, random, between):
    def write(b, x):
        return convolved(random, b, between(b, convolved(random, b, x, 11, 3)), 5, 1)

    check(write, random(1, 3, 5, 7, scale=2), tolerance=0.02)


def test_sigmoid_is_near_for_every_half(device):
    x = np.arange(2**16).astype(np.uint16).view(np.float16)
    x, one = x[np.isfinite(x)].astype(np.float32).reshape(-1, 1), np.ones((1, 1), np.float32)
    graph = layer(lambda b, x: matmul(b, b.apply("sigmoid", matmul(b, x, one)), one), x.shape)
    exact = np.exp(-np.logaddexp(0, -x.astype(float)))
    got = device.load(graph, arithmetic="float16")(x)
    assert abs(got - exact).max() < 0.0015
    np.testing.assert_allclose(got, exact, rtol=0.005, atol=5e-5)


@pytest.mark.parametrize("place", ["input", "product", "sum"])
def test_an_overflow_names_its_node_though_a_clip_would_hide_it(device, random, has_halves, place):
    def write(b, x):
        b.name = "first"
        y = matmul(b, x, np.eye(32, dtype=np.float32) * np.float32(4 if place == "product" else 1))
        b.name = "second"
        y = b.apply("add", b.apply("maximum", y, 0.0), y)
        b.name = "last"
        return matmul(b, b.emit(operators.Activation("clip", -6, 6), y), random(32, 4))

    # It is in the last rows, which another thread takes.
    x = random(3000, 32)
    model = device.load(layer(write, x.shape), arithmetic="float16")
    usual, large = model(x), x.copy()
    large[-1, 5] = 1e5 if place == "input" else 4e4
    if has_halves:
        node = "second" if place == "sum" else "first"
        with pytest.raises(neonrpc.InvalidArgument, match=f"node '{node}.*overflowed float16"):
            model(large)
    else:
        assert np.isfinite(model(large)).all()
    assert_same_bits(model(x), usual)


def test_a_report_says_which_arithmetic_ran(device, random, has_halves):
    graph = layer(partial(lambda w, b, x: matmul(b, x, w), random(8, 8)), (2, 8))
    (row,) = (
        device.load(graph, arithmetic="float16").bench(random(2, 8), seconds=0.001).measurements
    )
    assert row.arithmetic == ("float16" if has_halves else "float32")
