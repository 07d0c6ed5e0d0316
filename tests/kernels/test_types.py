"""Integers, masks, indices and quantised values, against NumPy. Results must be equal."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import neonrpc
from neonrpc._contract import operators
from neonrpc._contract.graph import Output
from neonrpc._contract.tensors import BOOL, BYTES, DTYPES, FLOAT32, INT32, INT64, INTEGERS
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify.graph_reference import STEPS, run_graph
from neonrpc._verify.random_graphs import WrittenGraph
from neonrpc._verify.random_typed_graphs import RandomTypedGraph, any_values, is_same

NUMBERS = (FLOAT32, *INTEGERS)


@pytest.fixture
def values(random):
    return lambda dtype, *shape: any_values(random.generator, np.dtype(dtype), shape)


def written(write, arrays):
    builder = GraphBuilder()
    builder.name = "culprit"
    inputs = {f"x{i}": builder.new(x.shape, x.dtype) for i, x in enumerate(arrays)}
    made = write(builder, *inputs.values())
    return builder.finish(inputs, {}, {f"y{i}": y for i, y in enumerate(made)})


def results(device, graph, arrays):
    with device.load(WrittenGraph(graph)) as model:
        return list(model({f"x{i}": x for i, x in enumerate(arrays)}).values())


def assert_same(got, exact, note=""):
    np.testing.assert_array_equal(got, exact, str(note))
    assert is_same(got, exact), note


def check(device, write, *arrays):
    """write(builder, *inputs) gives a list of outputs."""
    graph = written(write, arrays)
    makers = {made: n for n, all in zip(graph.nodes, graph.infer()[1], strict=True) for made in all}
    pairs = zip(
        graph.outputs, results(device, graph, arrays), run_graph(graph, arrays), strict=True
    )
    for output, got, exact in pairs:
        assert_same(got, exact, (makers.get(output.value), graph.inputs))


def edges(dtype):
    """Around the limits of every type."""
    whole = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 127, 128, 255, 256, 2049, 65504, 65519, 65520]
    whole += [2**24 + 1, 2**31 - 1, 2**31, 2**32 + 1, 2**53 + 2**29 + 1, 2**63 - 1]
    whole = np.array([*whole, *np.negative(whole), -(2**63)])
    if dtype.kind != "f":
        return np.unique(whole.astype(dtype))
    parts = np.array([0, 1e-45, 2**-25, 3e-8, 6e-8, 6.1e-5, 0.49999997, 0.5, 1.5, 2.5, 255.9, 1e30])
    with np.errstate(over="ignore"):
        return np.concatenate([whole, parts, -parts, [np.inf, -np.inf, np.nan]]).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(device, values, random, dtype):
    x = np.concatenate([edges(dtype), values(dtype, 3001)])
    if dtype.kind == "f":
        x = np.concatenate([x, random.any_floats(5000).view(dtype)])
    check(device, lambda w, x: [w.cast(x, other) for other in DTYPES], x)
    check(device, lambda w, x: [w.cast(w.cast(x, other), dtype) for other in DTYPES], x)


def functions_of(dtype):
    return [name for name, dtypes in operators.EXACT_FUNCTIONS.items() if dtype in dtypes]


def every_function(w, a, b):
    if a.dtype not in INTEGERS:
        return [w.exact(name, a, b) for name in functions_of(a.dtype)]
    base, divisor = (w.where(w.exact("equal", x, 0), np.ones((), x.dtype), x) for x in (a, b))
    operands = dict.fromkeys(("div", "mod", "fmod"), (a, divisor)) | {"pow": (base, b)}
    return [w.exact(name, *operands.get(name, (a, b))) for name in functions_of(a.dtype)]


@pytest.mark.parametrize("dtype", [*NUMBERS, BOOL], ids=str)
def test_functions_of_every_pair_of_edges(device, values, dtype):
    check(device, every_function, edges(dtype)[:, None], edges(dtype))
    for a, b in ((3, 1, 67), (5, 67)), ((), (17,)), ((33,), ()), ((40_000,), (40_000,)):
        check(device, every_function, values(dtype, *a), values(dtype, *b))

    def strided(w, a, b):
        return every_function(w, w.transpose(a, (1, 0)), w.slice(b, 1, range(1, 38, 2)))

    check(device, strided, values(dtype, 19, 7), values(dtype, 7, 38))


def test_the_reference_gives_known_values():
    def known(function, a, b):
        arrays = np.int8(a), np.int8(b)
        return run_graph(written(lambda w, *x: [w.exact(function, *x)], arrays), arrays)[0].tolist()

    assert known("div", [-7, 7, -128], [2, -2, -1]) == [-3, -3, -128]
    assert known("mod", [-7, 7, -128], [2, -2, -1]) == [1, -1, 0]
    assert known("fmod", [-7, 7, -128], [2, -2, -1]) == [-1, 1, 0]
    assert known("pow", [2, -1, 0, 3], [-1, -3, 0, 5]) == [0, -1, 1, -13]
    assert known("shift_right", [-8, -8, 8], [1, 8, -1]) == [-4, -1, 0]


@pytest.mark.parametrize("function", ["div", "mod", "fmod"])
def test_dividing_by_zero_is_refused(device, function):
    for dtype, count in zip(INTEGERS, (1, 17, 100_000, 5), strict=True):
        arrays = np.ones((2, count), dtype)
        arrays[1, -1] = 0
        with pytest.raises(neonrpc.InvalidArgument, match="culprit"):
            results(device, written(lambda w, *x: [w.exact(function, *x)], arrays), arrays)


def test_steps(device, random):
    x = np.concatenate([edges(FLOAT32), random.any_floats(3000), random(999, scale=9).round(1)])
    check(device, lambda w, x: [w.emit(operators.Activation(kind), x) for kind in STEPS], x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_movement_and_where(device, values, dtype):
    def write(w, x, mask):
        turned, row = w.transpose(x, (2, 0, 1)), w.slice(x, 1, range(1))
        return [
            turned,
            w.transpose(x, (0, 2, 1)),
            w.reshape(turned, (x.shape[2], x.shape[0] * x.shape[1])),
            w.slice(x, 2, range(1, x.shape[2], 3)),
            w.expand(w.slice(x, 2, range(1)), x.shape),
            *(w.concat([x, values(dtype, *x.shape), x], axis) for axis in range(3)),
            *(w.take(x, axis, np.array([1, 0, 1])) for axis in range(3)),
            w.where(mask, x, row),
            w.where(w.transpose(mask, (1, 0)), w.transpose(x, (0, 2, 1)), values(dtype)),
        ]

    for shape in (2, 3, 5), (3, 33, 17), (2, 130, 131):
        check(device, write, values(dtype, *shape), values(BOOL, *shape[1:]))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_reductions_and_running_sums(device, values, random, dtype):
    def write(w, x):
        kinds, axes = ("sum", "product", "maximum", "minimum"), ([0], [1], [2], [0, 2], [0, 1, 2])
        running = [w.emit(operators.CumSum(axis), x) for axis in (0, 1, -1)]
        return [w.reduce(kind, x, each) for kind, each in product(kinds, axes)] + running

    for shape in (1, 1, 1), (3, 17, 5), (2, 3, 9001), (700, 2, 33), (2, 0, 3):
        signs = random.generator.choice(np.float32([-1, 1]), shape)
        # A product of many even numbers wraps round to 0.
        check(device, write, signs if dtype == FLOAT32 else values(dtype, *shape) | 1)


def indices_for(random, x, batch, count, dtype):
    extents = np.array(x.shape[1:-1])
    return random.generator.integers(-extents, extents, (batch, count, len(extents))).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_lookups_and_scatters(device, values, random, dtype):
    reductions = ["none", *["minimum", "maximum"] * (dtype in NUMBERS)]
    reductions += ["add", "mul"] * (dtype in INTEGERS)

    def write(w, x, indices, updates):
        return [
            w.emit(operators.Lookup(), x, indices),
            w.emit(operators.Lookup(), values(dtype, 1, *x.shape[1:]), indices),
            *(w.emit(operators.Scatter(each), x, indices, updates) for each in reductions),
            x,
        ]

    cases = ((1, 9, 1), 1, 40), ((3, 4, 5, 7), 3, 11), ((2, 50, 700), 1, 90), ((2, 3, 2), 2, 0)
    for shape, batch, count in cases:
        x = values(dtype, *shape)
        indices = indices_for(random, x, batch, count, random.pick(INT32, INT64))
        check(device, write, x, indices, values(dtype, shape[0], count, shape[-1]))


def test_floats_are_scattered_in_order(device, random):
    def write(w, *x):
        return [w.emit(operators.Scatter(each), *x) for each in ("add", "mul")]

    x, updates = random(2, 5, 19).round(), random(2, 12, 19).round()
    check(device, write, x, indices_for(random, x, 2, 12, INT64), updates)


@pytest.mark.parametrize("index", [4, -5, 2**31 - 1, -(2**31), 2**32, -(2**63)])
def test_an_index_out_of_range_is_refused(device, index):
    x, updates = np.ones((1, 9, 4, 3), FLOAT32), np.ones((1, 2, 3), FLOAT32)
    indices = np.array([[[0, 0], [1, index]]], INT32 if -(2**31) <= index < 2**31 else INT64)
    for rule, *arrays in (
        (operators.Lookup(), x, indices),
        (operators.Lookup(), x[:, :, :0], 0 * indices),
        (operators.Scatter(), x, indices, updates),
    ):
        graph = written(lambda w, *x, rule=rule: [w.emit(rule, *x)], arrays)
        with pytest.raises(neonrpc.InvalidArgument, match="culprit"):
            results(device, graph, arrays)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_top_k(device, values, random, dtype):
    def write(w, x):
        made = []
        for axis, smallest in product(range(len(x.shape)), (False, True)):
            for count in {0, min(1, x.shape[axis]), x.shape[axis] // 3, x.shape[axis]}:
                made += w.emit_all(operators.TopK(axis, count, smallest), x)
        return made

    for shape in (5, 17, 33), (9001,), (3, 1, 70), (80, 301), (0, 4):
        check(device, write, values(dtype, *shape))
    check(device, lambda w, x: write(w, w.transpose(x, (1, 0))), values(dtype, 19, 35))
    check(device, write, np.zeros((18, 35), dtype))
    if dtype == FLOAT32:
        check(device, write, random(37, 70))
        for pair in (0.0, -0.0), (np.nan, -np.nan), (-np.inf, np.nan), (np.inf, np.inf):
            check(device, write, random.generator.choice(np.float32(pair), (18, 35)))


def test_non_zero(device, random):
    for shape, share in ((1,), 1), ((3, 70), 0.5), ((2, 2, 17), 0), ((9001,), 0.01), ((2, 0), 1):
        mask = random.generator.random(shape) < share
        check(device, lambda w, x: w.emit_all(operators.NonZero(), x), mask)


def test_suppression(device, values, random):
    def write(w, boxes, scores, *limits):
        counts = {0, min(1, boxes.shape[1]), boxes.shape[1] // 8, boxes.shape[1]}
        rules = map(operators.Suppress, counts)
        return [w.emit(rule, boxes, scores, *limits[:n]) for rule in rules for n in (1, 2)]

    for count, overlap in (1, 0.5), (17, 0), (70, 0.25), (300, 0.5), (40, 1), (0, 0.5):
        boxes = random.generator.integers(-3, 6, (2, count, 4)).astype(FLOAT32)
        limits = np.array(overlap, FLOAT32), np.array(0.5, FLOAT32)
        check(device, write, boxes, values(FLOAT32, 2, 3, count), *limits)


@pytest.mark.parametrize("dtype", BYTES, ids=str)
def test_quantising_rounds_ties_to_even_and_saturates(device, values, random, dtype):
    scale = np.float32([[1], [0.1], [0.0237], [3]])
    halves = np.arange(-600, 601, dtype=FLOAT32) / 2 * scale
    extremes = np.tile(np.float32([np.inf, -np.inf, 1e30, -3e9]), (4, 1))
    x = np.hstack([halves, np.nextafter(halves, np.float32(9e9)), extremes])
    zero = values(dtype, 4, 1)

    def write(w, x, *fed):
        given = fed, (scale, zero), (scale[1, 0, ...], zero[1, 0, ...])
        return [w.emit(operators.Quantize(), x, *each) for each in given]

    check(device, write, x, scale, zero)


@pytest.mark.parametrize("dtype", [*BYTES, INT32], ids=str)
def test_dequantising(device, values, random, dtype):
    """Of an input, and of a constant that is large enough to stay in its bytes."""
    x, scale, zero = values(dtype, 300, 257), random(257), values(dtype, 257)
    if dtype == INT32:
        x, zero = x >> 9, zero >> 9

    def write(w, *fed):
        return [w.emit(operators.Dequantize(), *each) for each in (fed, (x, scale, zero))]

    graph = written(write, (x, scale, zero))
    exact = run_graph(graph, (x, scale, zero))[0].astype(FLOAT32)
    for got in results(device, graph, (x, scale, zero)):
        assert_same(got, exact)


def far_from(zero, shape, random):
    """Nearly all as far from the zero point as can be, so that sums soon pass 2**24."""
    limits = np.iinfo(zero.dtype)
    far = np.where(zero == limits.min, limits.max, limits.min).astype(zero.dtype)
    return far ^ (random.generator.random(shape) < 0.1).astype(zero.dtype)


def check_sums(device, values, random, rule, shapes, zero_shapes):
    def write(w, a, b, *zeros):
        return [w.emit(rule, a, b, *zeros), w.emit(rule, a, arrays[1], *arrays[2:])]

    dtypes = random.pick(*BYTES), random.pick(*BYTES)
    arrays = [values(t, *shape) for t, shape in zip(dtypes * 2, shapes + zero_shapes, strict=True)]
    check(device, write, *arrays)
    zeros = [np.array(random.pick(np.iinfo(t).min, np.iinfo(t).max), t) for t in dtypes]
    arrays = [*map(far_from, zeros, shapes, [random] * 2), *zeros]
    check(device, write, *arrays)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 1), (1, 1)),
        ((2, 3, 258), (258, 17)),
        ((2, 1, 5, 259), (3, 259, 4)),
        ((7, 1000), (1000, 130)),
        ((1, 40_000), (40_000, 3)),  # wraps round
        ((3, 0), (0, 2)),
    ],
)
def test_integer_products(device, values, random, a, b):
    zeros = (a[-2], 1), (b[-1],)
    check_sums(device, values, random, operators.IntegerMatMul(), (a, b), zeros)


@pytest.mark.parametrize(
    ("x", "weight", "stride", "dilation"),
    [
        ((1, 32, 12, 12), (32, 32, 3, 3), 1, 1),  # where floats would take Winograd's way
        ((2, 16, 9, 9), (16, 16, 3, 3), 1, 1),
        ((1, 600, 3, 4), (130, 600, 1, 1), 1, 1),
        ((2, 130, 7, 6), (6, 65, 3, 2), 2, 2),
        ((1, 19, 8, 9), (19, 1, 5, 5), 2, 1),
        ((1, 2, 18, 19), (2, 1, 17, 17), 1, 1),
        ((1, 2, 700), (3, 2, 1, 601), 3, 1),
    ],
)
def test_integer_convolutions(device, values, random, x, weight, stride, dilation):
    padding = tuple(extent // 2 for extent in weight[2:] * 2)
    rule = operators.Convolve((stride,) * 2, (dilation,) * 2, padding, x[1] // weight[1])
    zeros = (), (weight[0], 1, 1, 1)
    check_sums(device, values, random, operators.IntegerConvolve(rule), (x, weight), zeros)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_extents_of_zero(device, values, dtype):
    def write(w, empty, x):
        joined = w.emit(operators.Concat(1), empty, x, empty)
        return [empty, joined, w.cast(empty, INT32), w.transpose(empty, (1, 0))]

    check(device, write, values(dtype, 3, 0), values(dtype, 3, 2))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_an_output_has_the_length_that_the_graph_gives(device, values, axis):
    x = values(INT32, 4, 4, 4)
    graph = written(lambda w, x, length: [x], (x, np.int64(0)))
    graph = replace(graph, outputs=(Output("y", 0, 1, axis),))
    for length in np.arange(5):
        assert_same(*results(device, graph, (x, length)), *run_graph(graph, (x, length)))
    for length in -1, 5, 2**62:
        with pytest.raises(neonrpc.InvalidArgument):
            results(device, graph, (x, length))


@pytest.mark.parametrize("part", range(4))
def test_random_graphs_alone_and_in_lanes(device, values, random, part):
    for _ in range(15):
        graph, lanes = RandomTypedGraph(random.generator).write(random.between(1, 10)), 2 + part % 2
        x, state = (values(each.dtype, lanes, *each.shape) for each in graph.fed_types())
        exact = [run_graph(graph, own) for own in zip(x, state, strict=True)]
        with device.load(WrittenGraph(graph)) as model:
            outputs, final = model(x[0], {"state": state[0]})
            with model.stream({"state": state}, lanes=lanes) as stream:
                together = [*stream.step(x), stream.state["state"]]
        for index, got in enumerate([*outputs, final["state"]]):
            assert_same(got, exact[0][index], graph)
            assert_same(together[index], np.stack([own[index] for own in exact]), graph)
