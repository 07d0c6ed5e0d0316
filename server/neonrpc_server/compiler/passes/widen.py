"""Writes in float32 whatever conversions the integer kernels do not take.

Large weights stay in their bytes, and each call widens them just before their use.
"""

from neonrpc._contract.operators import Activation, Cast, Dequantize, Quantize, Transpose
from neonrpc._contract.tensors import FLOAT32, INT8, UINT8

from ..graph import Builder, Graph, Node, Value, is_scalar, stays_in_bytes
from ..integer_operators import Flip
from ..operators import Formula, Widen
from ..target import Target

_ADD, _SUB, _MUL, _DIV, _ROUND = map(Activation, ("add", "sub", "mul", "div", "round"))


def widen_the_rest(graph: Graph, target: Target) -> Graph:
    builder = Builder(target)
    for node in graph.nodes:
        kind, builder.origin = type(node.operator), node.origin
        if kind not in (Quantize, Dequantize) or _has_kernel(*node.inputs):
            builder.nodes.append(node)
        elif kind is Quantize:
            _quantise(builder, node.outputs[0], *node.inputs)
        else:
            _dequantise(builder, node.outputs[0], *node.inputs)
    is_any_widened = any(node.outputs[0].is_widened for node in builder.nodes)
    return graph.with_nodes(_just_in_time(builder.nodes) if is_any_widened else builder.nodes)


def _has_kernel(x: Value, scale: Value, zero: Value) -> bool:
    return zero.dtype == INT8 and is_scalar(scale, zero) and not stays_in_bytes(x)


def _floats(builder: Builder, x: Value) -> Value:
    if not stays_in_bytes(x):
        return builder.cast(x, FLOAT32)
    if len(x.shape) != 4:
        return builder.add(Widen(), x)
    # A filter is stored in the order of its kernel's patches.
    stored = builder.add(Transpose((0, 2, 3, 1)), x)
    return builder.add(Transpose((0, 3, 1, 2)), builder.add(Widen(), stored))


def _quantise(builder: Builder, y: Value, x: Value, scale: Value, zero: Value) -> None:
    """By way of uint8, to which a cast takes NaN to the lowest level."""
    unsigned = zero if zero.dtype == UINT8 else builder.add(Flip(), zero)
    formula = Formula((None, None, _DIV, _ROUND, None, _ADD))
    levels = builder.add(formula, x, scale, builder.cast(unsigned, FLOAT32))
    if y.dtype == UINT8:
        builder.add_as(y, Cast(UINT8.name), levels)
    else:
        builder.add_as(y, Flip(), builder.cast(levels, UINT8))


def _dequantise(builder: Builder, y: Value, x: Value, scale: Value, zero: Value) -> None:
    if zero.range and zero.range.smallest == zero.range.largest == 0:
        builder.add_as(y, Formula.named("mul"), _floats(builder, x), scale)
    else:
        real = Formula((None, None, _SUB, None, _MUL))
        builder.add_as(y, real, _floats(builder, x), _floats(builder, zero), scale)


def _just_in_time(nodes: list[Node]) -> list[Node]:
    """Puts each widening right before its first use, so that few weights are wide at once."""
    due: dict[Value, int] = {}
    places = list(range(len(nodes)))
    for index, node in reversed(list(enumerate(nodes))):
        if node.outputs[0].is_widened:
            places[index] = min(due.get(value, len(nodes)) for value in node.outputs)
        for value in node.inputs:
            due[value] = min(due.get(value, len(nodes)), places[index])
    return [nodes[index] for index in sorted(range(len(nodes)), key=places.__getitem__)]
