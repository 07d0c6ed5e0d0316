"""A whole model as it travels. Nodes refer only to earlier values, so no graph has a cycle."""

from dataclasses import dataclass

from .errors import InvalidArgument, LimitExceeded
from .operators import Operator
from .tensors import Array, Shape, check_shape, expect_shape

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

    def infer(self, most_nodes: int = MAX_NODES) -> tuple[list[Shape], list[range]]:
        """Checks all but the tensors' data. Gives each value's shape, and each node's values."""
        if max(len(self.nodes), len(self.constants)) > most_nodes:
            raise LimitExceeded(
                f"the graph has {len(self.nodes)} nodes and {len(self.constants)} constants; "
                f"the limit on each is {most_nodes}"
            )
        if not self.inputs or not self.outputs:
            raise InvalidArgument("a graph needs an input and an output, besides its state")
        shapes = [each.shape for each in self.inputs] + [each.shape for each in self.states]
        for shape in shapes:
            check_shape("an input", shape)
        shapes += [constant.shape for constant in self.constants]

        def shape_of(value: int) -> Shape:
            if not 0 <= value < len(shapes):
                raise InvalidArgument(f"value {value} is used where only {len(shapes)} exist")
            return shapes[value]

        results = []
        for index, node in enumerate(self.nodes):
            try:
                made = node.operator.shapes([shape_of(value) for value in node.inputs])
                for shape in made:
                    check_shape("its output", shape)
            except (InvalidArgument, LimitExceeded) as error:
                raise type(error)(f"node {node.name or index!r}: {error}") from None
            results.append(range(len(shapes), len(shapes) + len(made)))
            shapes += made
        for output in self.outputs:
            shape_of(output.value)
        for state in self.states:
            expect_shape(f"what feeds state {state.name!r}", shape_of(state.next), state.shape)
            if state.initial is not None:
                expect_shape(f"the initial {state.name!r}", state.initial.shape, state.shape)
        return shapes, results
