"""Rewrites a graph for several independent sources, which share each pass over the weights.

A value that depends on an input gains a leading axis of lanes. Where an operator carries its first
axis along, the lanes are merged into that axis, so that the graph keeps its form and still fuses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from neonrpc._contract.errors import LimitExceeded
from neonrpc._contract.graph import MAX_NODES
from neonrpc._contract.operators import (
    Cast,
    Concat,
    Dequantize,
    Exact,
    Expand,
    Fourier,
    Lookup,
    NonZero,
    Quantize,
    Reduce,
    Require,
    Scatter,
    Slice,
    Suppress,
    Transpose,
    Where,
)
from neonrpc._contract.tensors import Shape

from ..graph import Builder, Graph, Node, Value
from ..integer_operators import Flip, IntegerAdd, IntegerConv, IntegerProduct, PackIntegers, Table
from ..operators import Cell, Contiguous, Conv, Formula, Narrow, Pooling, Product, Reshape, Take
from ..sensor_operators import Filterbank, OverlapAdd, Picture, Windows
from ..target import Target

_MOST_NODES = 4 * MAX_NODES
# These run for each lane by itself, if their weights or scales differ between the lanes.
_BY_LANE = (
    Cell,
    Conv,
    Dequantize,
    IntegerAdd,
    IntegerConv,
    IntegerProduct,
    Pooling,
    Quantize,
    Suppress,
)


def add_lanes(graph: Graph, target: Target) -> Graph:
    if not target.lanes:
        return graph
    lanes, count = _Lanes(target), len(graph.inputs)
    is_second = graph.lanes_second or [False] * (count + len(graph.outputs))
    inputs = [lanes.input(*pair) for pair in zip(graph.inputs, is_second, strict=False)]
    for node in graph.nodes:
        lanes.rewrite(node)
    outputs = [lanes.output(*pair) for pair in zip(graph.outputs, is_second[count:], strict=True)]
    return Graph(inputs, lanes.nodes, outputs, graph.states)


class _Lanes(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._count = target.lanes
        # For each value that varies, one with every lane's elements, in whatever shape suited.
        self._all: dict[Value, Value] = {}
        self._packed: dict[Value, list[Value]] = {}

    def input(self, x: Value, is_second: bool) -> Value:
        axis = int(is_second)
        given = Value(x.type._replace(shape=(*x.shape[:axis], self._count, *x.shape[axis:])))
        self._all[x] = self._swapped(given) if is_second else given
        return given

    def output(self, y: Value, is_second: bool) -> Value:
        return self._swapped(self._apart(y)) if is_second else self._apart(y)

    def rewrite(self, node: Node) -> None:
        if node.outputs[0].is_constant:
            self.nodes.append(node)
            return
        self.origin = node.origin
        self._all.update(zip(node.outputs, self._rewritten(node), strict=True))
        if len(self.nodes) > _MOST_NODES:
            raise LimitExceeded(f"{self._count} lanes take the graph past {_MOST_NODES} nodes")

    def _swapped(self, x: Value) -> Value:
        return self.add(Transpose((1, 0, *range(2, len(x.shape)))), x)

    def _apart(self, x: Value, rank: int = 0) -> Value:
        """[lanes, ...], with at least `rank` axes after the first."""
        shape = (self._count, *[1] * (rank - len(x.shape)), *x.shape)
        return self.add(Expand(shape), x) if x.is_constant else self.reshape(self._all[x], shape)

    def _merged(self, x: Value) -> Value:
        shape = (self._count * x.shape[0], *x.shape[1:])
        return self.reshape(self._apart(x) if x.is_constant else self._all[x], shape)

    def _rewritten(self, node: Node) -> Sequence[Value]:
        operator, inputs, shape = node.operator, node.inputs, node.outputs[0].shape
        (x, *rest), rank = inputs, len(shape)
        only_x_varies = all(value.is_constant for value in rest)
        match operator:
            case Reshape():
                return [self._all[x]]  # it is done when the next node says what form it wants
            case Cast() | Contiguous() | Formula() | Flip() | Narrow() if not rest:
                return self.add_all(operator, self._all[x])
            case Quantize() | Dequantize() | Table() if only_x_varies:
                return self.add_all(operator, self._all[x], *rest)
            case IntegerAdd() if sum(not value.is_constant for value in inputs) == 2:
                return self.add_all(
                    operator, *(v if v.is_constant else self._apart(v) for v in inputs)
                )
            case Conv() | IntegerConv() | Picture() | Pooling() if only_x_varies:
                return self.add_all(operator, self._merged(x), *rest)
            case Product() | IntegerProduct() if (
                only_x_varies and len(rest[0].shape) == 2 and rank > 1
            ):
                return self.add_all(operator, self._merged(x), *rest)
            case Formula() if rank and all(_may_merge(value, shape) for value in inputs):
                return self.add_all(
                    operator, *(v if v.is_constant else self._merged(v) for v in inputs)
                )
            case Formula() | Product() | Exact() | Where():
                return self.add_all(
                    operator, *(v if v.is_constant else self._apart(v, rank) for v in inputs)
                )
            case Cell() if all(value.is_constant for value in inputs[1:6]):
                return self._cell(node)
            case Lookup() | Scatter():
                return self.add_all(operator, *self._batched(node))
            case Filterbank() | Fourier() | OverlapAdd() | Windows():
                return self.add_all(
                    operator, *(v if v.is_constant else self._apart(v) for v in inputs)
                )
            case NonZero() | Require():
                return self.add_all(operator, self._apart(x))
            case Suppress() if all(threshold.is_constant for threshold in inputs[2:]):
                return self.add_all(operator, *map(self._merged, inputs[:2]), *inputs[2:])
            case PackIntegers():  # what is packed cannot be cut up, so it is kept by lane
                self._packed[node.outputs[0]] = [each for (each,) in self._for_each_lane(node)]
                return node.outputs
            case _ if isinstance(operator, _BY_LANE):
                return self._lane_by_lane(node)
            case Take():
                return self.add_all(Take(_later(operator.axis)), self._apart(x), *rest)
        moved = _with_leading_axis(operator, self._count, shape)
        return self.add_all(moved, *(self._apart(value, rank) for value in inputs))

    def _batched(self, node: Node) -> Iterator[Value]:
        """The lanes join the batch. A table or indices that all of it shares stay as they are."""
        batch, shareable = (
            node.outputs[0].shape[0],
            (0, 1) if type(node.operator) is Lookup else (1,),
        )
        for place, x in enumerate(node.inputs):
            if x.is_constant and x.shape[0] == 1 and place in shareable:
                yield x
            else:
                whole = self.add(Expand((self._count, batch, *x.shape[1:])), self._apart(x))
                yield self.reshape(whole, (self._count * batch, *x.shape[1:]))

    def _cell(self, node: Node) -> Sequence[Value]:
        """The lanes join the batch."""
        x, (steps, batch, width) = node.inputs[0], node.inputs[0].shape
        x = self.reshape(self._swapped(self._apart(x)), (steps, self._count * batch, width))
        by_sequence = [value and self._merged(value) for value in node.inputs[6:]]
        y, *final = self.add_all(node.operator, x, *node.inputs[1:6], *by_sequence)
        return [self._swapped(self.reshape(y, (steps, self._count, batch, y.shape[2]))), *final]

    def _for_each_lane(self, node: Node) -> list[Sequence[Value]]:
        def own(x: Value, lane: int) -> Value:
            if x.is_constant:
                return x
            if x in self._packed:
                return self._packed[x][lane]
            return self.reshape(self.part(self._apart(x), 0, range(lane, lane + 1)), x.shape)

        return [
            self.add_all(node.operator, *(own(x, lane) for x in node.inputs))
            for lane in range(self._count)
        ]

    def _lane_by_lane(self, node: Node) -> Sequence[Value]:
        return [
            self.add(Concat(0), *(self.reshape(part, part.shape or (1,)) for part in parts))
            for parts in zip(*self._for_each_lane(node), strict=True)
        ]


def _may_merge(x: Value, result: Shape) -> bool:
    if x.is_constant:
        return len(x.shape) < len(result) or x.shape[0] == 1
    return len(x.shape) == len(result) and x.shape[0] == result[0]


def _later(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def _with_leading_axis(operator: Any, lanes: int, shape: Shape) -> Any:
    match operator:
        case Reduce():
            return replace(operator, axes=tuple(map(_later, operator.axes)))
        case Transpose():
            return Transpose((0, *map(_later, operator.axes)))
        case Slice():
            return Slice((0, *operator.start), (1, *operator.step), (lanes, *shape))
        case Expand():
            return Expand((lanes, *shape))
    return replace(operator, axis=_later(operator.axis))
