"""A whole model as it travels. Nodes refer only to earlier values, so no graph has a cycle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from .errors import InvalidArgument, LimitExceeded
from .operators import Operator
from .tensors import FLOAT32, Array, Shape, TensorType, check_shape, expect_shape

T = TypeVar("T")
MAX_NODES = 16384  # and as many constants


@dataclass(frozen=True, slots=True)
class Input:
    name: str = ""
    shape: Shape = ()


@dataclass(frozen=True, slots=True, eq=False)
class State:
    name: str = ""
    shape: Shape = ()
    next: int = 0
    initial: Array | None = None


@dataclass(frozen=True, slots=True)
class Output:
    name: str = ""
    value: int = 0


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
        return [TensorType(FLOAT32, port.shape) for port in ports]

    def check_ports(self) -> None:
        if max(len(self.nodes), len(self.constants)) > MAX_NODES:
            raise LimitExceeded(
                f"the graph has {len(self.nodes)} nodes and {len(self.constants)} constants; "
                f"the limit on each is {MAX_NODES}"
            )
        if not self.inputs or not self.outputs:
            raise InvalidArgument("a graph needs an input and an output, besides its state")
        for type_ in self.fed_types():
            check_shape("an input", type_.shape)

    def check_results(self, shapes: Sequence[Shape]) -> None:
        """Given each value's shape."""
        pick(shapes, [output.value for output in self.outputs])
        for state in self.states:
            (following,) = pick(shapes, [state.next])
            expect_shape(f"what feeds state {state.name!r}", following, state.shape)
            if state.initial is not None:
                expect_shape(f"the initial {state.name!r}", state.initial.shape, state.shape)

    def infer(self) -> tuple[list[Shape], list[range]]:
        """Checks all but the tensors' data. Gives each value's shape, and each node's values."""
        self.check_ports()
        shapes = [type_.shape for type_ in self.fed_types()]
        shapes += [constant.shape for constant in self.constants]
        results = []
        for index, node in enumerate(self.nodes):
            try:
                made = node.operator.shapes(pick(shapes, node.inputs))
                for shape in made:
                    check_shape("its output", shape)
            except (InvalidArgument, LimitExceeded) as error:
                raise type(error)(f"node {node.name or index!r}: {error}") from None
            results.append(range(len(shapes), len(shapes) + len(made)))
            shapes += made
        self.check_results(shapes)
        return shapes, results


def pick(values: Sequence[T], numbers: Sequence[int]) -> list[T]:
    for number in numbers:
        if not 0 <= number < len(values):
            raise InvalidArgument(f"value {number} is used where only {len(values)} exist")
    return [values[number] for number in numbers]
