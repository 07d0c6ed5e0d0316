"""Removes work that cannot change a result, and turns products round so that weights come last."""

from dataclasses import replace

from neonrpc._contract.operators import Slice, Transpose, as_image

from ..graph import ABSENT, Builder, Graph, Node, Value, needed_for
from ..operators import Conv, Product
from ..target import Target


def simplify(graph: Graph, target: Target) -> Graph:
    builder = Builder(target)
    for node in needed_for(graph.outputs, graph.nodes):
        builder.origin = node.origin
        if type(node.operator) is Conv:
            builder.nodes.append(_without_idle_taps(builder, node))
        elif type(node.operator) is Product and _has_weights_first(node):
            _put_weights_last(builder, node)
        else:
            builder.nodes.append(node)
    return graph.with_nodes(builder.nodes)


def _has_weights_first(node: Node) -> bool:
    return node.inputs[0].is_constant and not node.inputs[1].is_constant


def _put_weights_last(builder: Builder, node: Node) -> None:
    """a @ b is the transpose of b' @ a'. Only a product's second operand is packed."""

    def turn(x: Value) -> Transpose:
        rank = len(x.shape)
        return Transpose((*range(rank - 2), rank - 1, rank - 2))

    a, b = (builder.add(turn(x), x) for x in node.inputs[:2])
    y = builder.add(node.operator, b, a, ABSENT, ABSENT)
    builder.add_as(node.outputs[0], turn(y), y)


def _without_idle_taps(builder: Builder, node: Node) -> Node:
    """On an input of a frame or two, a kernel's outer taps may never leave the padding."""
    (x, weight, *rest), rule = node.inputs, node.operator.rule
    if not (weight.range and weight.range.is_finite):  # padding times infinity is NaN
        return node
    size, result = as_image(x.shape)[2:], as_image(node.outputs[0].shape)[2:]
    start, shape, padding = [0] * 4, list(weight.shape), list(rule.padding)
    for i in (0, 1):
        taps, dilation, reach = shape[2 + i], rule.dilation[i], (result[i] - 1) * rule.stride[i]
        first = max(-((reach - padding[i]) // dilation), 0)
        last = min((padding[i] + size[i] - 1) // dilation, taps - 1)
        before, after = first * dilation, (taps - 1 - last) * dilation
        if first <= last and before <= padding[i] and after <= padding[2 + i]:
            start[2 + i], shape[2 + i] = first, last + 1 - first
            padding[i] -= before
            padding[2 + i] -= after
    if tuple(shape) == weight.shape:
        return node
    kept = builder.add(Slice(tuple(start), (1,) * 4, tuple(shape)), weight)
    conv = replace(node.operator, rule=replace(rule, padding=tuple(padding)))
    return node._replace(operator=conv, inputs=(x, kept, *rest))
