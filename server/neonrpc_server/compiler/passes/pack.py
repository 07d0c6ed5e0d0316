"""Chooses the element type and the layout in which each constant weight is stored."""

import math

import numpy as np

from neonrpc._contract.layers import NARROWED_FROM
from neonrpc._contract.operators import Convolve, as_image
from neonrpc._contract.tensors import FLOAT16, FLOAT32, DType, Shape

from ..graph import Builder, Graph, Node, Value
from ..operators import Cell, Conv, Pack, Product
from ..target import Target

_SHORTEST_NARROWED_SIDE = 32
_FEW_PIXELS = 16  # in a result, up to which reading the weights is what takes the time


def _matrix_dtype(depth: int, columns: int, target: Target) -> DType:
    gains = depth * columns >= NARROWED_FROM and min(depth, columns) >= _SHORTEST_NARROWED_SIDE
    return np.dtype(target.precision) if gains else FLOAT32


def stored_dtype(node: Node, target: Target) -> DType:
    """Of the constant weight of a product or a convolution."""
    weight = node.inputs[1].shape
    if node.operator.dtype == FLOAT16:
        return FLOAT16
    if type(node.operator) is Product:
        return _matrix_dtype(weight[-2], weight[-1], target)
    rule, pixels = node.operator.rule, math.prod(as_image(node.outputs[0].shape)[2:])
    if is_depthwise(rule, weight) or pixels > _FEW_PIXELS:
        return FLOAT32
    return _matrix_dtype(math.prod(weight[1:]), weight[0] // rule.groups, target)


def is_depthwise(rule: Convolve, weight: Shape) -> bool:
    return rule.groups > 1 and weight[1] == 1


def _pack(builder: Builder, pack: Pack, weight: Value, name: str) -> Value:
    origin = builder.origin
    if origin.node:
        name = f"its {name} ({origin.weights})" if origin.weights else f"its {name}"
    builder.origin = origin._replace(weights=name)
    packed, builder.origin = builder.add(pack, weight), origin
    return packed


def pack_matrices(builder: Builder, weight: Value, name: str = "weight") -> Value:
    dtype = _matrix_dtype(weight.shape[-2], weight.shape[-1], builder.target)
    return _pack(builder, Pack("panels", dtype), weight, name)


def pack_filter(builder: Builder, rule: Convolve, weight: Value, dtype: DType = FLOAT32) -> Value:
    # The depthwise kernel skips the padding, whose product with an infinite weight is NaN.
    may_skip_padding = weight.range is None or weight.range.is_finite
    layout = "depthwise" if is_depthwise(rule, weight.shape) and may_skip_padding else "filter"
    return _pack(builder, Pack(layout, dtype, rule.groups), weight, "weight")


def is_stored(weight: Value) -> bool:
    return weight.is_constant and not weight.is_widened


def pack_weights(graph: Graph, target: Target) -> Graph:
    builder = Builder(target)
    for node in graph.nodes:
        kind, builder.origin = type(node.operator), node.origin
        if node.outputs[0].is_constant:  # it runs once, and so at full precision
            pass
        elif kind is Cell:
            matrices = [
                pack_matrices(builder, each) if each and is_stored(each) else each
                for each in node.inputs[1:4]
            ]
            node = node._replace(inputs=(node.inputs[0], *matrices, *node.inputs[4:]))
        elif kind in (Product, Conv) and is_stored(node.inputs[1]):
            x, weight, *rest = node.inputs
            dtype = stored_dtype(node, target)
            if kind is Product:
                weight = _pack(builder, Pack("panels", dtype), weight, "weight")
            else:
                weight = pack_filter(builder, node.operator.rule, weight, dtype)
            node = node._replace(inputs=(x, weight, *rest))
        builder.nodes.append(node)
    return graph.with_nodes(builder.nodes)
