"""The typed graph that every call and model becomes. A pass makes a new one."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from neonrpc._contract.contents import digest_of
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Cast, Dequantize, Expand, Movement, Slice
from neonrpc._contract.tensors import (
    FLOAT16,
    FLOAT32,
    INT32,
    Array,
    DType,
    Shape,
    TensorType,
    check_shape,
    with_extent,
)

from .constants import Constant, Range, range_of
from .operators import ABSENT_TYPE, Reshape, Widen
from .target import Target

# Roughly what Python takes for a node with its value, and for each of its inputs.
NODE_BYTES, INPUT_BYTES = 640, 16
KEPT_NAME = 200  # characters of a client's text, for messages and profiles
_LARGEST_STORED = 4096  # quantised weights, which may be stored as floats
_IS_CONSTANT = attrgetter("is_constant")


class Operator(Protocol):
    def types(self, inputs: Sequence[TensorType], /) -> Sequence[TensorType]:
        """Checks its inputs' types, and gives its outputs'."""


class Value:
    """A constant is known at load. It has a `source` once no node is needed to compute it.

    One that `is_widened` follows from quantised weights, and is made again at each call.
    """

    __slots__ = ("dtype", "is_constant", "is_widened", "range", "shape", "source", "type")

    def __init__(self, type_: TensorType, is_constant: bool = False) -> None:
        self.type, self.dtype, self.shape = type_, type_.dtype, type_.shape
        self.is_constant, self.is_widened = is_constant, False
        self.source: Constant | None = None
        self.range: Range | None = None


class _Absent(Value):
    def __bool__(self) -> bool:
        return False


ABSENT = _Absent(ABSENT_TYPE, True)  # an optional input that is left out


class Origin(NamedTuple):
    """What a node stands for, for messages and profiles."""

    layer: int = 0
    layer_name: str = ""  # in a chain of several
    node: str = ""
    weights: str = ""
    fused: tuple[str, ...] = ()  # the two names that `node` joins, if it does

    def __str__(self) -> str:
        """What a message starts with."""
        layer = f"layer {self.layer} ({self.layer_name}): " if self.layer_name else ""
        return f"{layer}node {self.node!r}: " if self.node else layer

    def blame(self, error: InvalidArgument | LimitExceeded) -> InvalidArgument | LimitExceeded:
        return type(error)(f"{self}{error}")


class Node(NamedTuple):
    operator: Any
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origin: Origin


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[Value]
    nodes: Sequence[Node]  # each after those that it reads
    outputs: Sequence[Value]
    states: int = 0  # the last outputs, which are the last inputs of the next step
    lanes_second: Sequence[bool] = ()  # of each input and output: it leads with time or cells

    def uses(self) -> Counter[Value]:
        uses = Counter(self.outputs)
        uses.update(value for node in self.nodes for value in node.inputs)
        return uses

    def with_nodes(self, nodes: Sequence[Node]) -> "Graph":
        return replace(self, nodes=nodes)

    def verify(self) -> None:
        """Raises AssertionError unless values are made once, before their use, with their types."""
        made = set(self.inputs)
        for node in self.nodes:
            assert all(v in made or v.source or not v for v in node.inputs), f"{node.origin}unmade"
            assert made.isdisjoint(node.outputs), f"{node.origin}made twice"
            types = node.operator.types([value.type for value in node.inputs])
            assert list(types) == [v.type for v in node.outputs], f"{node.origin}expected {types}"
            is_constant = all(value.is_constant for value in node.inputs)
            assert all(v.is_constant == is_constant for v in node.outputs), f"{node.origin}constant"
            made.update(node.outputs)
        assert all(value in made or value.source for value in self.outputs), "an output is unmade"
        for back in range(1, self.states + 1):
            assert self.inputs[-back].type == self.outputs[-back].type, "a state changes its type"

    def __str__(self) -> str:
        names: dict[Value, str] = {ABSENT: "_"}

        def declare(values: Iterable[Value]) -> str:
            return ", ".join(
                f"{names.setdefault(v, f'%{len(names) - 1}')}: {v.type}" for v in values
            )

        def use(values: Iterable[Value]) -> str:
            return ", ".join(names.get(value) or f"constant {value.type}" for value in values)

        lines = [f"graph({declare(self.inputs)})"]
        for operator, inputs, outputs, origin in self.nodes:
            name = f"  # {origin.node}" if origin.node else ""
            lines.append(f"  {declare(outputs)} = {_describe(operator)}({use(inputs)}){name}")
        return "\n".join([*lines, f"  return {use(self.outputs)}"])


def _describe(operator: Any) -> str:
    values = [(field, getattr(operator, field.name)) for field in fields(operator)]
    given = ", ".join(f"{field.name}={value}" for field, value in values if value != field.default)
    return f"{type(operator).__name__}[{given}]".removesuffix("[]")


def needed_for(values: Iterable[Value], nodes: Sequence[Node]) -> list[Node]:
    needed, kept = set(values), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def substituted(node: Node, values: Mapping[Value, Value]) -> Node:
    if values.keys().isdisjoint(node.inputs):
        return node
    return node._replace(inputs=tuple([values.get(value, value) for value in node.inputs]))


def stays_in_bytes(x: Value) -> bool:
    """Of what is dequantised."""
    return x.is_constant and x.dtype != INT32 and math.prod(x.shape) > _LARGEST_STORED


def is_scalar(*values: Value) -> bool:
    return all(math.prod(value.shape) == 1 for value in values)


class Builder:
    """Collects nodes, and gives each one's outputs their types."""

    def __init__(self, target: Target) -> None:
        self.target, self.origin = target, Origin()
        self.nodes: list[Node] = []

    def add_all(self, operator: Operator, *inputs: Value) -> tuple[Value, ...]:
        self.target.meter.spend(NODE_BYTES + INPUT_BYTES * len(inputs))
        is_constant = all(map(_IS_CONSTANT, inputs))
        types = operator.types([value.type for value in inputs])
        for type_ in types:
            check_shape("its output", type_.shape)
        outputs = tuple([Value(type_, is_constant) for type_ in types])
        if is_constant and len(inputs) == 1 and isinstance(operator, Movement):
            outputs[0].range = inputs[0].range
        widens = type(operator) in (Widen, Dequantize) and stays_in_bytes(inputs[0])
        if is_constant and (widens or any(value.is_widened for value in inputs)):
            for value in outputs:
                value.is_widened = True
        self.nodes.append(Node(operator, inputs, outputs, self.origin))
        return outputs

    def add(self, operator: Operator, *inputs: Value) -> Value:
        return self.add_all(operator, *inputs)[0]

    def add_as(self, result: Value, operator: Operator, *inputs: Value) -> None:
        """Adds a node that makes a value which later nodes already read."""
        self.nodes.append(Node(operator, inputs, (result,), self.origin))

    def constant(self, array: Array) -> Value:
        """A small one of the compiler's own."""
        value = Value(TensorType(array.dtype, array.shape), is_constant=True)
        value.source = Constant(digest_of(array), array.nbytes, array)
        value.range = range_of(array)
        return value

    def expand(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.add(Expand(shape), x)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.add(Reshape(shape), x)

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if FLOAT16 in (x.dtype, dtype) and FLOAT32 not in (x.dtype, dtype):
            x = self.cast(x, FLOAT32)
        return self.add(Cast(dtype.name), x)

    def part(self, x: Value, axis: int, places: range) -> Value:
        rank, shape = len(x.shape), with_extent(x.shape, axis % len(x.shape), len(places))
        start = with_extent((0,) * rank, axis % rank, places.start)
        return x if shape == x.shape else self.add(Slice(start, (1,) * rank, shape), x)
