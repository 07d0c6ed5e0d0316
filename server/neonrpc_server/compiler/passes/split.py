"""Splits a product of large quantised weights by its outputs, so that few are widened at once."""

import math

from neonrpc._contract.operators import Concat

from ..graph import Builder, Graph, Node
from ..operators import Conv, Product
from ..target import Target

_MOST_WIDENED = 1 << 17  # weights; as floats they then stay in the cache until they are used
_FEWEST_OUTPUTS, _MOST_PARTS = 32, 64


def _outputs_in_a_part(node: Node) -> int | None:
    kind = type(node.operator)
    if kind not in (Conv, Product) or not node.inputs[1].is_widened or node.outputs[0].is_constant:
        return None
    shape = node.inputs[1].shape
    if kind is Conv and node.operator.rule.groups != 1:
        return None
    outputs, parts = shape[0 if kind is Conv else -1], math.prod(shape) // _MOST_WIDENED
    if parts < 2 or outputs <= _FEWEST_OUTPUTS:
        return None
    return _FEWEST_OUTPUTS * math.ceil(outputs / min(parts, _MOST_PARTS) / _FEWEST_OUTPUTS)


def split_quantised_products(graph: Graph, target: Target) -> Graph:
    builder, uses = Builder(target), graph.uses()
    for node in graph.nodes:
        each = _outputs_in_a_part(node)
        if each is None or uses[node.inputs[1]] > 1:  # each use would store its own parts
            builder.nodes.append(node)
            continue
        (x, weight, bias, *rest), builder.origin = node.inputs, node.origin
        axis, channel = (0, 1) if type(node.operator) is Conv else (-1, -1)
        parts = []
        for first in range(0, weight.shape[axis], each):
            own = range(first, min(first + each, weight.shape[axis]))
            operands = builder.part(weight, axis, own), bias and builder.part(bias, 0, own)
            parts.append(builder.add(node.operator, x, *operands, *rest))
        builder.add_as(node.outputs[0], Concat(channel), *parts)
    return graph.with_nodes(builder.nodes)
