"""A whole model as it travels. Nodes refer only to earlier values, so no graph has a cycle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .errors import InvalidArgument, LimitExceeded
from .operators import Operator
from .tensors import (
    INT64,
    Array,
    Shape,
    TensorType,
    check_shape,
    expect_type,
    resolve_axis,
    type_of,
)

T = TypeVar("T")
MAX_NODES = 16384  # and as many constants


@dataclass(frozen=True, slots=True)
class Input:
    name: str = ""
    shape: Shape = ()
    dtype: str = "float32"


@dataclass(frozen=True, slots=True, eq=False)
class State:
    name: str = ""
    shape: Shape = ()
    next: int = 0
    initial: Array | None = None
    dtype: str = "float32"


@dataclass(frozen=True, slots=True)
class Output:
    name: str = ""
    value: int = 0
    length: int | None = None  # the value that says how much of `axis` is in use
    axis: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str = ""
    inputs: tuple[int, ...] = ()
    operator: Operator
    weights: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    inputs: tuple[Input, ...] = ()
    states: tuple[State, ...] = ()
    constants: tuple[Array, ...] = ()
    nodes: tuple[Node, ...] = ()
    outputs: tuple[Output, ...] = ()

    def fed_types(self) -> list[TensorType]:
        """Of the inputs, and then the states."""
        ports: list[Input | State] = [*self.inputs, *self.states]
        return [TensorType(np.dtype(port.dtype), port.shape) for port in ports]

    def check_ports(self) -> None:
        check_size(len(self.nodes), len(self.constants))
        if not self.inputs or not self.outputs:
            raise InvalidArgument("a graph needs an input and an output, besides its state")
        for type_ in self.fed_types():
            check_shape("an input", type_.shape)

    def check_results(self, types: Sequence[TensorType]) -> None:
        """Given each value's type."""
        for output in self.outputs:
            (own,) = pick(types, [output.value])
            if output.length is not None:
                resolve_axis(f"the axis of output {output.name!r}", output.axis, own.shape)
                (length,) = pick(types, [output.length])
                expect_type(f"the length of output {output.name!r}", length, TensorType(INT64, ()))
        for state, own in zip(self.states, self.fed_types()[len(self.inputs) :], strict=True):
            expect_type(f"what feeds state {state.name!r}", pick(types, [state.next])[0], own)
            if state.initial is not None:
                expect_type(f"the initial {state.name!r}", type_of(state.initial), own)

    def infer(self) -> tuple[list[TensorType], list[range]]:
        """Checks all but the tensors' data. Gives each value's type, and each node's values."""
        self.check_ports()
        types = [*self.fed_types(), *map(type_of, self.constants)]
        results = []
        for index, node in enumerate(self.nodes):
            try:
                made = node.operator.types(pick(types, node.inputs))
                for type_ in made:
                    check_shape("its output", type_.shape)
            except (InvalidArgument, LimitExceeded) as error:
                raise type(error)(f"node {node.name or index!r}: {error}") from None
            results.append(range(len(types), len(types) + len(made)))
            types += made
        self.check_results(types)
        return types, results


def check_size(nodes: int, constants: int) -> None:
    if max(nodes, constants) > MAX_NODES:
        raise LimitExceeded(
            f"the graph has {nodes} nodes and {constants} constants; "
            f"the limit on each is {MAX_NODES}"
        )


def pick(values: Sequence[T], numbers: Sequence[int]) -> list[T]:
    for number in numbers:
        if not 0 <= number < len(values):
            raise InvalidArgument(f"value {number} is used where only {len(values)} exist")
    return [values[number] for number in numbers]
