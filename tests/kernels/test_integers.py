"""The integer steps. Each is held to one step of its float meaning, and nearly always equals it."""

from functools import partial

import numpy as np
import pytest

from arrays import assert_same_bits
from graphs import layer, matmul, written
from neonrpc._contract import operators
from neonrpc._verify.graph_reference import run_graph
from neonrpc._verify.random_graphs import WrittenGraph
from quantised_graphs import any_weights, dequantised, levels, quantised, quantised_network, rounded

each_dtype = pytest.mark.parametrize("dtype", [np.int8, np.uint8])
RELU, RELU6 = operators.Activation("relu"), operators.Activation("clip", 0, 6)


def both(device, write, *arrays):
    graph = written(write, *(x.shape for x in arrays))
    with device.load(WrittenGraph(graph)) as model:
        (got,) = model({f"x{i}": x for i, x in enumerate(arrays)}).values()
    return got, run_graph(graph, arrays)[0]


def check(device, random, dtype, operator, *shapes, scale=0.02, share=0.003):
    def write(b, *given):
        inputs = [rounded(b, x, random.pick(0.021, 0.0173), levels(random, dtype)) for x in given]
        zero = np.array(random.between(60, 200) - 128 * (dtype == np.int8), dtype)
        return quantised(b, operator(b, *inputs), scale, zero)

    got, exact = both(device, write, *(random(*shape) for shape in shapes))
    assert (got.dtype, got.shape) == (exact.dtype, exact.shape)
    apart = abs(got.astype(int) - exact)
    assert apart.max() <= 1
    assert apart.sum() <= 1 + share * apart.size


def clamped(random, b, y):
    clamp = random.pick(None, None, RELU, RELU6, operators.Activation("clip", -0.5, 0.7))
    return b.emit(clamp, y) if clamp else y


def any_convolution(random, outputs, groups, b, x):
    kernel = random.pick((1, 1), (3, 3), (3, 3), (5, 5), (1, 4), (2, 3))
    stride, dilation = (random.pick((1, 1), (1, 1), (2, 2), (1, 3)) for _ in range(2))
    padding = [
        random.between(0, 2) + (kernel[i % 2] - 1) * dilation[i % 2] // 2 + i // 2 for i in range(4)
    ]
    weight = any_weights(random, b, (outputs, x.shape[1] // groups, *kernel), 0)
    rule = operators.Convolve(stride, dilation, tuple(padding), groups)
    return clamped(random, b, b.emit(rule, x, weight, *random.pick((), (random(outputs),))))


@each_dtype
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"),
    [
        (3, 17, 1),
        (8, 8, 1),
        (24, 40, 1),
        (16, 6, 2),
        (9, 51, 3),
        (5, 5, 5),
        (16, 16, 16),
        (41, 41, 41),
        (9, 18, 9),
    ],
)
def test_convolutions(device, random, dtype, inputs, outputs, groups):
    for _ in range(3):
        shape = (random.pick(1, 1, 2), inputs, random.between(1, 9), random.between(1, 11))
        check(device, random, dtype, partial(any_convolution, random, outputs, groups), shape)


@pytest.mark.parametrize(
    ("shape", "outputs", "groups"),
    [((1, 16, 31, 29), 33, 1), ((1, 64, 5, 5), 200, 1), ((1, 40, 27, 23), 40, 40)],
)
def test_many_blocks_and_threads(device, random, shape, outputs, groups):
    check(device, random, np.int8, partial(any_convolution, random, outputs, groups), shape)


@pytest.mark.parametrize("rows", [(1,), (7,), (2, 23)])
def test_products(device, random, rows):
    def product(b, x):
        y = matmul(b, x, any_weights(random, b, (x.shape[-1], 37), 1))
        return clamped(random, b, b.apply("add", y, random(37)))

    for depth in (1, 24, 70, 72, 131):
        check(device, random, random.pick(np.int8, np.uint8), product, (*rows, depth))


@pytest.mark.parametrize("is_depthwise", [False, True])
@pytest.mark.parametrize(
    ("level", "weight", "weight_zero"),
    [(-128, -128, 0), (127, -128, 127), (-128, 127, 0), (-128, -127, 0)],
)
def test_no_sum_saturates(device, is_depthwise, level, weight, weight_zero):
    groups, x_zero = 16 if is_depthwise else 1, np.int8(-1 - level)
    weights = np.full((16, 16 // groups, 7, 9), weight, np.int8)

    def write(b, x):
        rule = operators.IntegerConvolve(operators.Convolve((1, 1), (1, 1), (0,) * 4, groups))
        return b.emit(
            rule,
            b.cast(x, weights.dtype),
            weights,
            np.array(x_zero),
            np.array(weight_zero, np.int8),
        )

    got, _ = both(device, write, np.full((1, 16, 8, 13), level, np.float32))
    assert (got == weights[0].size * (level - int(x_zero)) * (weight - weight_zero)).all()


def test_a_sum_too_long_for_int32_is_still_right(device):
    def write(b, x):
        weights = dequantised(b, np.full((40_000, 2), 255, np.uint8), 1, np.uint8(0))
        return matmul(b, rounded(b, x, 1, np.uint8(0)), weights)

    got, exact = both(device, write, np.full((1, 40_000), 255, np.float32))
    np.testing.assert_allclose(got, exact, rtol=1e-3)


def test_ties_go_to_even(device):
    def write(b, x):
        x, identity = (
            rounded(b, x, 1, np.int8(0)),
            dequantised(b, np.eye(16, dtype=np.int8), 1, np.int8(0)),
        )
        halved = (
            matmul(b, x, identity),
            b.apply("add", x, rounded(b, b.apply("neg", b.apply("sub", x, x)), 1, np.int8(3))),
        )
        return b.concat([quantised(b, y, 2, np.int8(1)) for y in halved], 0)

    x = np.arange(-128, 128, dtype=np.float32).reshape(16, 16)
    np.testing.assert_array_equal(both(device, write, x)[0], np.tile(np.rint(x / 2) + 1, (2, 1)))


@each_dtype
@pytest.mark.parametrize("scale", [0.1, 1 / 255, 3, 0.99999994, 7.3e-9, -0.3, 1e-30, 1e30])
def test_quantising_finds_the_very_quotient(device, random, dtype, scale):
    ties = (np.arange(-140, 140, dtype=np.float32) + 0.5) * np.float32(scale)
    near = [(ties.view(np.int32) + places).view(np.float32) for places in range(-2, 3)]
    x = np.concatenate([*near, random.any_floats(301), np.float32([np.nan, np.inf, -np.inf, 0])])
    zero = levels(random, dtype)
    np.testing.assert_array_equal(*both(device, lambda b, x: quantised(b, x, scale, zero), x))


@each_dtype
def test_sums_of_two(device, random, dtype):
    for shape in [(1,), (3, 50), (1, 19, 40, 30)]:
        check(
            device,
            random,
            dtype,
            lambda b, x, y: clamped(random, b, b.apply("add", x, y)),
            shape,
            shape,
            scale=0.0311,
        )


@each_dtype
def test_a_table_has_the_float_results(device, random, dtype):
    def silu(b, x):
        gate = rounded(b, b.apply("sigmoid", x), 1 / 255, np.uint8(0))
        return b.apply("mul", x, gate)

    for operator in (silu, lambda b, x: b.apply("tanh", b.apply("mul", x, 3.0)), lambda b, x: x):
        check(device, random, dtype, operator, (2, 1013), scale=0.0119, share=0)


@each_dtype
@pytest.mark.parametrize("averages", [False, True])
def test_pools(device, random, dtype, averages):
    # With a simple ratio between the scales, many means would lie on a tie and may go either way.
    pooled = partial(check, device, random, dtype, scale=0.011873)
    for channels in (3, 16, 83):
        pool = operators.Pool(
            averages, (3, 2), (2, 1), (1, 1), (1, 1, 2, 0), False, random.pick(True, False)
        )
        pooled(lambda b, x, pool=pool: b.emit(pool, x), (2, channels, 7, 6))
    wide = operators.Pool(averages, (5, 7), (1, 1), (1, 1), (2, 3, 2, 3))
    pooled(lambda b, x: b.emit(wide, x), (1, 20, 9, 8))
    pooled(lambda b, x: b.reduce("mean", x, [2, 3]), (2, 35, 5, 7))


@each_dtype
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_resizing(device, random, dtype, mode):
    zero, resize = (
        levels(random, dtype),
        operators.Resample(axis=2, resize=operators.Resize((13, 20), mode=mode)),
    )

    def write(b, x):
        return quantised(b, b.emit(resize, rounded(b, x, 0.02, zero)), 0.02, zero)

    got, exact = both(device, write, random(1, 5, 6, 10))
    assert abs(got.astype(int) - exact).max() <= (mode == "bilinear")


@each_dtype
def test_a_network_alone_and_in_lanes(device, random, dtype):
    x = random(2, 1, 3, 12, 16)
    graph = written(partial(quantised_network, random, dtype), x.shape[1:])
    model = device.load(WrittenGraph(graph))
    alone = np.stack([model(each) for each in x])
    exact = np.stack([run_graph(graph, [each])[0] for each in x])
    assert np.ptp(exact) > 0.3
    np.testing.assert_allclose(alone, exact, atol=0.021)
    with model.stream(lanes=2) as stream:
        assert_same_bits(stream.step(x), alone)


def test_bytes_and_halves_are_transposed(device, random):
    for dtype in (np.int8, np.float16):
        for shape in [(3, 50), (50, 3), (16, 16), (37, 21), (2, 9, 40)]:
            x = levels(random, np.int8, *shape).astype(np.float32)
            axes = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
            graph = layer(
                lambda b, x, dtype=dtype, axes=axes: b.transpose(b.cast(x, np.dtype(dtype)), axes),
                shape,
            )
            np.testing.assert_array_equal(device.load(graph)(x), x.transpose(axes))


@pytest.mark.parametrize("first", [-1, 1, [1, -1, -1, 1], 3])
def test_sums_take_each_of_two_scales(device, random, first):
    def write(b, x):
        zero, weight = np.zeros((), np.int8), levels(random, np.int8, 8, 4)
        inputs = quantised(b, x, 0.1, zero), weight, zero, np.zeros(4, np.int8)
        sums = b.cast(b.emit(operators.IntegerMatMul(), *inputs), x.dtype)
        return b.apply("mul", b.apply("mul", sums, np.array(first, np.float32)), 0.25)

    np.testing.assert_array_equal(*both(device, write, random(3, 8)))


@pytest.mark.parametrize("negations", [1, 2, 901])
def test_arithmetic_on_large_weights_keeps_its_meaning_and_may_be_long(device, random, negations):
    def write(b, x):
        weight = dequantised(b, levels(random, np.int8, 1, 2, 64, 64), 0.5, np.int8(3))
        for _ in range(negations):
            weight = b.apply("neg", weight)
        pool = operators.Pool(False, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0))
        return b.apply("mul", x, b.emit(pool, b.transpose(weight, (0, 1, 3, 2))))

    np.testing.assert_array_equal(*both(device, write, np.ones((1, 2, 32, 32), np.float32)))


@pytest.mark.parametrize("axis", range(4))
def test_each_level_keeps_its_scale_through_a_reshape(device, random, axis):
    shape = (8, 2, 6, 9)
    along = tuple(extent if own == axis else 1 for own, extent in enumerate(shape))

    def write(result, b, x):
        weight = dequantised(b, random.bytes(*shape), random(*along), random.bytes(*along))
        return b.apply("mul", x, b.reshape(weight, result))

    for result in (8, 108), (16, 54), (8, 1, 12, 9), (96, 9), (4, 12, 18), (2, 24, 2, 9), (864,):
        got, exact = both(device, partial(write, result), np.ones(result, np.float32))
        np.testing.assert_allclose(got, exact, 1e-6)


@pytest.mark.parametrize("weight_zero", [0, -5])
def test_sums_are_exact_where_a_kernels_row_meets_only_padding(device, random, weight_zero):
    for _ in range(12):
        groups, dilation = random.pick(1, 1, 2), (random.pick(1, 1, 2), 1)
        padding = random.between(1, 3), 1, random.between(1, 3), 1
        rule = operators.Convolve((random.pick(1, 1, 2), 1), dilation, padding, groups)
        weights = random.bytes(random.pick(6, 34), 8, 3, random.pick(1, 3, 3, 3)).view(np.int8)
        zeros = np.array(random.between(-128, 127), np.int8), np.array(weight_zero, np.int8)
        shape = random.pick(1, 1, 2), 8 * groups, random.between(3, 15), random.between(1, 15)

        def write(b, x, rule=rule, weights=weights, zeros=zeros):
            return b.emit(
                operators.IntegerConvolve(rule), b.cast(x, weights.dtype), weights, *zeros
            )

        got, exact = both(device, write, random.bytes(*shape).view(np.int8).astype(np.float32))
        np.testing.assert_array_equal(got, exact)
