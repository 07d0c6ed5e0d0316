"""Quantised operators, of the standard and of onnxruntime's quantiser.

Each is written as a QDQ file has it: dequantise, the float operator, quantise. Only those that give
integer sums stay whole, since they must be exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Convolve, IntegerConvolve, IntegerMatMul, as_image
from ..._contract.tensors import INT32, UINT8, wrong_shape
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..file import dtype_of
from ..node import Node
from . import elementwise, images, norms, products, recurrent, reductions
from .quantised_scales import (
    Conversion,
    along,
    as_floats,
    by_axis,
    by_blocks,
    dequantise,
    expect_bytes,
    quantise,
    quantise_to_fit,
    zero_point,
)

_FLOAT_RULES: dict[str, Callable[[GraphBuilder, Node], Any]] = {
    **elementwise.RULES,
    **images.RULES,
    **norms.RULES,
    **products.RULES,
    **recurrent.RULES,
    **reductions.RULES,
}


def _as(w: GraphBuilder, node: Node, operator: str, *inputs: Operand | None, **changed: Any) -> Any:
    """What a float operator with this node's attributes gives."""
    attributes = node.attributes | changed
    return _FLOAT_RULES[operator](
        w, replace(node, operator=operator, inputs=inputs, attributes=attributes)
    )


def _convert(w: GraphBuilder, node: Node, convert: Conversion, zero: Operand) -> Operand:
    if block := node.get("block_size"):
        return by_blocks(w, convert, node.get("axis", 1), block, node[0], node[1], zero)
    return by_axis(w, convert, node.get("axis", 1), node[0], node[1], zero)


def _quantize_linear(w: GraphBuilder, node: Node) -> Operand:
    zero, kind = node.optional(2), node.get("output_dtype")
    dtype = dtype_of(kind) if kind else getattr(zero, "dtype", UINT8)
    return _convert(w, node, quantise, zero_point(zero, dtype))


def _dequantize_linear(w: GraphBuilder, node: Node) -> Operand:
    return _convert(w, node, dequantise, zero_point(node.optional(2), node[0].dtype))


def _input(w: GraphBuilder, node: Node, place: int, axis: int = 1) -> Operand:
    """The floats of an input that its scale and zero point follow."""
    x = node[place]
    zero = zero_point(node.optional(place + 2), x.dtype)
    return by_axis(w, dequantise, axis, x, node[place + 1], zero)


def _result(w: GraphBuilder, node: Node, place: int, y: Operand, like: int = 0) -> Operand:
    """Without a zero point after the scale at this place, it has the type of the input `like`."""
    zero = node.optional(place + 1)
    zero = zero_point(zero, (node[like] if zero is None else zero).dtype)
    return quantise(w, y, w.reshape(node[place], ()), w.reshape(zero, ()))


def _bias(w: GraphBuilder, bias: Operand | None, a: Operand, b: Operand) -> Operand | None:
    """It is in the units of the sums, whose two factors have the scales `a` and `b`."""
    if bias is None:
        return None
    if bias.dtype != INT32:
        raise InvalidArgument(f"its bias is {bias.dtype.name}; expected int32")
    scale = w.apply("mul", as_floats(w, w.reshape(a, ())), as_floats(w, b))
    if len(scale.shape) == 1 and bias.shape[-1:] != scale.shape:
        bias = w.expand(bias, scale.shape)
    return dequantise(w, bias, along(w, bias, -1, scale), zero_point(None, INT32))


def _channels_first(
    w: GraphBuilder, node: Node, operator: str, x: Operand, *rest: Operand | None
) -> Operand:
    rank, is_last = len(x.shape), node.get("channels_last")
    if is_last:
        x = w.transpose(x, (0, rank - 1, *range(1, rank - 1)))
    y: Operand = _as(w, node, operator, x, *rest)
    return w.transpose(y, (0, *range(2, rank), 1)) if is_last else y


def _conv(w: GraphBuilder, node: Node) -> Operand:
    x, weight = _input(w, node, 0), _input(w, node, 3, axis=0)
    bias = _bias(w, node.optional(8), node[1], node[4])
    return _result(w, node, 6, _channels_first(w, node, "Conv", x, weight, bias))


def _pool(operator: str, w: GraphBuilder, node: Node) -> Operand:
    return _result(w, node, 3, _channels_first(w, node, operator, _input(w, node, 0)))


def _unary(operator: str, w: GraphBuilder, node: Node) -> Operand:
    return _result(w, node, 3, _as(w, node, operator, _input(w, node, 0)))


def _softmax(w: GraphBuilder, node: Node) -> Operand:
    plain = replace(node, opset=node.get("opset", node.opset))
    return _result(
        w, node, 3, _as(w, plain, "Softmax", _input(w, node, 0), axis=node.get("axis", -1))
    )


def _binary(operator: str, w: GraphBuilder, node: Node) -> Operand:
    """The factors of a product may have a scale for each row, and for each column."""
    a, b = _input(w, node, 0, axis=-2), _input(w, node, 3, axis=-1)
    return _result(w, node, 6, _as(w, node, operator, a, b))


def _gemm(w: GraphBuilder, node: Node) -> Operand:
    a, b = _input(w, node, 0), _input(w, node, 3, axis=0 if node.get("transB") else 1)
    bias = _bias(w, node.optional(6), node[1], node[4])
    y: Operand = _as(w, node, "Gemm", a, b, bias, beta=node.get("alpha", 1.0))
    return y if node.optional(7) is None else _result(w, node, 7, y)


def _concat(w: GraphBuilder, node: Node) -> Operand:
    parts = [_input(w, node, place) for place in range(2, len(node.inputs), 3)]
    return _result(w, node, 0, w.concat(parts, node.get("axis")), like=2)


def _where(w: GraphBuilder, node: Node) -> Operand:
    return _result(w, node, 7, w.where(node[0], _input(w, node, 1), _input(w, node, 4)), like=1)


def _to_float(w: GraphBuilder, node: Node, a: Operand, places: Sequence[int]) -> Operand:
    """The places are those of b's scale and zero point, and of a float bias."""
    scale, zero, bias = places
    b = by_axis(
        w, dequantise, -1, node[1], node[scale], zero_point(node.optional(zero), node[1].dtype)
    )
    y: Operand = _as(w, node, "MatMul", a, b)
    return y if node.optional(bias) is None else w.apply("add", y, as_floats(w, node[bias]))


def _product_to_float(w: GraphBuilder, node: Node) -> Operand:
    zero = zero_point(node.optional(4), node[0].dtype)
    return _to_float(w, node, by_axis(w, dequantise, -2, node[0], node[2], zero), (3, 5, 6))


def _dynamic_product(w: GraphBuilder, node: Node) -> Operand:
    return _to_float(w, node, dequantise(w, *quantise_to_fit(w, node[0])), (2, 3, 4))


def _lstm(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    """Only its weights are quantised. Rounding x and h too would lead away from the float model."""

    def matrices(role: str, weight: Operand, scale: Operand, zero: Operand | None) -> Operand:
        if len(weight.shape) != 3:
            raise wrong_shape(f"its {role}", weight.shape, "[directions, inputs, 4 * hidden size]")
        parameters = (
            w.reshape(each, (*each.shape, 1, 1, 1)[:3])  # by direction, and perhaps by column
            for each in (scale, zero_point(zero, weight.dtype))
        )
        return dequantise(w, w.transpose(weight, (0, 2, 1)), *parameters)

    weights = (
        matrices("W", node[1], node[8], node.optional(9)),
        matrices("R", node[2], node[10], node.optional(11)),
    )
    rest = map(node.optional, range(3, 8))
    made: tuple[Operand, ...] = _as(w, node, "LSTM", node[0], *weights, *rest)
    return made


def _zero_of(w: GraphBuilder, node: Node, place: int, x: Operand, axis: int) -> Operand:
    expect_bytes(x.dtype, f"input {place}")
    return along(w, x, axis, zero_point(node.optional(place + 2), x.dtype))


def _integer_product(w: GraphBuilder, node: Node) -> Operand:
    a, b = node[0], node[1]
    is_row, is_column = len(a.shape) == 1, len(b.shape) == 1
    a = w.reshape(a, (1, *a.shape)) if is_row else a
    b = w.reshape(b, (*b.shape, 1)) if is_column else b
    y = w.emit(IntegerMatMul(), a, b, _zero_of(w, node, 0, a, -2), _zero_of(w, node, 1, b, -1))
    *batch, rows, columns = y.shape
    return w.reshape(y, [*batch, *([] if is_row else [rows]), *([] if is_column else [columns])])


def _integer_conv(w: GraphBuilder, node: Node) -> Operand:
    x, weight = node[0], node[1]
    images.check_ranks(x, weight)
    rule = Convolve(
        *images.geometry(images.slides_of(node, weight.shape[2:])), node.get("group", 1)
    )
    weight = w.reshape(weight, as_image(weight.shape))
    zeros = _zero_of(w, node, 0, x, 1), _zero_of(w, node, 1, weight, 0)
    return w.emit(IntegerConvolve(rule), x, weight, *zeros)


RULES: dict[str, Callable[[GraphBuilder, Node], Operand | tuple[Operand, ...]]] = {
    "ConvInteger": _integer_conv,
    "DequantizeLinear": _dequantize_linear,
    "DynamicQuantizeLinear": lambda w, node: quantise_to_fit(w, node[0]),
    "MatMulInteger": _integer_product,
    "QLinearConv": _conv,
    "QLinearMatMul": partial(_binary, "MatMul"),
    "QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.DynamicQuantizeLSTM": _lstm,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_product,
    "com.microsoft.MatMulIntegerToFloat": _product_to_float,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": partial(_binary, "Add"),
    "com.microsoft.QLinearAveragePool": partial(_pool, "AveragePool"),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearConv": _conv,
    "com.microsoft.QLinearGlobalAveragePool": partial(_pool, "GlobalAveragePool"),
    "com.microsoft.QLinearLeakyRelu": partial(_unary, "LeakyRelu"),
    "com.microsoft.QLinearMul": partial(_binary, "Mul"),
    "com.microsoft.QLinearSigmoid": partial(_unary, "Sigmoid"),
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QuantizeLinear": _quantize_linear,
}
