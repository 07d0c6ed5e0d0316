"""Turns dequantise, operator, quantise into one integer step.

The sums are then exact, so a result is within a step of the float operators', and nearer the truth.
"""

import math
from dataclasses import replace

import numpy as np

from neonrpc._contract.operators import Activation, Cast, Convolve, Dequantize, Quantize
from neonrpc._contract.tensors import BYTES, FLOAT32, INT8, INT32, UINT8

from ..constants import Range
from ..graph import ABSENT, Builder, Graph, Node, Value, is_scalar, needed_for
from ..integer_operators import Flip, IntegerConv, IntegerProduct, PackIntegers, Table
from ..operators import IDENTITY, Conv, Formula, Product
from ..target import Target
from .fold import is_by_channel
from .fuse import fuse_pairs, other_operand
from .pack import is_depthwise

_DEEPEST = 2**15  # terms, of which int32 holds any sum with its bias
_MOST_TAPS = 2**15  # of the depthwise kernel
_PRODUCTS = (IntegerConv, IntegerProduct)
_ONE = Range(1, 1, has_zero=False, is_positive=True)


def compute_in_integers(graph: Graph, target: Target) -> Graph:
    kinds = {type(node.operator) for node in graph.nodes}
    if kinds.isdisjoint((Dequantize, *_PRODUCTS)):
        return graph
    graph = _with_integer_products(graph, target)
    for second, fusion in (
        (Cast, _as_floats),
        (Formula, _scaled),
        (Quantize, _rounded),
        (Table, _looked_up),
    ):
        graph = fuse_pairs(graph, target, _PRODUCTS, second, fusion)
    return graph


def signed(builder: Builder, x: Value) -> Value:
    return builder.add(Flip(), x) if x.dtype == UINT8 else x


def pack_integers(builder: Builder, rule: Convolve | None, weight: Value, zero: Value) -> Value:
    """Of a convolution, or else of a product."""
    if rule is None:
        pack = PackIntegers("panels")
    elif is_depthwise(rule, weight.shape) and math.prod(weight.shape[1:]) <= _MOST_TAPS:
        pack = PackIntegers("depthwise", weight.shape[0])
    else:
        pack = PackIntegers("filter", rule.groups)
    return builder.add(pack, signed(builder, weight), signed(builder, zero))


def is_ordinary_scale(scale: Value) -> bool:
    """A constant by which a level may be multiplied or divided, and be found again."""
    known = scale.range
    return bool(known and not known.has_zero and 2**-60 <= known.smallest <= known.largest <= 2**60)


def clamps(activation: Activation | None) -> bool:
    if activation is not None and activation.kind == "clip":
        return activation.alpha <= activation.beta
    return activation in (IDENTITY, Activation("relu"))


def limits_of(builder: Builder, clamp: Activation, scale: Value, zero: Value) -> Value:
    ends = {"clip": (clamp.alpha, clamp.beta), "relu": (0, math.inf)}
    with np.errstate(over="ignore"):
        reals = np.array([0, *ends.get(clamp.kind, (-math.inf, math.inf))], FLOAT32)
    return builder.add(Quantize(), builder.constant(reals), scale, zero)


def is_coded(node: Node | None, kind: type) -> bool:
    """Whether it is a Quantize or a Dequantize of int8 data, with one scale."""
    if node is None or type(node.operator) is not kind or node.inputs[0].is_constant:
        return False
    return node.inputs[2].dtype == INT8 and is_scalar(*node.inputs[1:])


def _with_integer_products(graph: Graph, target: Target) -> Graph:
    builder = Builder(target)
    dequantised = {n.outputs[0]: n for n in graph.nodes if type(n.operator) is Dequantize}
    for node in graph.nodes:
        builder.origin, kind = node.origin, type(node.operator)
        x, weight = (
            map(dequantised.get, node.inputs[:2]) if kind in (Conv, Product) else (None,) * 2
        )
        if not (x and weight and is_coded(x, Dequantize) and _suits(node, weight)):
            builder.nodes.append(node)
            continue
        (levels, x_scale, x_zero), (weights, scale, zero) = x.inputs, weight.inputs
        rule = node.operator.rule if kind is Conv else None
        packed = pack_integers(builder, rule, weights, zero)
        scales = _by_output(builder, node, builder.add(Formula.named("mul"), x_scale, scale))
        operator = IntegerConv(rule) if rule else IntegerProduct()
        rest = node.inputs[2], ABSENT, x_zero, scales, ABSENT, ABSENT
        builder.add_as(node.outputs[0], operator, levels, packed, *rest)
    return graph.with_nodes(needed_for(graph.outputs, builder.nodes))


def _suits(product: Node, weight: Node) -> bool:
    """Whether the weights are constant bytes, with no more than a scale for each output."""
    (levels, *coding), is_conv = weight.inputs, type(product.operator) is Conv
    if not weight.outputs[0].is_constant or levels.dtype not in BYTES or 0 in levels.shape:
        return False
    axis, depth = (-4, math.prod(levels.shape[1:])) if is_conv else (-1, levels.shape[-2])
    return depth <= _DEEPEST and all(
        extent == 1 or own == axis
        for each in coding
        for own, extent in enumerate(each.shape, -len(each.shape))
    )


def _by_output(builder: Builder, product: Node, x: Value) -> Value:
    axis = 1 if type(product.operator) in (Conv, IntegerConv) else -1
    vector = builder.reshape(x, (math.prod(x.shape),))
    return builder.expand(vector, (product.outputs[0].shape[axis],))


def _changed(product: Node, second: Node, **inputs: Value) -> Node:
    names = "x", "weight", "bias", "residual", "zero", "scales", "limits", "table"
    own = [inputs.get(name, value) for name, value in zip(names, product.inputs, strict=True)]
    return product._replace(inputs=tuple(own), outputs=second.outputs)


def _as_floats(builder: Builder, product: Node, cast: Node) -> Node | None:
    if (product.outputs[0].dtype, cast.outputs[0].dtype) != (INT32, FLOAT32):
        return None
    builder.origin = product.origin
    one = builder.constant(np.ones((), FLOAT32))
    return _changed(product, cast, scales=_by_output(builder, product, one))


def _scaled(builder: Builder, product: Node, formula: Node) -> Node | None:
    """A scale, then a bias, then a clamp."""
    function, bias, scales = formula.operator.function, product.inputs[2], product.inputs[5]
    if product.operator.activation != IDENTITY or not function:
        return None
    if clamps(function):
        return _changed(product, formula)._replace(
            operator=replace(product.operator, activation=function)
        )
    if function.kind not in ("add", "mul") or bias:
        return None
    other, builder.origin = other_operand(product, formula), product.origin
    if not is_by_channel(other, product):
        return None
    if function.kind == "add":
        return _changed(product, formula, bias=_by_output(builder, product, other))
    if scales.range != _ONE:  # two scales may overflow where each would not
        return None
    return _changed(product, formula, scales=_by_output(builder, product, other))


def _rounded(builder: Builder, product: Node, quantise: Node) -> Node | None:
    (y, scale, zero), bias, scales = quantise.inputs, product.inputs[2], product.inputs[5]
    if y is not product.outputs[0] or not (
        is_coded(quantise, Quantize) and is_ordinary_scale(scale)
    ):
        return None
    builder.origin, divide = product.origin, Formula.named("div")
    return _changed(
        product,
        quantise,
        bias=bias and builder.add(divide, bias, scale),
        scales=builder.add(divide, scales, scale),
        limits=limits_of(builder, product.operator.activation, scale, zero),
    )._replace(operator=replace(product.operator, activation=IDENTITY))


def _looked_up(builder: Builder, product: Node, table: Node) -> Node | None:
    return None if product.inputs[7] else _changed(product, table, table=table.inputs[1])
