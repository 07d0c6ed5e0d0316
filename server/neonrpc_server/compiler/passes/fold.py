"""Folds a scale or a shift of each channel, as batch norm has, into the product before it.

    (x * w + b) * s  ->  x * (w * s) + b * s
    (x * w + b) + t  ->  x * w + (b + t)

These round differently, which is harmless only while the constants are of ordinary sizes.
"""

import math
from functools import partial

from neonrpc._contract.tensors import FLOAT16

from ..constants import Range
from ..graph import ABSENT, Builder, Graph, Node, Value
from ..integer_operators import IntegerConv
from ..operators import IDENTITY, Conv, Formula, Product
from ..target import Target
from .fuse import fuse_pairs, other_operand
from .pack import stored_dtype

_LARGEST_BIAS = 2.0**16  # a sum starts from its bias, so each of its terms is rounded at that size
_LARGEST_SCALE = 2.0**12  # it takes the terms nearer to overflow than their sum is
_SMALLEST_WEIGHT, _LARGEST_WEIGHT = 2.0**-100, 2.0**64


def fold_scales_and_shifts(graph: Graph, target: Target) -> Graph:
    # Each use of a weight would get a scaled copy of its own.
    shared = {value for value, count in graph.uses().items() if count > 1 and value.is_constant}
    return fuse_pairs(graph, target, (Conv, Product), Formula, partial(_fold, shared))


def is_by_channel(constant: Value, product: Node) -> bool:
    shape, result = constant.shape, product.outputs[0].shape
    channel = 1 - len(result) if type(product.operator) in (Conv, IntegerConv) else -1
    return len(shape) <= len(result) and all(
        extent == 1 or (axis == channel and extent == result[axis])
        for axis, extent in enumerate(shape, -len(shape))
    )


def _scaled(weights: Range, scale: Range, function: str) -> Range:
    if function == "mul":
        return Range(weights.smallest * scale.smallest, weights.largest * scale.largest)
    if scale.has_zero or not scale.is_finite:
        return Range(0, math.inf)
    return Range(weights.smallest / scale.largest, weights.largest / scale.smallest)


def is_mild_scale(scale: Range, function: str) -> bool:
    """For "mul" or "div"."""
    return _scaled(Range(1, 1), scale, function).largest <= _LARGEST_SCALE


def _fold(shared: set[Value], builder: Builder, product: Node, formula: Node) -> Node | None:
    x, weight, bias, residual, *rest = product.inputs
    (y,), function = product.outputs, formula.operator.function
    kind = function.kind if function else ""
    if not (kind in ("add", "mul") or (kind in ("sub", "div") and formula.inputs[0] is y)):
        return None
    constant = other_operand(product, formula)
    biases = bias.range if bias else Range(math.inf, 0)
    if not (constant.range and biases and is_by_channel(constant, product)):
        return None
    if residual or product.operator.activation != IDENTITY or 0 in y.shape or y.dtype == FLOAT16:
        return None
    scales = kind in ("mul", "div")
    if scales:
        if not weight.range or weight in shared or stored_dtype(product, builder.target) == FLOAT16:
            return None
        weights = _scaled(weight.range, constant.range, kind)
        if not (
            is_mild_scale(constant.range, kind)
            and weights.smallest >= _SMALLEST_WEIGHT
            and weights.largest <= _LARGEST_WEIGHT
        ):
            return None
        biases = _scaled(biases, constant.range, kind)
    else:
        biases = Range(0, biases.largest + constant.range.largest)
    # A bias that stands alone is the product's own, whatever its size.
    if (bias or scales) and not biases.largest <= _LARGEST_BIAS:
        return None

    builder.origin, is_conv = product.origin, type(product.operator) is Conv
    vector = builder.reshape(constant, (math.prod(constant.shape),))
    if scales:
        factor = builder.reshape(vector, (*vector.shape, 1, 1, 1)) if is_conv else vector
        weight = builder.add(formula.operator, weight, factor)
        weight.range = weights
    if bias:
        bias = builder.add(formula.operator, bias, vector)
        bias.range = biases
    elif not scales:
        bias = vector if kind == "add" else builder.add(Formula.named("neg"), vector)
        channels = (y.shape[1 if is_conv else -1],)
        bias = builder.expand(bias, channels)
        bias.range = constant.range
    return product._replace(inputs=(x, weight, bias, ABSENT, *rest), outputs=formula.outputs)
