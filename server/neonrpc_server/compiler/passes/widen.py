"""Keeps quantised weights in their bytes for as long as it can, since each call widens them anew.

    move(f(widen(q), p))  ->  f(widen(move(q)), move(p))

So a rearrangement is done once, at load, and of an embedding only the rows in use are widened.
"""

import math
from typing import Any, NamedTuple

from neonrpc._contract.operators import Expand, Lookup, Slice, Transpose
from neonrpc._contract.tensors import FLOAT32, with_extent

from ..graph import Builder, Graph, Node, Value, needed_for, substituted
from ..operators import Formula, Reshape, Take, Widen
from ..target import Target

_MOVES = (Lookup, Reshape, Slice, Take, Transpose)


class _Widened(NamedTuple):
    levels: Value
    formula: Formula | None = None  # of the widened levels, and then the parameters
    parameters: tuple[Value, ...] = ()


def widen_late(graph: Graph, target: Target) -> Graph:
    builder, uses = Builder(target), graph.uses()
    known: dict[Value, _Widened] = {}
    renamed: dict[Value, Value] = {}
    for given in graph.nodes:
        node, builder.origin = substituted(given, renamed), given.origin
        operator, (x, *rest), y = node.operator, node.inputs, node.outputs[0]
        source, kind = known.get(x), type(operator)
        if kind is Widen:
            known[y] = _Widened(x)
        elif not source or any(value.is_widened for value in rest):
            pass
        elif kind is Formula:
            if not source.formula and y.is_constant and y.shape == x.shape:
                known[y] = _Widened(source.levels, operator, tuple(rest))
        # A tied weight would be stored a second time, transposed.
        elif kind in _MOVES and not (kind is Transpose and uses[given.inputs[0]] > 1):
            parameters = [_moved(builder, node, each) for each in source.parameters]
            if None not in parameters:
                levels = builder.add(operator, source.levels, *rest)
                moved = _Widened(levels, source.formula, tuple(filter(None, parameters)))
                renamed[y] = _as_floats(builder, moved)
                if levels.is_constant:
                    known[renamed[y]] = moved
                continue
        builder.nodes.append(node)
    if not known:
        return graph
    outputs = [renamed.get(value, value) for value in graph.outputs]
    nodes = _just_in_time(needed_for(outputs, builder.nodes))
    return Graph(graph.inputs, nodes, outputs, graph.states, graph.lanes_second)


def _as_floats(builder: Builder, weight: _Widened) -> Value:
    levels = weight.levels
    floats = builder.add(Widen(), levels) if levels.is_constant else builder.cast(levels, FLOAT32)
    return builder.add(weight.formula, floats, *weight.parameters) if weight.formula else floats


def _moved(builder: Builder, move: Node, parameter: Value) -> Value | None:
    """A scale or a zero point for the result of the move, if there is one that is no larger."""
    if math.prod(parameter.shape) == 1:
        return builder.reshape(parameter, ())
    operator: Any = move.operator
    (x, *indices), result = move.inputs, move.outputs[0].shape
    shape = (1,) * (len(x.shape) - len(parameter.shape)) + parameter.shape
    parameter = builder.reshape(parameter, shape)
    varying = [axis for axis, extent in enumerate(shape) if extent != 1]
    match operator:
        case Reshape():
            place = math.prod(x.shape[: varying[0]]), shape[varying[0]]
            for axis, extent in enumerate(result if len(varying) == 1 else ()):
                if (math.prod(result[:axis]), extent) == place:
                    return builder.reshape(parameter, with_extent((1,) * len(result), axis, extent))
            return None
        case Slice():
            start = tuple(at if axis in varying else 0 for axis, at in enumerate(operator.start))
            size = tuple(extent if axis in varying else 1 for axis, extent in enumerate(result))
            return builder.add(Slice(start, operator.step, size), parameter)
        case Take() if shape[operator.axis] == 1:
            return parameter
        case Lookup() if math.prod(shape[1:-1]) == 1:
            return builder.reshape(parameter, (shape[0], 1, shape[-1]))
        case Lookup() if shape[1:-1] != x.shape[1:-1]:
            parameter = builder.add(Expand((shape[0], *x.shape[1:-1], shape[-1])), parameter)
    return builder.add(operator, parameter, *indices)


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
