"""Rewrites a graph for several independent sources, which share each pass over the weights.

A value that depends on an input gains a leading axis of lanes. Where an operator carries its first
axis along, the lanes are merged into that axis, so that the graph keeps its form and still fuses.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from neonrpc._contract import operators as ops
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.graph import MAX_NODES, Graph, Node
from neonrpc._contract.tensors import Shape

MOST_NODES = 4 * MAX_NODES


class _Value(NamedTuple):
    number: int  # in the new graph
    held: Shape  # its shape there
    shape: Shape  # in one lane
    varies: bool  # between the lanes


class _Rewriter:
    def __init__(self, lanes: int, count: int) -> None:
        self._lanes, self._count = lanes, count
        self.nodes: list[Node] = []
        self.name = ""

    def _emit(self, rule: ops.Operator, *inputs: _Value) -> list[_Value]:
        if len(self.nodes) >= MOST_NODES:
            raise LimitExceeded(f"{self._lanes} lanes take the graph past {MOST_NODES} nodes")
        shapes = rule.shapes([each.held for each in inputs])
        numbers = tuple(each.number for each in inputs)
        self.nodes.append(Node(name=self.name, inputs=numbers, operator=rule))
        self._count += len(shapes)
        first, varies = self._count - len(shapes), any(each.varies for each in inputs)
        return [_Value(first + i, shape, shape, varies) for i, shape in enumerate(shapes)]

    def _one(self, rule: ops.Operator, *inputs: _Value) -> _Value:
        return self._emit(rule, *inputs)[0]

    def _as(self, x: _Value, shape: Shape) -> _Value:
        if 0 in shape:  # which a Reshape would read as the input's extent
            raise InvalidArgument(
                f"node {self.name!r} has an empty tensor, which lanes cannot have"
            )
        return x if x.held == shape else self._one(ops.Reshape(shape), x)

    def apart(self, x: _Value, rank: int = 0) -> _Value:
        """[lanes, ...], with at least `rank` axes after the first."""
        shape = (self._lanes, *[1] * (rank - len(x.shape)), *x.shape)
        return self._as(x, shape) if x.varies else self._one(ops.Expand(shape), x)

    def _merged(self, x: _Value) -> _Value:
        if not x.varies:
            return x
        return self._as(x, (self._lanes * x.shape[0], *x.shape[1:]))

    def rewrite(self, rule: ops.Operator, inputs: Sequence[_Value], shape: Shape) -> list[_Value]:
        x, rank = inputs[0], len(shape)
        only_x_varies = not any(each.varies for each in inputs[1:])
        match rule:
            case _ if only_x_varies and (not x.varies or isinstance(rule, ops.Curve)):
                return self._emit(rule, *inputs)
            case ops.Reshape():
                return [x]  # it is done when the next node says what form it wants
            case ops.Convolve() | ops.Pool() if only_x_varies:
                return self._emit(rule, self._merged(x), *inputs[1:])
            case ops.MatMul() if only_x_varies and len(inputs[1].shape) == 2:
                return self._emit(rule, self._merged(x), inputs[1])
            case ops.Apply() if rank and all(_may_merge(each, shape) for each in inputs):
                return self._emit(rule, *map(self._merged, inputs))
            case ops.Apply() | ops.MatMul():
                return self._emit(rule, *(self.apart(v, rank) if v.varies else v for v in inputs))
            case ops.Recur() if not any(each.varies for each in (*inputs[1:5], *inputs[7:])):
                return self._recur(rule, inputs)
            case ops.Convolve() | ops.Recur():
                return self._lane_by_lane(rule, inputs)
        moved = _with_leading_axis(rule, self._lanes, shape)
        return self._emit(moved, *(self.apart(each, rank) for each in inputs))

    def _recur(self, rule: ops.Recur, inputs: Sequence[_Value]) -> list[_Value]:
        lanes, (steps, batch, width), swap = (
            self._lanes,
            inputs[0].shape,
            ops.Transpose((1, 0, 2, 3)),
        )
        x = self._as(self._one(swap, self.apart(inputs[0])), (steps, lanes * batch, width))
        state = [self._as(self.apart(h), (lanes * batch, h.shape[1])) for h in inputs[5:7]]
        rule = replace(rule, lengths=rule.lengths * lanes)
        y, *final = self._emit(rule, x, *inputs[1:5], *state, *inputs[7:])
        return [self._one(swap, self._as(y, (steps, lanes, batch, y.held[2]))), *final]

    def _lane_by_lane(self, rule: ops.Operator, inputs: Sequence[_Value]) -> list[_Value]:
        """For weights that differ between the lanes."""

        def own(x: _Value, lane: int) -> _Value:
            if not x.varies:
                return x
            rank, shape = len(x.shape), (1, *x.shape)
            part = self._one(
                ops.Slice((lane, *[0] * rank), (1,) * (rank + 1), shape), self.apart(x)
            )
            return self._as(part, x.shape)

        made = [self._emit(rule, *(own(x, lane) for x in inputs)) for lane in range(self._lanes)]
        return [self._one(ops.Concat(0), *parts) for parts in zip(*made, strict=True)]


def _may_merge(x: _Value, result: Shape) -> bool:
    if x.varies:
        return len(x.shape) == len(result) and x.shape[0] == result[0]
    return len(x.shape) < len(result) or x.shape[0] == 1


def _with_leading_axis(rule: ops.Operator, lanes: int, shape: Shape) -> ops.Operator:
    def later(axis: int) -> int:
        return axis + (axis >= 0)

    match rule:
        case ops.Reduce():
            return replace(rule, axes=tuple(map(later, rule.axes)))
        case ops.Transpose():
            return ops.Transpose((0, *map(later, rule.axes)))
        case ops.Slice():
            return ops.Slice((0, *rule.start), (1, *rule.step), (lanes, *shape))
        case ops.Expand():
            return ops.Expand((lanes, *shape))
        case ops.Softmax() | ops.Resample() | ops.Concat() | ops.Gather():
            return replace(rule, axis=later(rule.axis))
    raise AssertionError(f"{rule} has a rule of its own")


def with_lanes(graph: Graph, lanes: int) -> Graph:
    shapes, results = graph.infer()
    fed, given = len(graph.inputs) + len(graph.states), len(shapes) - sum(map(len, results))
    values = [
        _Value(number, (lanes,) * (number < fed) + shape, shape, number < fed)
        for number, shape in enumerate(shapes[:given])
    ]
    rewriter = _Rewriter(lanes, given)
    for node, made in zip(graph.nodes, results, strict=True):
        rewriter.name = node.name
        new = rewriter.rewrite(node.operator, [values[n] for n in node.inputs], shapes[made[0]])
        values += [each._replace(shape=shapes[n]) for each, n in zip(new, made, strict=True)]
    states = tuple(
        replace(
            each,
            shape=(lanes, *each.shape),
            next=rewriter.apart(values[each.next]).number,
            initial=None,
        )
        for each in graph.states
    )
    outputs = tuple(
        replace(each, value=rewriter.apart(values[each.value]).number) for each in graph.outputs
    )
    inputs = tuple(replace(each, shape=(lanes, *each.shape)) for each in graph.inputs)
    return Graph(inputs, states, graph.constants, tuple(rewriter.nodes), outputs)
