"""Operators on integers, masks and indices against onnxruntime, at sizes past ONNX's own cases."""

import itertools

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto

import neonrpc
from arrays import Random
from onnx_models import answers, assert_agree, make_model, node, session

F, I = np.float32, np.int64  # noqa: E741
draw = Random(0)
X, IMAGE = draw(3, 5, 7), draw(2, 3, 5, 6)
LONG = draw.generator.integers(-(2**55), 2**55, (3, 5, 7))
SMALL = np.int32(LONG % 7 - 3)


def places(extent, *shape):
    return draw.generator.integers(-extent, extent, shape)


def untyped(nodes, feeds, stored=(), opset=20):
    model = make_model(nodes, feeds, stored, opset=opset)
    for output in model.graph.output:
        output.ClearField("type")
    return model


@pytest.fixture(scope="module")
def here():
    return neonrpc.local(threads=1)


EQUATIONS = {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
    "ij,kl,jk->li": [(2, 3), (4, 5), (3, 4)],
    "...ii->...i": [(2, 3, 3)],
    "iji": [(3, 2, 3)],
    "cba,a": [(2, 4, 3), (3,)],
    "b...d,b...d->b...": [(2, 1, 4, 3), (2, 5, 4, 3)],
    "bhqd,bhkd->bhqk": [(1, 2, 3, 4), (1, 2, 1, 4)],
    "i,j->ji": [(3,), (4,)],
    "abc,cd->": [(2, 3, 4), (4, 2)],
}
# An operator, the inputs that may be data, those that must be constant, and its attributes.
NODES = [
    *((name, [LONG], [], {}) for name in ("Abs", "Neg", "Sign", "BitwiseNot")),
    *((name, [LONG, I(SMALL[0] | 1)], [], {}) for name in ("Div", "Mod", "Mul", "Less", "Add")),
    *((name, [SMALL], [I([0, 2])], {}) for name in ("ReduceL1", "ReduceMean", "ReduceMin")),
    *((name, [X], [I([1])], {}) for name in ("ReduceLogSumExp", "ReduceProd")),
    *(("Einsum", [draw(*s) for s in each], [], {"equation": e}) for e, each in EQUATIONS.items()),
    *(("GatherElements", [X, places(3, 2, 4, 6)], [], {"axis": axis}) for axis in range(3)),
    *(("GatherElements", [LONG, places(3, 3, 5, 7)], [], {"axis": axis}) for axis in range(3)),
    *(
        ("ScatterElements", [X, places(5, 3, 9, 4), draw(3, 9, 4)], [], {"axis": 1, "reduction": r})
        for r in ("add", "mul", "max", "min")
    ),
    *(
        ("ArgMax", [SMALL], [], {"axis": axis, "select_last_index": last, "keepdims": last})
        for axis, last in itertools.product(range(3), range(2))
    ),
    *(
        (
            "GridSample",
            [IMAGE, draw(2, 9, 4, 2, scale=1.5)],
            [],
            {"mode": mode, "padding_mode": padding, "align_corners": aligns},
        )
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligns in (0, 1)
    ),
    *(("DFT", [draw(2, n, parts)], [], {}) for n in (67, 400, 8192) for parts in (1, 2)),
    ("DFT", [draw(2, 90, 3, 2)], [I(128), I(1)], {"inverse": 1}),
    ("STFT", [draw(2, 2000, 1)], [I(160), draw(400)], {}),
    ("Clip", [LONG, I(-5), I(2**54 + 1)], [], {}),
    ("CumSum", [LONG], [I(1)], {"exclusive": 1, "reverse": 1}),
    ("Gather", [LONG, np.int32(places(5, 2, 2))], [], {"axis": 1}),
    ("Gather", [X > 0, I(-1)], [], {"axis": 2}),
    ("GatherND", [X, places(5, 3, 4, 2)], [], {"batch_dims": 1}),
    ("LRN", [IMAGE], [], {"size": 3, "alpha": 0.5}),
    ("LpPool", [IMAGE], [], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "p": 3}),
    ("MatMul", [LONG, I(SMALL[0].T)], [], {}),
    ("MaxPool", [np.int8(IMAGE * 30 - 20)], [], {"kernel_shape": [2, 2], "pads": [1] * 4}),
    ("Pad", [LONG], [I([0, 1, 2, 0, 2, 1]), I(2**60 + 1)], {}),
    ("Pow", [-abs(X) / abs(X), I([2**24 + 1])], [], {}),
    ("Resize", [np.int32(LONG)], [F([]), F([1, 1.7, 0.6])], {}),
    ("Resize", [draw.bytes(1, 2, 4, 5)], [F([]), F([1, 1, 2, 3])], {}),
    ("ReverseSequence", [X, I([1, 3, 2, 3, 1])], [], {}),
    ("ScatterND", [LONG, I([[2, -1], [0, 1]]), LONG[0, :2]], [], {}),
    ("Trilu", [LONG, I(-1)], [], {"upper": 0}),
    (
        "RNN",
        [X, draw(2, 4, 7), draw(2, 4, 4), draw(2, 8)],
        [np.int32([3, 1, 2, 3, 3])],
        {
            "hidden_size": 4,
            "direction": "bidirectional",
            "clip": 0.5,
            "activations": ["LeakyRelu", "Tanh"],
            "activation_alpha": [0.3],
        },
    ),
    ("Scaler", [SMALL[0]], [], {"offset": [*X[0, 0]], "scale": [*X[0, 1]], "domain": "ai.onnx.ml"}),
]


@pytest.mark.parametrize("case", NODES, ids=[name for name, *_ in NODES])
def test_an_operator_agrees_whichever_inputs_are_data(here, case):
    operator, data, constants, attributes = case
    arrays = {f"x{place}": np.asarray(each) for place, each in enumerate([*data, *constants])}
    nodes, names = [node(operator, list(arrays), ["y"], **attributes)], list(arrays)[: len(data)]
    expected = None
    for fed in dict.fromkeys([tuple(names), *zip(names), ()]):
        feeds = {name: arrays[name] for name in fed} or {"idle": F([0])}
        model = untyped(nodes, feeds, {n: x for n, x in arrays.items() if n not in fed})
        expected = expected or answers(session(model), feeds)
        assert_agree(here.load(neonrpc.Graph.from_onnx(model))(feeds), expected)


def run(device, nodes, feeds, stored=(), opset=20):
    model = untyped(nodes, feeds, stored, opset)
    return device.load(neonrpc.Graph.from_onnx(model))(feeds)["y"]


@pytest.mark.parametrize(
    "name",
    ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Expm1", "Log1p", "Sinh", "Tan"],
)
def test_composed_functions_are_within_a_few_steps(here, random, name):
    ends = F([0, 1, -1, np.inf, -np.inf, np.nan, 89.4, 1 + 2**-23, 1 - 2**-24])
    x = np.concatenate([random.any_floats(5000), random(5000, scale=2), ends])
    with np.errstate(all="ignore"):
        expected = F(getattr(np, name.replace("A", "arc").lower())(x.astype(float)))
    got = run(here, [node(name, ["x"], ["y"])], {"x": x}, opset=29)
    np.testing.assert_allclose(got, expected, 5 * 2**-23, 2**-147)


def test_bytes_are_resized_to_the_nearest_step(here, random):
    x, stored = random.bytes(1, 2, 5, 6), {"scales": F([1, 1, 2.5, 3])}
    for mode in ("linear", "cubic"):
        nodes = [node("Resize", ["x", "", "scales"], ["y"], mode=mode)]
        got, exact = (run(here, nodes, {"x": each}, stored) for each in (x, F(x)))
        np.testing.assert_array_equal(got, np.uint8(exact.round().clip(0, 255)), strict=True)


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63)])
@pytest.mark.parametrize(
    ("operator", "shape", "more"),
    [
        ("Gather", (1,), []),
        ("GatherElements", (1, 1), []),
        ("GatherND", (1, 1), []),
        ("ScatterElements", (1, 7), ["row"]),
        ("ScatterND", (1, 1), ["row"]),
    ],
)
def test_an_index_out_of_range_names_its_node(here, operator, shape, more, index):
    nodes = [node(operator, ["x", "i", *more], ["y"], "picky")]
    indices, row = {"i": np.full(shape, index)}, {"row": X[0, :1]}
    for feeds, stored in (indices, row), ({}, indices | row):
        with pytest.raises(neonrpc.InvalidArgument, match=f"picky.*index.*{index}"):
            run(here, nodes, {"x": X[0], **feeds}, stored)


def test_a_transform_with_a_large_prime_factor_is_refused(here):
    with pytest.raises(neonrpc.LimitExceeded, match="prime factor 2053"):
        run(here, [node("DFT", ["x"], ["y"])], {"x": draw(1, 2 * 2053, 1)})


def within(kind, nodes, result):
    return [node("Cast", ["x"], ["a"], to=kind), *nodes, node("Cast", ["b"], ["y"], to=result)]


@pytest.mark.parametrize("kind", ["INT16", "UINT16", "UINT32"])
def test_inner_integers_of_other_widths_wrap_as_they_should(here, kind):
    nodes = [node("Mul", ["a", "a"], ["m"]), node("Div", ["m", "seven"], ["b"])]
    nodes, dtype = within(getattr(TensorProto, kind), nodes, TensorProto.INT64), kind.lower()
    got = run(here, nodes, {"x": LONG}, {"seven": np.array(7, dtype)})
    np.testing.assert_array_equal(got, I(LONG.astype(dtype) ** 2 / 7), strict=True)


def test_inner_float64_runs_only_where_float32_gives_its_result(here):
    stored, double = {"third": np.float64(1 / 3), "big": np.float64(2**30)}, TensorProto.DOUBLE
    nodes = [node("Add", ["a", "a"], ["m"]), node("Mul", ["m", "third"], ["b"])]
    got = run(here, within(double, nodes, TensorProto.FLOAT), {"x": X}, stored)
    np.testing.assert_allclose(got, np.float64(X) * 2 / 3, 2**-22)
    cancelling = [node("Add", ["a", "big"], ["m"]), node("Sub", ["m", "big"], ["b"])]
    for wrong, x in (
        (within(double, cancelling, TensorProto.FLOAT), X),
        (within(double, [node("Neg", ["a"], ["b"])], TensorProto.INT64), LONG),
    ):
        with pytest.raises(neonrpc.InvalidArgument, match="needs the digits of float64"):
            run(here, wrong, {"x": x}, stored)


def test_a_cast_to_float16_and_back_rounds(here):
    nodes = within(TensorProto.FLOAT16, [node("Identity", ["a"], ["b"])], TensorProto.FLOAT)
    feeds = {"x": F([2049, 0.1, 1e5])}
    expected = answers(session(untyped(nodes, feeds)), feeds)["y"].tolist()
    assert run(here, nodes, feeds).tolist() == expected == [2048, np.float16(0.1), np.inf]


EMPTY = np.zeros((3, 0, 7), F)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("Concat", [EMPTY, X], {"axis": 1}, X),
        ("Gather", [X, I([])], {"axis": 1}, EMPTY),
        ("Greater", [EMPTY, X[:, :1]], {}, EMPTY > 0),
        ("MatMul", [EMPTY.swapaxes(1, 2), EMPTY], {}, np.zeros((3, 7, 7), F)),
        ("MatMul", [EMPTY, X[0].T], {}, EMPTY[..., :5]),
        ("Einsum", [EMPTY, X], {"equation": "aib,ajb->aj"}, np.zeros((3, 5), F)),
        ("ReduceProd", [EMPTY], {}, np.ones((1, 1, 1), F)),
        ("ReduceMax", [EMPTY], {}, np.full((1, 1, 1), -np.inf, F)),
        ("ScatterElements", [X, I(EMPTY), EMPTY], {}, X),
        ("Softmax", [EMPTY], {"axis": 1}, EMPTY),
        ("ArgMax", [EMPTY], {"axis": 2}, I(EMPTY[..., :1])),
        ("LayerNormalization", [EMPTY, X[0, 0]], {}, EMPTY),
        ("Conv", [IMAGE[:0], IMAGE], {}, np.zeros((0, 2, 1, 1), F)),
    ],
)
def test_an_extent_of_zero(remote, operator, inputs, attributes, expected):
    feeds = {f"x{place}": each for place, each in enumerate(inputs)}
    got = run(remote, [node(operator, list(feeds), ["y"], **attributes)], feeds)
    np.testing.assert_array_equal(got, expected, strict=True)


def test_float16_ports_around_float32_sums(here):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18]>
        g (float16[3] x, float16[3] total) => (float16[n] large, float16[3] next) {
            sum = Add(total, x)
            next = Sub(sum, x)
            is_large = Greater(x, next)
            large = Compress(x, is_large)
        }"""
    )
    loaded = here.load(neonrpc.Graph.from_onnx(model, state={"total": "next"}))
    large, state = loaded(np.float16([4096, 0, 2]), {"total": np.ones(3, np.float16)})
    np.testing.assert_array_equal(large, np.float16([4096, 2]), strict=True)
    np.testing.assert_array_equal(state["total"], np.ones(3, np.float16), strict=True)


def test_a_state_that_is_fed_another_type_is_refused(here):
    model = make_model(
        [node("Neg", ["x"], ["y"]), node("Add", ["x", "x"], ["next"])],
        {"x": X, "n": LONG},
        outputs=["y", "next"],
    )
    with pytest.raises(neonrpc.InvalidArgument, match="state 'n' is float32; expected int64"):
        here.load(neonrpc.Graph.from_onnx(model, state={"n": "next"}))
