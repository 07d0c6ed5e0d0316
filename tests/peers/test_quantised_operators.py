"""Each quantised operator, against onnxruntime and against its float meaning."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import neonrpc
from onnx_models import answers, make_model, node, session

BYTES = [np.uint8, np.int8]
MICROSOFT = "com.microsoft"


@pytest.fixture(scope="module")
def here():
    return neonrpc.local(threads=1)


@pytest.fixture
def rng():
    return np.random.default_rng(20)


def model_of(operator, inputs, fed=(0,), results=1, opset=21, **attributes):
    """One node, and its feeds. An input of None is left out."""
    names = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feeds = {names[place]: arrays.pop(names[place]) for place in fed if names[place]}
    feeds["idle"] = np.float32([0])
    only = node(operator, names, [f"y{place}" for place in range(results)], **attributes)
    model = make_model([only], feeds, arrays, opset=opset)
    for output in model.graph.output:
        output.ClearField("type")
    return model, feeds


def ours(here, model, feeds):
    return list(here.load(neonrpc.Graph.from_onnx(model))(feeds).values())


def theirs(model, feeds):
    return list(answers(session(model), feeds).values())


def levels(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def zero_near_middle(rng, dtype, shape=()):
    return np.asarray(rng.integers(-20, 20, shape) + np.iinfo(dtype).min + 128, dtype)


class Quantised:
    """Random levels, with one scale or a scale for each place along an axis."""

    def __init__(self, rng, shape, dtype, axis=None, has_zero=True):
        each = () if axis is None else (shape[axis],)
        self.levels, self.scale = (
            levels(rng, shape, dtype),
            np.float32(rng.uniform(1, 3, each) / 99),
        )
        zero = zero_near_middle(rng, dtype, each) if has_zero else None
        spread = [-1 if place == axis else 1 for place in range(len(shape))]
        centred = np.float32(self.levels) - np.reshape(zero if has_zero else 0, spread)
        self.real = np.float32(centred * np.reshape(self.scale, spread))
        self.inputs = [self.levels, self.scale, zero]


def meaning(operator, *inputs, **attributes):
    return theirs(*model_of(operator, inputs, **attributes))[0]


def fitted(real, dtype):
    """A scale and a zero point under which the ends of the range saturate."""
    low, high = min(real.min(), 0), max(real.max(), 0)
    scale = np.float32(0.9 * (high - low) / 255)
    return [scale, dtype(round(-255 * low / (high - low)) + np.iinfo(dtype).min)]


def assert_within_a_step(here, real, result, operator, inputs, peer=True, **attributes):
    """With its other inputs stored, with all fed, and with all stored."""
    (scale, zero), limits = result, np.iinfo(result[1].dtype)
    exact = np.clip(real / np.float64(scale) + zero, limits.min, limits.max)
    for fed in (0,), range(len(inputs)), ():
        model, feeds = model_of(operator, inputs, fed, **attributes)
        (got,) = ours(here, model, feeds)
        assert (got.dtype, got.shape) == (zero.dtype, real.shape)
        np.testing.assert_allclose(got, exact, 0, 0.501)
        if peer and fed == (0,):
            np.testing.assert_allclose(np.float32(got), theirs(model, feeds)[0], 0, 1)


def assert_as_onnxruntime(here, operator, inputs, **attributes):
    for fed in (0,), range(len(inputs)), ():
        model, feeds = model_of(operator, inputs, fed, **attributes)
        for got, expected in zip(ours(here, model, feeds), theirs(model, feeds), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("shape", "each", "attributes"),
    [
        ((3, 10, 4), (), {}),
        ((), (), {}),
        ((7,), (1,), {}),
        ((3, 10, 4), (10,), {}),
        ((3, 10, 4), (4,), {"axis": -1}),
        ((90, 70), (90,), {"axis": 0}),
        ((3, 10, 4), (3, 2, 4), {"block_size": 5}),
        ((3, 10, 4), (3, 1, 4), {"block_size": 16}),
        ((90, 70), (90, 5), {"block_size": 16, "axis": -1}),
        ((3, 10, 4), (10,), {"domain": MICROSOFT, "axis": 1}),
    ],
)
def test_conversions_are_exact(here, rng, dtype, shape, each, attributes):
    scale, zero = np.float32(2.0 ** rng.integers(-3, 1, each)), zero_near_middle(rng, dtype, each)
    with_ties = np.float32(rng.integers(-999, 999, shape) / 16)
    for parameters in [scale, zero], [scale * np.float32(1.1)]:
        assert_as_onnxruntime(here, "QuantizeLinear", [with_ties, *parameters], **attributes)
        inputs = [levels(rng, shape, dtype), *parameters]
        assert_as_onnxruntime(here, "DequantizeLinear", inputs, **attributes)


def test_other_types_of_conversions(here, rng):
    x, half = np.float32(rng.integers(-999, 999, 50) / 16), np.float16(0.25)
    assert_as_onnxruntime(here, "QuantizeLinear", [x, np.float32(1)], output_dtype=TensorProto.INT8)
    assert_as_onnxruntime(here, "QuantizeLinear", [np.float16(x), half, np.int8(3)])
    assert_as_onnxruntime(here, "DequantizeLinear", [levels(rng, 50, np.int32), np.float32(0.3)])
    model, feeds = model_of("DequantizeLinear", [levels(rng, 50, np.int8), half, np.int8(3)])
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    np.testing.assert_array_equal(ours(here, model, feeds)[0], theirs(model, feeds)[0], strict=True)


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_weights_of_four_bits(here, rng, kind):
    dtype, least = helper.tensor_dtype_to_np_dtype(kind), -8 * (kind == TensorProto.INT4)
    x, zero = (rng.integers(least, least + 16, (n, 70)).astype(dtype) for n in (64, 2))
    scale = np.float32(rng.uniform(1, 2, (2, 70)))
    model, feeds = model_of("DequantizeLinear", [x, scale, zero], (), axis=0, block_size=32)
    np.testing.assert_array_equal(ours(here, model, feeds)[0], theirs(model, feeds)[0], strict=True)


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (1, 2), (-2, -1), (0, 0)])
def test_dynamic_quantisation(here, rng, low, high):
    x = np.float32(rng.uniform(low, high, (3, 50)))
    assert_as_onnxruntime(here, "DynamicQuantizeLinear", [x], results=3)


@pytest.mark.parametrize("dtype", BYTES)
def test_quantising_and_dequantising_at_once_gives_one_of_the_levels(here, dtype):
    x = np.float32([-np.inf, -1e30, -64.25, -0.25, -0.0, 0.25, 0.75, 63.75, 1e30, np.inf, np.nan])
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    for zero in dtype(0), dtype(9):
        stored = {"scale": np.float32(0.5), "zero": zero}
        model = make_model(nodes, {"x": x}, stored, ["y", "q"])
        model.graph.output[1].ClearField("type")
        y, q = ours(here, model, {"x": x})
        np.testing.assert_array_equal(q[:-1], theirs(model, {"x": x})[1][:-1])
        assert y.tobytes() == ((np.float32(q) - zero) / 2).tobytes()


@pytest.mark.parametrize("a_type", BYTES)
@pytest.mark.parametrize("b_type", BYTES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_each", "b_each"),
    [
        ((5, 9), (9, 4), None, None),
        ((2, 3, 1300), (1300, 7), (), (7,)),
        ((4, 9), (9, 4), (4,), (4,)),
        ((2, 4, 9), (2, 9, 3), (2, 4, 1), (2, 1, 3)),
        ((9,), (9, 4), (), ()),
        ((4, 9), (9,), None, ()),
    ],
)
def test_integer_products_are_exact(here, rng, a_type, b_type, a_shape, b_shape, a_each, b_each):
    a, b = levels(rng, a_shape, a_type), levels(rng, b_shape, b_type)
    a_zero = None if a_each is None else levels(rng, a_each, a_type)
    b_zero = None if b_each is None else levels(rng, b_each, b_type)
    by_row = 0 if a_zero is None else a_zero[:, None] if a_zero.ndim == 1 else a_zero
    expected = (np.int32(a) - by_row) @ (np.int32(b) - (0 if b_zero is None else b_zero))
    for fed in (0,), range(4), ():
        (got,) = ours(here, *model_of("MatMulInteger", [a, b, a_zero, b_zero], fed))
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("weight", "zero"), [(127, 0), (-127, 0), (127, -128), (-128, 127), (63, 0)]
)
def test_the_largest_integer_sums_are_exact(here, weight, zero):
    a, b = np.full((2, 2501), 255, np.uint8), np.full((2501, 3), weight, np.int8)
    (got,) = ours(here, *model_of("MatMulInteger", [a, b, None, np.int8(zero)]))
    assert (got == 2501 * 255 * (weight - zero)).all()
    image, kernel = a[None, :1, None].transpose(0, 3, 1, 2), b.T[..., None, None]
    (got,) = ours(here, *model_of("ConvInteger", [image, kernel, None, np.int8(zero)]))
    assert (got == 2501 * 255 * (weight - zero)).all()


CONVOLUTIONS = [
    ((2, 4, 9, 8), (6, 4, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((1, 6, 9, 8), (6, 1, 3, 3), {"group": 6, "auto_pad": "SAME_UPPER"}),
    ((1, 4, 20), (6, 2, 3), {"group": 2, "dilations": [2], "pads": [2, 1]}),
    ((1, 70, 5, 5), (8, 70, 3, 3), {"pads": [1] * 4}),
]


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize(("shape", "kernel", "attributes"), CONVOLUTIONS)
def test_convolutions(here, rng, dtype, axis, shape, kernel, attributes):
    x, weight = Quantised(rng, shape, dtype), Quantised(rng, kernel, dtype, axis)
    bias = np.int32(rng.integers(-9999, 9999, kernel[0]))
    unit = x.scale * weight.scale
    real = meaning("Conv", x.real, weight.real, np.float32(bias * unit), **attributes)
    result = fitted(real, dtype)
    inputs = [*x.inputs, *weight.inputs, *result, bias]
    # onnxruntime has only one zero point for a weight.
    assert_within_a_step(here, real, result, "QLinearConv", inputs, axis is None, **attributes)

    zeros = x.inputs[2], weight.inputs[2]
    centred = np.float32(weight.levels.T) - zeros[1]
    sums = meaning("Conv", np.float32(x.levels) - zeros[0], centred.T, **attributes)
    (got,) = ours(here, *model_of("ConvInteger", [x.levels, weight.levels, *zeros], **attributes))
    np.testing.assert_array_equal(got, np.int32(sums), strict=True)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("has_zero", [True, False])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1] * 4, "strides": [2, 1]}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    ],
)
def test_operators_of_one_input(here, rng, dtype, has_zero, operator, attributes):
    x = Quantised(rng, (2, 3, 6, 5), dtype, has_zero=has_zero)
    real = meaning(operator, x.real, **attributes)
    scale, zero = fitted(real, dtype)
    inputs = [*x.inputs, scale, zero if has_zero else None]
    result = scale, zero if has_zero else dtype(0)
    peer = has_zero or operator != "AveragePool"  # onnxruntime then refuses its own schema
    assert_within_a_step(
        here, real, result, f"QLinear{operator}", inputs, peer, domain=MICROSOFT, **attributes
    )


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("is_last", [0, 1])
@pytest.mark.parametrize("operator", ["GlobalAveragePool", "AveragePool", "Conv"])
def test_channels_first_and_last(here, rng, dtype, is_last, operator):
    x = Quantised(rng, (2, 3, 6, 5), dtype)
    weights = [Quantised(rng, (4, 3, 2, 2), dtype)] if operator == "Conv" else []
    attributes = {} if operator == "GlobalAveragePool" else {"kernel_shape": [2, 2]}
    real = meaning(operator, x.real, *(each.real for each in weights), **attributes)
    if is_last:
        real, x.inputs[0] = (np.moveaxis(each, 1, -1).copy() for each in (real, x.levels))
    result = fitted(real, dtype)
    inputs = [*x.inputs, *(part for each in weights for part in each.inputs), *result]
    attributes |= {"domain": MICROSOFT, "channels_last": is_last}
    assert_within_a_step(here, real, result, f"QLinear{operator}", inputs, **attributes)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1)])
def test_softmax(here, rng, dtype, opset, axis):
    x = Quantised(rng, (2, 3, 4), dtype)
    real = meaning("Softmax", x.real, opset=opset, axis=axis)
    scale, zero = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    model, feeds = model_of("QLinearSoftmax", [*x.inputs, scale, zero], domain=MICROSOFT, axis=axis)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    got = np.float32(ours(here, model, feeds)[0])
    np.testing.assert_allclose(got, np.minimum(real / scale, 255) + zero, 0, 0.501)
    np.testing.assert_allclose(got, theirs(model, feeds)[0], 0, 1)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("operator", "shape", "axis", "domain"),
    [
        ("Add", (2, 3, 5), None, MICROSOFT),
        ("Add", (3, 1), None, MICROSOFT),
        ("Mul", (), None, MICROSOFT),
        ("Mul", (5,), None, MICROSOFT),
        ("MatMul", (5, 4), 1, ""),
        ("MatMul", (2, 5, 4), None, ""),
    ],
)
def test_operators_of_two_inputs(here, rng, dtype, operator, shape, axis, domain):
    a, b = Quantised(rng, (2, 3, 5), dtype), Quantised(rng, shape, dtype, axis)
    real = meaning(operator, a.real, b.real)
    result = fitted(real, dtype)
    inputs = [*a.inputs, *b.inputs, *result]
    assert_within_a_step(here, real, result, f"QLinear{operator}", inputs, domain=domain)


@pytest.mark.parametrize("dtype", BYTES)
def test_concat_and_where(here, rng, dtype):
    a, b, c = (Quantised(rng, (2, 3, length), dtype) for length in (4, 1, 2))
    real = np.concatenate([a.real, b.real, c.real], -1)
    result = fitted(real, dtype)
    inputs = [*result, *a.inputs, *b.inputs, *c.inputs]
    assert_within_a_step(here, real, result, "QLinearConcat", inputs, domain=MICROSOFT, axis=-1)
    mask = rng.random((3, 4)) < 0.5
    inputs = [mask, *a.inputs, *b.inputs, *result]
    real = np.where(mask, a.real, b.real)
    assert_within_a_step(here, real, result, "QLinearWhere", inputs, domain=MICROSOFT)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("bias_shape", [None, (4,), (3, 4), (3, 1), ()])
@pytest.mark.parametrize(("turns_a", "turns_b", "axis"), [(0, 0, None), (0, 1, 0), (1, 0, 1)])
def test_gemm(here, rng, dtype, bias_shape, turns_a, turns_b, axis):
    a = Quantised(rng, (5, 3) if turns_a else (3, 5), dtype)
    b = Quantised(rng, (4, 5) if turns_b else (5, 4), dtype, axis)
    bias = None if bias_shape is None else np.int32(rng.integers(-9999, 9999, bias_shape))
    attributes = {"transA": turns_a, "transB": turns_b, "alpha": 0.7}
    real = meaning("Gemm", a.real, b.real, **attributes)
    real = real if bias is None else np.float32(real + 0.7 * a.scale * b.scale * bias)
    inputs, result = [*a.inputs, *b.inputs, bias], fitted(real, dtype)
    attributes["domain"] = MICROSOFT
    assert_within_a_step(here, real, result, "QGemm", [*inputs, *result], **attributes)
    (got,) = ours(here, *model_of("QGemm", inputs, **attributes))
    np.testing.assert_allclose(got, real, 0, 1e-5, strict=True)


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("has_extras", [True, False])
def test_products_that_give_floats(here, rng, axis, has_extras):
    a = Quantised(rng, (2, 3, 5), np.uint8, has_zero=has_extras)
    b = Quantised(rng, (5, 4), np.uint8, axis, has_extras)
    bias = np.float32(rng.normal(size=4)) if has_extras else None
    interleaved = [each for pair in zip(a.inputs, b.inputs, strict=True) for each in pair]
    for operator, inputs in (
        ("MatMulIntegerToFloat", [*interleaved, bias]),
        ("DynamicQuantizeMatMul", [a.real, *b.inputs, bias]),
    ):
        model, feeds = model_of(operator, inputs, domain=MICROSOFT)
        np.testing.assert_allclose(ours(here, model, feeds), theirs(model, feeds), 0, 1e-4)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("by_column", [True, False])
def test_lstm_has_the_dequantised_weights(here, rng, direction, by_column):
    sides, size = 2 if direction == "bidirectional" else 1, 36
    x, bias, h, c, peepholes = (
        np.float32(rng.normal(0, 0.5, shape))
        for shape in [(6, 2, 40), (sides, 8 * size), *[(sides, 2, size)] * 2, (sides, 3 * size)]
    )
    rest, each = [bias, None, h, c, peepholes], (sides, 4 * size) if by_column else (sides,)
    weights, parameters, reals = [], [], []
    for depth in 40, size:
        scale, zero = (
            np.float32(rng.uniform(1, 2, each) / 999),
            zero_near_middle(rng, np.uint8, each),
        )
        zero[:] = zero.flat[0]  # onnxruntime has only one
        weights.append(levels(rng, (sides, depth, 4 * size), np.uint8))
        parameters += [scale, zero]
        centred = np.float32(weights[-1]) - zero.reshape(sides, 1, -1)
        reals.append((centred * scale.reshape(sides, 1, -1)).transpose(0, 2, 1))
    attributes = {"results": 3, "direction": direction, "hidden_size": size}
    inputs = [x, *weights, *rest, *parameters]
    model, feeds = model_of("DynamicQuantizeLSTM", inputs, domain=MICROSOFT, **attributes)
    plain = theirs(*model_of("LSTM", [x, *reals, *rest], **attributes))
    for got, real, peer in zip(ours(here, model, feeds), plain, theirs(model, feeds), strict=True):
        np.testing.assert_allclose(got, real, 0, 1e-5, strict=True)
        np.testing.assert_allclose(got, peer, 0, 0.03)


@pytest.mark.parametrize(
    ("operator", "before", "constant"),
    [
        ("Clip", [], -3),
        ("PRelu", [], [[[1]], [[-2]]]),
        ("Pad", [np.int64([0, 0, 1, 0, 0, 0, 0, 2])], 5),
        ("Resize", [None], [4, 4, 8, 6]),
    ],
)
def test_a_dequantised_constant_is_still_a_constant(here, rng, operator, before, constant):
    model, feeds = model_of(operator, [np.float32(rng.normal(size=(1, 2, 4, 4))), *before])
    graph, stored = model.graph, {"q": np.int8(constant), "scale": np.float32(0.25)}
    graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(stored[n]), n) for n in stored)
    graph.node[0].input.append("real")
    graph.node.insert(0, node("DequantizeLinear", ["q", "scale"], ["real"]))
    np.testing.assert_array_equal(ours(here, model, feeds), theirs(model, feeds))


X, Q, ONE = np.zeros((2, 4), np.float32), np.zeros((2, 4), np.int8), np.float32(1)
FLOAT8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "words"),
    [
        ("QuantizeLinear", [X, ONE, np.int16(0)], {}, "is int16; quantise the model to int8"),
        ("QuantizeLinear", [X, ONE], {"output_dtype": TensorProto.INT4}, "is int4"),
        ("QuantizeLinear", [X, ONE, np.zeros((), FLOAT8)], {}, "is float8_e4m3fn"),
        ("DequantizeLinear", [Q, ONE, np.uint8(0)], {}, "zero point is uint8; expected int8"),
        ("DequantizeLinear", [Q, X[0, :3]], {}, "scale or zero point of axis 1"),
        ("DequantizeLinear", [Q, X[0]], {"axis": 2}, "axis"),
        ("DequantizeLinear", [Q, X], {"block_size": 2}, "blocks of 2"),
        ("DequantizeLinear", [Q, X], {"block_size": -1}, "block_size"),
        ("QLinearSigmoid", [Q, ONE], {"domain": MICROSOFT}, "input 3 is missing"),
    ],
)
def test_refusals_name_the_cause(operator, inputs, attributes, words):
    with pytest.raises(neonrpc.InvalidArgument, match=words):
        neonrpc.Graph.from_onnx(model_of(operator, inputs, **attributes)[0])
