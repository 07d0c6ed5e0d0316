"""Collects the graph that travels. What changes nothing, or moves a constant, gets no node."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._contract import graph, operators
from .._contract.errors import InvalidArgument, LimitExceeded
from .._contract.tensors import (
    FLOAT32,
    INT32,
    Array,
    Shape,
    broadcast,
    check_shape,
    resolve_axis,
    with_extent,
)
from .values import Operand, Value, check_constant

# IEEE 754 fixes their results, so it does not matter which machine works them out.
_EXACT: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
}


class ZeroPadding(NamedTuple):
    source: Operand
    before: Sequence[int]
    after: Sequence[int]


def positions(count: int) -> Array:
    check_constant(count * INT32.itemsize)
    return np.arange(count, dtype=INT32)


class GraphBuilder:
    def __init__(self) -> None:
        self.name = ""  # of the file's node that is being lowered
        self.weights = ""  # the names of its large constants
        self.paddings: dict[int, ZeroPadding] = {}  # by value, for a convolution to take over
        self._count = 0
        self._nodes: list[tuple[graph.Node, range]] = []
        self._constants: dict[int, Array] = {}
        self._numbered: dict[object, int] = {}

    def new(self, shape: Shape) -> Value:
        self._count += 1
        return Value(self._count - 1, shape)

    def emit_all(self, operator: operators.Operator, *inputs: Operand) -> list[Operand]:
        shapes = operator.shapes([each.shape for each in inputs])
        for shape in shapes:
            check_shape("its result", shape)
        if len(self._nodes) > 2 * graph.MAX_NODES:
            raise LimitExceeded(f"the graph has more nodes than the limit, {graph.MAX_NODES}")
        numbers = tuple(map(self._number, inputs))
        made = range(self._count, self._count + len(shapes))
        node = graph.Node(name=self.name, inputs=numbers, operator=operator, weights=self.weights)
        self._nodes.append((node, made))
        values = [self.new(shape) for shape in shapes]
        return [np.zeros(each.shape, FLOAT32) if 0 in each.shape else each for each in values]

    def emit(self, operator: operators.Operator, *inputs: Operand) -> Operand:
        return self.emit_all(operator, *inputs)[0]

    def apply(self, function: str, *given: Operand | float) -> Operand:
        operands = [np.array(x, FLOAT32) if isinstance(x, int | float) else x for x in given]
        if function in _EXACT and not any(isinstance(each, Value) for each in operands):
            check_constant(4 * math.prod(broadcast([each.shape for each in operands])))
            with np.errstate(all="ignore"):
                return np.asarray(_EXACT[function](*operands, dtype=FLOAT32))
        return self.emit(operators.Apply(function), *operands)

    def reduce(self, kind: str, x: Operand, axes: Sequence[int]) -> Operand:
        return self.emit(operators.Reduce(kind, tuple(axes)), x) if axes else x

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        shape = tuple(shape)
        if math.prod(shape) != math.prod(x.shape) or min(shape, default=0) < 0:
            raise InvalidArgument(f"its input of shape {x.shape} cannot be reshaped to {shape}")
        if not isinstance(x, Value):
            return x.reshape(shape)
        return x if shape == x.shape else self.emit(operators.Reshape(shape), x)

    def transpose(self, x: Operand, axes: Sequence[int]) -> Operand:
        if not isinstance(x, Value):
            return x.transpose(axes)
        is_plain = list(axes) == list(range(len(x.shape)))
        return x if is_plain else self.emit(operators.Transpose(tuple(axes)), x)

    def expand(self, x: Operand, shape: Sequence[int]) -> Operand:
        if broadcast([x.shape, tuple(shape)], ["its input", "the target"]) == x.shape:
            return x
        return self.emit(operators.Expand(tuple(shape)), x)

    def slice(self, x: Operand, axis: int, places: range) -> Operand:
        rank = len(x.shape)
        if places == range(x.shape[axis]):
            return x
        if not isinstance(x, Value) or (places.step < 0 and len(places) > 1):
            return self.take(
                x, axis, places.start + places.step * positions(len(places)).astype(int)
            )
        start = with_extent((0,) * rank, axis, max(places.start, 0))
        step = with_extent((1,) * rank, axis, places.step if len(places) > 1 else 1)
        return self.emit(operators.Slice(start, step, with_extent(x.shape, axis, len(places))), x)

    def take(self, x: Operand, axis: int, places: Array) -> Operand:
        """The places are in range, on one axis, and none is negative."""
        if not isinstance(x, Value):
            check_constant(x.nbytes // max(x.shape[axis], 1) * max(len(places) - x.shape[axis], 0))
            return x.take(places, axis)
        steps = np.diff(places)
        if len(places) and (steps > 0).all() and (steps == steps[:1]).all():
            step = int(steps[0]) if len(steps) else 1
            return self.slice(x, axis, range(int(places[0]), int(places[-1]) + 1, step))
        check_constant(x.shape[axis])  # so that its indices fit their type
        return self.emit(operators.Gather(axis=axis, indices=places.astype(INT32)), x)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        # Exporters leave empty parts of any shape.
        parts = [part for part in parts if 0 not in part.shape] or parts
        axis = resolve_axis("axis", axis, parts[0].shape)
        arrays = [part for part in parts if not isinstance(part, Value)]
        if len(arrays) == len(parts):
            return np.concatenate(arrays, axis)
        return parts[0] if len(parts) == 1 else self.emit(operators.Concat(axis), *parts)

    def finish(
        self,
        inputs: dict[str, Value],
        states: dict[str, tuple[Value, Operand, Array | None]],
        outputs: dict[str, Operand],
    ) -> graph.Graph:
        """A state has its value, its next and its initial one. What nothing needs is dropped."""
        results = {name: self._number(value) for name, value in outputs.items()}
        nexts = {name: self._number(following) for name, (_, following, _) in states.items()}
        needed, kept = {*results.values(), *nexts.values()}, []
        for node, made in reversed(self._nodes):
            if not needed.isdisjoint(made):
                needed.update(node.inputs)
                kept.append((node, made))
        kept.reverse()
        constants = [number for number in self._constants if number in needed]
        order = [
            *(value.number for value in inputs.values()),
            *(value.number for value, _, _ in states.values()),
            *constants,
            *(number for _, made in kept for number in made),
        ]
        final = {number: place for place, number in enumerate(order)}
        written = graph.Graph(
            tuple(graph.Input(name, value.shape) for name, value in inputs.items()),
            tuple(
                graph.State(name, value.shape, final[nexts[name]], initial)
                for name, (value, _, initial) in states.items()
            ),
            tuple(np.require(self._constants[n], FLOAT32, ["C", "A"]) for n in constants),
            tuple(replace(node, inputs=tuple(final[n] for n in node.inputs)) for node, _ in kept),
            tuple(graph.Output(name, final[number]) for name, number in results.items()),
        )
        written.infer()
        return written

    def _number(self, operand: Operand) -> int:
        if isinstance(operand, Value):
            return operand.number
        if not np.can_cast(operand.dtype, FLOAT32, "same_kind"):
            raise InvalidArgument(f"it has a constant of type {operand.dtype}")
        is_small = operand.size <= 16
        key = (operand.shape, operand.dtype, operand.tobytes()) if is_small else id(operand)
        if key not in self._numbered:
            self._numbered[key] = self.new(operand.shape).number
            self._constants[self._numbered[key]] = operand
        return self._numbered[key]
