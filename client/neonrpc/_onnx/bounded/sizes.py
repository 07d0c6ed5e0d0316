"""Arithmetic on the shape of a bounded tensor, which keeps track of each extent's bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._contract.tensors import (
    INT32,
    INT64,
    Array,
    DType,
    Shape,
    broadcast,
)
from ..._graph.builder import GraphBuilder
from ..._graph.values import Bounded, Known, Length, Operand, Sizes, folded
from ..file import dtype_of
from ..fold import fold
from ..node import Node
from .lengths import (
    Tensor,
    count,
    tensor,
)

Extent = int | Length
_MOVES = {
    "Concat",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Unsqueeze",
    "Where",
}
# Each grows with its operands, if none is negative. So the same function gives the bound.
_RISING: dict[str, tuple[str, Callable[[int, int], int]]] = {
    "Add": ("add", int.__add__),
    "Max": ("maximum", max),
    "Min": ("minimum", min),
    "Mul": ("mul", int.__mul__),
}
_REDUCTIONS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


def value_of(extent: Extent) -> Operand:
    return extent.value if isinstance(extent, Length) else count(extent)


def most_of(extent: Extent) -> int:
    return extent.most if isinstance(extent, Length) else extent


def extents_of(x: Tensor) -> list[Extent]:
    extents: list[Extent] = list(x.shape)
    if isinstance(x, Bounded):
        extents[x.axis] = Length(x.length, x.shape[x.axis])
    return extents


def extents_in(node: Node, position: int, role: str) -> list[Extent]:
    given = node.inputs[position] if position < len(node.inputs) else None
    return list(given.items.flat) if isinstance(given, Sizes) else node.numbers(position, role)


def combined(w: GraphBuilder, operator: str, a: Extent, b: Extent) -> Extent:
    function, plain = _RISING[operator]
    if isinstance(a, int) and isinstance(b, int):
        return plain(a, b)
    if operator == "Mul" and 1 in (a, b):
        return b if a == 1 else a
    return Length(w.exact(function, value_of(a), value_of(b)), plain(most_of(a), most_of(b)))


def product(w: GraphBuilder, extents: Sequence[Extent]) -> Extent:
    one: Extent = 1
    return reduce(partial(combined, w, "Mul"), extents, one)


def as_data(w: GraphBuilder, sizes: Sizes) -> Operand:
    parts = [w.reshape(value_of(item), (1,)) for item in sizes.items.flat]
    return w.cast(w.reshape(w.concat(parts, 0), sizes.shape), sizes.dtype)


def _sizes(items: Any, dtype: DType) -> Known:
    items = np.array(items, object)
    return Sizes(items, dtype) if Length in map(type, items.flat) else items.astype(dtype)


def _moved(node: Node, inputs: Sequence[Any], dtype: DType) -> tuple[Known, ...] | None:
    """Numbers the items, and moves those numbers."""
    moving = {"Concat": range(len(inputs)), "Where": range(1, 3)}.get(node.operator, range(1))
    if any(isinstance(x, Sizes) for place, x in enumerate(inputs) if place not in moving):
        return None
    items: list[Extent] = []
    numbered = list(inputs)
    for place in moving:
        own = _items(inputs[place])
        numbered[place] = np.arange(len(items), len(items) + own.size).reshape(own.shape)
        items += own.flat
    table = np.array(items, object)
    return tuple(
        _sizes(table[y], dtype) for y in map(np.asarray, fold(replace(node, inputs=numbered))[0])
    )


def _items(x: Sizes | Array) -> Array:
    return x.items if isinstance(x, Sizes) else x.astype(object)


def work_out(w: GraphBuilder, node: Node) -> Known | tuple[Known, ...]:
    """For a node of Sizes and constants. It gives None if no bound is known for the result."""
    inputs: list[Any] = [folded(x) for x in node.inputs]
    operator = node.operator
    first: Sizes = next(x for x in inputs if isinstance(x, Sizes))
    if operator in _MOVES:
        return _moved(node, inputs, first.dtype)
    if operator == "Cast":
        dtype = dtype_of(node.get("to"))
        return Sizes(first.items, dtype) if dtype in (INT32, INT64) else None
    if operator == "Equal":  # exporters look for a -1 among the extents
        pairs = np.broadcast(*map(_items, inputs))
        answers = [
            False
            if min(map(most_of, pair)) < 0 <= max(map(most_of, pair))
            else None
            if Length in map(type, pair)
            else pair[0] == pair[1]
            for pair in pairs
        ]
        return None if None in answers else np.array(answers).reshape(pairs.shape)
    if operator in _REDUCTIONS and inputs[0] is first and len(first.shape) == 1:
        operator, operands = _REDUCTIONS[operator], list(first.items[:, None])
        if node.get("noop_with_empty_axes") and not node.numbers(1, "axes"):
            return Sizes(first.items, first.dtype)
        shape: Shape = (1,) if node.get("keepdims", 1) else ()
    elif operator in _RISING:
        operands = list(map(_items, inputs))
        shape = broadcast([each.shape for each in operands])
    else:
        return None
    if any(most_of(item) < 0 for each in operands for item in each.flat):
        return None
    items = reduce(np.frompyfunc(partial(combined, w, operator), 2, 1), operands)
    return _sizes(np.array(items, object).reshape(shape), first.dtype)


RULES: dict[str, Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]] = {
    "Shape": lambda w, node: _sizes(
        extents_of(tensor(node, 0))[node.get("start") : node.get("end")], INT64
    ),
    "Size": lambda w, node: _sizes(product(w, extents_of(tensor(node, 0))), INT64),
}
