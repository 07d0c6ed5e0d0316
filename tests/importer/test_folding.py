"""A node means the same whether its inputs are constants or data."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import neonrpc
from arrays import Random, assert_same_bits
from onnx_models import node

F, I = np.float32, np.int64  # noqa: E741
draw = Random(0)
X = draw(2, 4, 3, 5)
X.flat[:6] = 0, 100, -100, 1e-30, 1e30, -0.0
ROW, CHANNELS = draw(5), abs(draw(4))
UNARY = """Abs Cos Dropout Elu Erf Exp Flatten GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish
Identity LeakyRelu Log LogSoftmax Mish Neg Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin
ReduceSum Relu Shape Sigmoid Sin Size Softmax Softplus Sqrt Squeeze Tanh Transpose ArgMax ArgMin
Asinh Atan Ceil Floor GlobalLpPool Hardmax IsInf IsNaN LpNormalization ReduceL1 ReduceLogSumExp
ReduceProd ReduceSumSquare Round Selu Sign Softsign Tan Trilu"""
BINARY = "Add CastLike Div Max Min Mul PRelu Pow Sub Sum Equal Greater Less Mean"
# An operator, its opset, its inputs and its attributes. The first float input may be fed.
NODES = [
    *((name, 18, [X], {}) for name in UNARY.split()),
    *((name, 18, [X, ROW], {}) for name in BINARY.split()),
    *((name, 11, [X], {"axis": 1}) for name in ("Softmax", "LogSoftmax", "Flatten")),
    *((name, 11, [X], {"axes": [-1, 1], "keepdims": 0}) for name in ("ReduceSum", "ReduceL2")),
    ("AveragePool", 19, [X], {"kernel_shape": [2, 2], "ceil_mode": 1, "strides": [2, 2]}),
    ("BatchNormalization", 9, [X, *[CHANNELS] * 4], {}),
    ("BatchNormalization", 7, [X, *[abs(X[1])] * 4], {"spatial": 0}),
    ("Cast", 9, [X], {"to": TensorProto.FLOAT}),
    ("Clip", 7, [X], {"min": -0.5}),
    ("Clip", 13, [X, F(1), F(-1)], {}),
    ("Concat", 11, [X, X], {"axis": -1}),
    ("Conv", 11, [X, draw(3, 4, 2, 2)], {}),
    ("ConvTranspose", 11, [X, draw(4, 3, 3, 3)], {"strides": [2, 2]}),
    ("DepthToSpace", 11, [X], {"blocksize": 2, "mode": "CRD"}),
    ("Expand", 13, [X, I([2, 1, 1, 1, 1])], {}),
    ("GRU", 7, [X[1], draw(1, 6, 5), draw(1, 6, 2)], {"hidden_size": 2}),
    ("Gather", 11, [X, I([[-1, 0]])], {"axis": 2}),
    ("GatherND", 12, [X, I([[1, -1]])], {}),
    ("Gelu", 20, [X], {"approximate": "tanh"}),
    ("Gemm", 11, [X[1, 0], X[1, 1]], {"transB": 1, "alpha": 0.25}),
    ("GlobalMaxPool", 9, [X[1]], {}),
    ("GroupNormalization", 18, [X, ROW[:2], ROW[2:4]], {"num_groups": 2}),
    ("InstanceNormalization", 7, [X, CHANNELS, CHANNELS], {}),
    ("LSTM", 14, [X[1], draw(1, 8, 5), draw(1, 8, 2)], {"hidden_size": 2, "layout": 1}),
    ("LayerNormalization", 17, [X, ROW, ROW], {}),
    ("MatMul", 9, [X, ROW], {}),
    ("MaxPool", 10, [X], {"kernel_shape": [2, 2]}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, -1, 0, 0, 0, 2], "value": 3.0}),
    ("Pad", 13, [X, I([0, 0, 1, -1, 0, 0, 0, 2])], {"mode": "reflect"}),
    ("Pow", 15, [X, I(3)], {}),
    ("Reshape", 13, [X, I([0, -1])], {}),
    ("Resize", 10, [X, F([1, 1, 2, 0.5])], {"mode": "linear"}),
    ("ScatterND", 18, [X, I([[1], [1], [0]]), draw(3, 4, 3, 5)], {"reduction": "add"}),
    ("Slice", 9, [X], {"starts": [1], "ends": [99], "axes": [3]}),
    ("Slice", 13, [X, I([-1, -99]), I([-99, -99]), I([3, 2]), I([-2, -1])], {}),
    ("Split", 11, [X], {"axis": 1}),
    ("Tile", 13, [X, I([1, 2, 1, 2])], {}),
    ("Unsqueeze", 11, [X], {"axes": [-2, -1]}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Where", 9, [ROW > 0, X, ROW], {}),
]


def evaluate(run, operator, opset, inputs, attributes, after=(), fed=()):
    arrays = {f"x{place}": np.asarray(each) for place, each in enumerate(inputs)}
    return run([node(operator, list(arrays), ["y"], **attributes), *after], arrays, fed, opset)


@pytest.mark.parametrize("case", NODES, ids=[f"{name}-{opset}" for name, opset, *_ in NODES])
def test_a_constant_has_the_bits_of_data(run, case):
    as_data = evaluate(run, *case, fed=["x1" if case[0] == "Where" else "x0"])
    assert_same_bits(evaluate(run, *case), as_data)
    if case[0] not in (
        "AveragePool",
        "Conv",
        "ConvTranspose",
        "GRU",
        "LSTM",
        "MaxPool",
        "Resize",
        "Upsample",
    ):
        # The board has no float64, so the importer must have worked the constant out itself.
        wide = [node("Cast", ["y"], ["z"], to=TensorProto.DOUBLE)]
        is_tame = abs(as_data) < 1e20  # no square of 1e30 overflowed on the way
        folded = evaluate(run, *case, after=wide)
        np.testing.assert_allclose(folded[is_tame], as_data[is_tame], 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "attributes", "expected"),
    [
        ("Unsqueeze", 11, [np.ones((2, 3), F)], {"axes": [-2, -1]}, np.ones((2, 3, 1, 1))),
        ("Softplus", 9, [F([100])], {}, [100]),
        ("GlobalMaxPool", 9, [F([[[1, 5], [7, 2]]])], {}, [[[5], [7]]]),
        ("LpNormalization", 9, [F([[-1, 3], [0, 0]])], {"p": 1}, [[-0.25, 0.75], [0, 0]]),
        ("Div", 14, [I([7, -7, 7, -7]), I([2, 2, -2, -2])], {}, [3, -3, -3, 3]),
        ("Div", 14, [I([2**62 + 1]), I([2**62 + 2])], {}, [0]),
        ("Mod", 13, [I([7, -7]), I([-2, 2])], {}, [-1, 1]),
        ("Mod", 13, [I([7, -7]), I([-2, 2])], {"fmod": 1}, [1, -1]),
        ("Add", 14, [np.uint8([250]), np.uint8([222])], {}, [216]),
        ("Add", 14, [np.float16([2048]), np.float16([1])], {}, [2049]),  # in float32
        ("Pow", 15, [np.int32([2, -3]), I([10, 5])], {}, [1024, -243]),
        ("ReduceMean", 13, [I([-1, -2])], {}, [-1]),
        ("ReduceProd", 11, [I([[2, 3], [4, 5]])], {"axes": [0], "keepdims": 0}, [8, 15]),
        ("ReduceLogSumExp", 13, [F([1000, -np.inf])], {}, [1000]),
        ("Clip", 13, [I([-5, 5]), I(0)], {}, [0, 5]),
        ("PRelu", 16, [I([-5, 5]), I([2])], {}, [-10, 5]),
        ("Cast", 13, [F([-1.75, 1.75])], {"to": TensorProto.INT32}, [-1, 1]),
        ("Round", 11, [F([0.5, 1.5, 2.5])], {}, [0, 2, 2]),
        ("Range", 11, [I(5), I(0), I(-2)], {}, [5, 3, 1]),
        ("Hardmax", 11, [F([[[1, 2], [4, 3]]])], {}, [[[0, 0], [1, 0]]]),
        ("Hardmax", 13, [F([[[1, 2], [4, 3]]])], {}, [[[0, 1], [1, 0]]]),
        ("OneHot", 9, [I([-1, 1]), I(2), F([0, 1])], {}, [[0, 0], [0, 1]]),
        ("OneHot", 11, [I([-1, 1]), I(2), F([0, 1])], {}, [[0, 1], [0, 1]]),
        ("TopK", 9, [F([1, 3, 2])], {"k": 2}, [3, 2]),
        ("CumSum", 11, [I([1, 2, 3]), I(0)], {"exclusive": 1, "reverse": 1}, [5, 3, 0]),
        ("Scatter", 9, [F([1, 2]), I([1]), F([7])], {}, [1, 7]),
        (
            "DequantizeLinear",
            13,
            [np.uint8([[0, 255]]), F([1, 2]), np.uint8([9, 5])],
            {},
            [[-9, 500]],
        ),
        ("QuantizeLinear", 13, [F([-9, 1, 3, 999]), F(2)], {}, [0, 0, 2, 255]),
        (
            "ScatterND",
            16,
            [np.uint8([250]), I([[0]]), np.uint8([222])],
            {"reduction": "add"},
            [216],
        ),
        ("Upsample", 9, [np.uint8([[1, 4]]), F([1, 2])], {}, [[1, 1, 4, 4]]),
        ("Selu", 7, [F([0, 2])], {"gamma": 2.0}, [0, 4]),
        ("Shrink", 9, [F([-2, 0.25, 2])], {}, [-2, 0, 2]),
        ("Softsign", 9, [F([-1, 3])], {}, [-0.5, 0.75]),
        ("HannWindow", 17, [I(4)], {}, [0, 0.5, 1, 0.5]),
    ],
)
def test_the_standards_values(run, operator, opset, inputs, attributes, expected):
    arrays = {f"x{place}": np.asarray(each) for place, each in enumerate(inputs)}
    made = node(
        operator, list(arrays), ["y", "places"] if operator == "TopK" else ["y"], **attributes
    )
    got = run(made, arrays, opset=opset)
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, 0, 1e-6)


@pytest.mark.parametrize("fed", [(), ("a",), ("c",)])
@pytest.mark.parametrize(
    ("place", "expected"), [(2, [1, 2, 3]), (-1, [1, 3, 2]), (0, [3, 1, 2]), (3, None)]
)
def test_sequences(run, fed, place, expected):
    nodes = [
        node("SequenceConstruct", ["a", "b"], ["two"]),
        node("SequenceInsert", ["two", "c", "place"], ["three"]),
        node("ConcatFromSequence", ["three"], ["y"], axis=0),
    ]
    arrays = {"a": F([1]), "b": F([2]), "c": F([3]), "place": I(place)}
    if expected:
        assert run(nodes, arrays, fed).tolist() == expected
        return
    with pytest.raises(neonrpc.InvalidArgument, match="position 3 is out of range"):
        run(nodes, arrays, fed)


def test_a_rounded_constant_may_give_a_shape(run):
    nodes = [
        node("Pow", ["n", "half"], ["root"]),
        node("Cast", ["root"], ["shape"], to=TensorProto.INT64),
        node("CastLike", ["shape", "root"], ["scale"]),
        node("Reshape", ["x", "shape"], ["square"]),
        node("Mul", ["square", "scale"], ["y"]),
    ]
    arrays = {"n": F([9, 4]), "half": F(0.5), "x": np.ones(6, F)}
    assert run(nodes, arrays, ["x"]).tolist() == [[3, 2]] * 3


@pytest.mark.parametrize("fed", [[], ["x0"]])
@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("ScatterND", [np.uint8([250]), I([[0]]), np.uint8([222])], {"reduction": "add"}, [216]),
        ("Add", [np.uint8([250]), np.uint8([222])], {}, [216]),
        ("Pow", [F([-1]), I([2**24 + 1])], {}, [-1]),
        ("Pow", [I([-1, 1, 2]), I([-3])], {}, [-1, 1, 0]),
        ("Abs", [np.int8([-128, -3])], {}, [-128, 3]),
        ("Div", [np.int32([-(2**31)]), np.int32([-1])], {}, [-(2**31)]),
        ("Cast", [F([np.inf, -300, np.nan, -1.5])], {"to": TensorProto.INT8}, [127, -128, 0, -1]),
        ("Cast", [F([1e30, -1e30])], {"to": TensorProto.INT64}, [2.0**63, -(2.0**63)]),
        ("ArgMax", [F([1, np.nan, 3, np.nan])], {}, [1]),
        ("ArgMin", [F([np.nan, 3, 1, 1])], {}, [2]),
    ],
)
def test_constants_and_data_agree_at_the_edges(run, operator, inputs, attributes, expected, fed):
    assert evaluate(run, operator, 17, inputs, attributes, fed=fed).tolist() == expected


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "fed", "message"),
    [
        ("Pow", [I([2]), F([0.5])], {}, ["x1"], "int64"),
        ("Resize", [I([[2**24 + 1, 4]]), F([]), F([1, 2])], {"mode": "linear"}, [], "int64"),
        ("Div", [I([1]), I([0])], {}, [], "by 0"),
        ("Add", [I([1]), F([1])], {}, [], "different types"),
    ],
)
def test_integers_are_never_computed_as_floats(run, operator, inputs, attributes, fed, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        evaluate(run, operator, 17, inputs, attributes, fed=fed)


def test_bfloat16_is_read_rightly_or_refused(run):
    stored = helper.make_tensor("", TensorProto.BFLOAT16, [1], b"\xc0\x3f", raw=True)
    try:
        outcome = run(node("Constant", [], ["y"], value=stored), {}).tolist()
    except neonrpc.InvalidArgument as error:
        outcome = str(error)
    assert outcome == [1.5] or "BFLOAT16 needs onnx 1.19" in outcome


@pytest.mark.parametrize("fed", [[], ["x0", "x1"]])
@pytest.mark.parametrize(
    ("operator", "attributes", "expected"),
    [("Div", {}, [-(2**63), -7]), ("Mod", {}, [0, 0]), ("Mod", {"fmod": 1}, [0, 0])],
)
def test_the_least_integer_over_minus_one_wraps_round(run, operator, attributes, expected, fed):
    inputs = [I([-(2**63), 7]), I([-1])]
    assert evaluate(run, operator, 17, inputs, attributes, fed=fed).tolist() == expected
