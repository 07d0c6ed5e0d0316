import hashlib

import numpy as np
import pytest

import neonrpc
from neonrpc._contract.operators import Activation, Convolve, MatMul
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify.random_graphs import WrittenGraph
from neonrpc._verify.reference import narrow_product, relative_error

NARROW = ["float16", "int8"]
CLOSE = {"float16": 2e-3, "int8": 4e-2}
precisions = pytest.mark.parametrize("precision", NARROW)


def dense(device, weight, precision, **options):
    return device.load(neonrpc.Dense(weight, **options), precision=precision)


def graph(shape, write):
    writer = GraphBuilder()
    x = writer.new(shape)
    return WrittenGraph(writer.finish({"x": x}, {}, {"y": write(writer, x)}))


@precisions
@pytest.mark.parametrize(
    ("depth", "columns"), [(128, 128), (32, 513), (519, 32), (257, 79), (4097, 33), (8200, 35)]
)
def test_dense_is_the_product_of_the_rounded_operands(device, random, precision, depth, columns):
    weight, bias = random(depth, columns), random(columns)
    model = dense(device, weight, precision, bias=bias, activation="relu")
    for rows in (0, 1, 2, 3, 4, 5, 6, 7, 9, 37):
        x = random(rows, depth) + np.float32(rows % 3)
        exact = np.maximum(narrow_product(x, weight, precision) + bias, 0)
        np.testing.assert_allclose(model(x), exact, atol=1e-5 * np.abs(exact).max(initial=0))


def test_every_half_is_rounded_to_even_and_widened_exactly(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[1:] + halves[:-1]) / 2, np.float32(1e-30))
    near = [np.nextafter(ties, np.float32(end)) for end in (0, np.inf)]
    weight = np.concatenate([halves, -ties, *near]).reshape(32, -1)
    got = dense(device, weight, "float16")(np.eye(32))
    np.testing.assert_array_equal(got, weight.astype(np.float16))


def test_extreme_bytes_neither_saturate_nor_overflow(device):
    depth = 70_000 if device.info().backend != "portable" else 9000
    weight = np.tile(np.float32([1, -1]), (depth, 16))
    x = np.float32([[1], [-1]]).repeat(depth, 1)
    np.testing.assert_allclose(dense(device, weight, "int8")(x), x @ weight, rtol=1e-5)


@precisions
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_shows_in_its_own_row(device, random, precision, bad):
    x = random(4, 131)
    model = dense(device, random(131, 130), precision)
    clean = model(x)
    x[1, 0] = x[3, -1] = bad
    got = model(x)
    assert not np.isfinite(got[1::2]).any()
    np.testing.assert_array_equal(got[::2], clean[::2])


@precisions
def test_zero_rows_and_channels_give_the_bias(device, random, precision):
    x, weight, bias = random(3, 128), random(128, 160), random(160)
    x[1], weight[:, 5] = 0, 0
    got = dense(device, weight, precision, bias=bias)(x)
    np.testing.assert_array_equal(got[1], bias)
    np.testing.assert_array_equal(got[:, 5], bias[5])


@pytest.mark.parametrize(("x_size", "weight_size"), [(3e38, 1e-30), (1e-25, 1e25), (1e-9, 1e-9)])
def test_int8_follows_each_rows_and_channels_own_scale(device, random, x_size, weight_size):
    x, weight = np.tanh(random(2, 200)), random(200, 100)
    exact = x.astype(float) @ weight
    rows, channels = np.array([[x_size], [x_size / 1e4]]), weight_size * np.logspace(0, 4, 100)
    got = dense(device, weight * channels, "int8")(x * rows)
    assert relative_error((got / rows / channels).astype(np.float32), exact) < CLOSE["int8"]


@precisions
def test_a_nan_weight_spoils_only_its_channel(device, random, precision):
    weight = random(128, 128)
    weight[77, 3] = np.nan
    got = dense(device, weight, precision)(random(128))
    assert np.flatnonzero(np.isnan(got)).tolist() == [3]


@precisions
@pytest.mark.parametrize("shape", [(127, 129), (31, 1000), (1000, 31)])
def test_small_and_thin_matrices_stay_float32(device, random, precision, shape):
    weight, x = random(*shape, scale=1e5), random(2, shape[0])
    np.testing.assert_array_equal(dense(device, weight, precision)(x), device.dense(x, weight))


@pytest.mark.parametrize("value", [65505, -1e6, np.inf])
def test_a_weight_beyond_float16_is_refused_by_name(device, random, value):
    fine, wide = random(2, 384, 128)
    wide[-1, -1] = value
    chain = neonrpc.Sequential(neonrpc.Dense(fine.T[:, :128]), neonrpc.Dense(wide.T))
    with pytest.raises(neonrpc.InvalidArgument, match=r"layer 1 \(dense\): weight .* float16"):
        device.load(chain, precision="float16")
    gru = neonrpc.GRU(fine, wide, gate_order="zrn", reset_after=True)
    with pytest.raises(neonrpc.InvalidArgument, match=r"cell 0's hidden_weight .* float16"):
        device.load(gru, precision="Float16")


@precisions
@pytest.mark.parametrize("kind", ["after", "before", "lstm"])
def test_recurrent_layers_stay_close_and_stream_the_same_bits(device, random, precision, kind):
    weights = random(2, (3 + (kind == "lstm")) * 130, 130, scale=0.08)
    layer = (
        neonrpc.LSTM(*weights, gate_order="ifgo")
        if kind == "lstm"
        else neonrpc.GRU(*weights, gate_order="zrn", reset_after=kind == "after")
    )
    x, model = random(5, 3, 130), device.load(layer, precision=precision)
    y = model(x)[0]
    assert 0 < relative_error(y, device.load(layer)(x)[0].astype(float)) < CLOSE[precision]
    with model.stream() as stream:
        np.testing.assert_array_equal([stream.step(frame[1]) for frame in x], y[:, 1])


@precisions
@pytest.mark.parametrize(
    ("image", "groups", "narrows"), [((1, 16), 1, 1), ((4, 4), 2, 1), ((3, 6), 1, 0)]
)
def test_a_convolution_narrows_on_few_pixels(device, random, precision, image, groups, narrows):
    weight, x = random(70 * groups, 40, 3, 3), random(2, 40 * groups, *image)
    rule = Convolve((1, 1), (1, 1), (1, 1, 1, 1), groups)
    if image[0] == 1:  # where only one row of taps is kept
        weight = np.concatenate([weight] * 2)
    layer = graph(x.shape, lambda w, x: w.emit(Activation("relu"), w.emit(rule, x, weight)))
    exact = device.load(layer)(x).astype(float)
    error = relative_error(device.load(layer, precision=precision)(x), exact)
    assert 1e-5 < error < CLOSE[precision] if narrows else error == 0


@precisions
def test_a_graphs_products_narrow_with_all_that_is_fused_to_them(device, random, precision):
    (first, second), scale = random(2, 2, 130, 130, scale=0.1), random(130)

    def write(writer, x):
        y = writer.apply("add", writer.apply("mul", writer.emit(MatMul(), x, first), scale), x)
        return writer.emit(MatMul(), second[0], writer.transpose(y, (0, 2, 1)))

    x = random(2, 3, 130)
    exact = second[0] @ (x.astype(float) @ first * scale + x).transpose(0, 2, 1)
    model = device.load(graph(x.shape, write), precision=precision)
    assert 1e-5 < relative_error(model(x), exact) < CLOSE[precision]
    with model.stream(lanes=2) as stream:
        assert relative_error(stream.step([-x, x])[1], exact) < CLOSE[precision]


@pytest.mark.parametrize(
    ("precision", "digest"), [("float16", "0d4be3eeb57309d7"), ("int8", "5c1f312b044cfae5")]
)
def test_the_bits_are_the_same_on_every_machine(device, precision, digest):
    def values(*shape):
        return (np.arange(np.prod(shape)) ** 2 % 2039 - 1000).reshape(shape) / 9000

    layer = neonrpc.Sequential(
        neonrpc.Dense(values(4133, 99), values(99), activation="tanh"),
        neonrpc.GRU(values(393, 99), values(393, 131), gate_order="zrn", reset_after=False),
    )
    y = device.load(layer, precision=precision)(values(2, 7, 4133))[0]
    assert hashlib.sha256(y.tobytes()).hexdigest()[:16] == digest


def test_an_unknown_precision_lists_the_known_ones(device):
    with pytest.raises(neonrpc.InvalidArgument, match="float32, float16, int8"):
        dense(device, np.ones((2, 2)), "int4")
