"""Nodes and constants as they are written, and their numbering in the graph that travels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._contract import graph, operators
from .._contract.errors import InvalidArgument, LimitExceeded
from .._contract.tensors import (
    DTYPES,
    FLOAT32,
    Array,
    DType,
    Shape,
    expect_shape,
    expect_type,
    type_of,
)
from .memo import Memo, identity
from .values import Bounded, Operand, Value


def _as_sent(constant: Array) -> Array:
    return np.require(constant, requirements=["C", "A"])


class Draft:
    def __init__(self, memo: Memo | None = None) -> None:
        self.name = ""  # of the file's node that is being lowered
        self.weights = ""  # the names of its large constants
        self.memo = memo or Memo()
        self._count = 0
        self._nodes: list[tuple[str, str, operators.Operator, list[int], range]] = []
        self._constants: dict[int, Array] = {}
        self._numbered: dict[Hashable, int] = {}

    def new(self, shape: Shape, dtype: DType = FLOAT32) -> Value:
        self._count += 1
        return Value(self._count - 1, shape, dtype)

    def _add(self, operator: operators.Operator, inputs: Sequence[Operand], results: int) -> range:
        """Gives the numbers of its results."""
        if len(self._nodes) > 2 * graph.MAX_NODES:
            raise LimitExceeded(f"the graph has more nodes than the limit, {graph.MAX_NODES}")
        numbers = [*map(self._number, inputs)]
        made = range(self._count, self._count + results)
        self._nodes.append((self.name, self.weights, operator, numbers, made))
        self._count = made.stop
        return made

    def finish(
        self,
        inputs: dict[str, Value],
        states: dict[str, tuple[Value, Any, Array | None]],
        outputs: Mapping[str, Operand | Bounded],
    ) -> graph.Graph:
        """A state has its value, its next and its initial one. What nothing needs is dropped."""
        bounded = {name: x for name, x in outputs.items() if isinstance(x, Bounded)}
        lengths = {name: self._number(x.length) for name, x in bounded.items()}
        results = {
            name: self._number(x.padded if isinstance(x, Bounded) else x)
            for name, x in outputs.items()
        }
        for name, (_, following, _) in states.items():
            if isinstance(following, Bounded):
                raise InvalidArgument(
                    f"what feeds state {name!r} has a length that depends on data"
                )
        nexts = {name: self._number(following) for name, (_, following, _) in states.items()}
        for name, (value, following, initial) in states.items():
            expect_type(f"what feeds state {name!r}", type_of(following), type_of(value))
            if initial is not None:
                expect_shape(f"the initial {name!r}", initial.shape, value.shape)
        needed, kept = {*results.values(), *lengths.values(), *nexts.values()}, []
        for node in reversed(self._nodes):
            *_, sources, made = node
            if not needed.isdisjoint(made):
                needed.update(sources)
                kept.append(node)
        kept.reverse()
        constants = [number for number in self._constants if number in needed]
        graph.check_size(len(kept), len(constants))
        order = [
            *(value.number for value in inputs.values()),
            *(value.number for value, _, _ in states.values()),
            *constants,
            *(number for node in kept for number in node[-1]),
        ]
        final = {number: place for place, number in enumerate(order)}.__getitem__
        return graph.Graph(
            tuple(
                graph.Input(name, value.shape, value.dtype.name) for name, value in inputs.items()
            ),
            tuple(
                graph.State(name, value.shape, final(nexts[name]), initial, value.dtype.name)
                for name, (value, _, initial) in states.items()
            ),
            tuple(self.memo.get(_as_sent, _as_sent, self._constants[n]) for n in constants),
            tuple(
                graph.Node(
                    name=name, inputs=(*map(final, sources),), operator=rule, weights=weights
                )
                for name, weights, rule, sources, _ in kept
            ),
            tuple(
                graph.Output(name, final(number), final(lengths[name]), bounded[name].axis)
                if name in bounded
                else graph.Output(name, final(number))
                for name, number in results.items()
            ),
        )

    def _number(self, operand: Operand) -> int:
        if isinstance(operand, Value):
            return operand.number
        if (key := identity(operand)) not in self._numbered:
            if operand.dtype not in DTYPES:
                raise InvalidArgument(f"it has a constant of type {operand.dtype}")
            self._numbered[key] = self.new(operand.shape).number
            self._constants[self._numbered[key]] = operand
        return self._numbered[key]
