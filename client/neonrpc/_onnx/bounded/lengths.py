"""What the rules for bounded tensors are made of."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._contract import operators
from ..._contract.errors import InvalidArgument
from ..._contract.tensors import (
    BOOL,
    INT32,
    INT64,
    Array,
    DType,
    with_extent,
)
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Bounded, Known, Operand, Sizes, Value
from ..lower import lower
from ..node import Node

Tensor = Operand | Bounded


def unsupported_here() -> InvalidArgument:
    return InvalidArgument("it is not supported on an axis whose length depends on data")


def count(number: int) -> Array:
    return np.array(number, INT64)


def tensor(node: Node, position: int) -> Tensor:
    given = node.inputs[position] if position < len(node.inputs) else None
    return given if isinstance(given, Bounded) else node[position]


def only_first(node: Node) -> Bounded:
    x = node.inputs[0]
    if not isinstance(x, Bounded) or any(
        isinstance(each, Bounded | Sizes) for each in node.inputs[1:]
    ):
        raise unsupported_here()
    return x


def padded(x: Tensor) -> Operand:
    return x.padded if isinstance(x, Bounded) else x


def bounded(w: GraphBuilder, x: Known, axis: int, length: Operand) -> Tensor:
    assert isinstance(x, Value | np.ndarray)
    return Bounded(w.as_value(x), axis, length) if x.shape[axis] else x


def along(x: Tensor, axis: int) -> Bounded:
    """As bounded on that axis, which may be its whole extent. Only one axis can be."""
    if not isinstance(x, Bounded):
        return Bounded(x, axis, count(x.shape[axis]))
    if x.axis != axis:
        raise InvalidArgument("it would have two axes whose lengths depend on data")
    return x


def on_padded(w: GraphBuilder, node: Node, *first: Known) -> Sequence[Known]:
    """By the operator's ordinary rule, with these in place of its first inputs."""
    inputs = [*first, *node.inputs[len(first) :]]
    return lower(
        w, replace(node, inputs=[x.padded if isinstance(x, Bounded) else x for x in inputs])
    )


def in_use(w: GraphBuilder, x: Bounded) -> Operand:
    """Bools that broadcast to x."""
    most = x.shape[x.axis]
    mask = w.exact("less", positions(most), w.cast(x.length, INT32))
    return w.reshape(mask, with_extent((1,) * len(x.shape), x.axis, most))


def masked(w: GraphBuilder, x: Tensor, filler: float) -> Operand:
    return w.where(in_use(w, x), x.padded, filler) if isinstance(x, Bounded) else x


def extreme(dtype: DType, largest: bool) -> float:
    if dtype.kind == "f":
        return math.inf if largest else -math.inf
    if dtype == BOOL:
        return largest
    return int(np.iinfo(dtype).max if largest else np.iinfo(dtype).min)


def required(w: GraphBuilder, x: Operand, condition: Operand, fault: str) -> Operand:
    """x, in a call that fails unless the condition holds."""
    return w.where(w.emit(operators.Require(fault), condition), x, 0)


def fixed(w: GraphBuilder, x: Bounded, extent: int) -> Operand:
    """For a node that is valid at only one length."""
    fault = f"its input's axis {x.axis} must have a length of {extent}"
    if extent > x.shape[x.axis]:
        raise InvalidArgument(fault)
    part = w.slice(x.padded, x.axis, range(extent))
    return required(w, part, w.exact("equal", x.length, extent), fault)


def aligned(w: GraphBuilder, parts: Sequence[Bounded]) -> tuple[list[Operand], Operand]:
    """Tensors that must have one length, cut to the least of their bounds; and that length."""
    most, length = min(x.shape[x.axis] for x in parts), parts[0].length
    for other in {id(x.length): x.length for x in parts if x.length is not length}.values():
        length = required(w, length, w.exact("equal", length, other), "its inputs' lengths differ")
    return [w.slice(x.padded, x.axis, range(most)) for x in parts], length


def _repeated(w: GraphBuilder, x: Tensor, other: Bounded) -> Tensor:
    """One of a single row at most, such as the first of several, broadcasts over the others."""
    if not isinstance(x, Bounded) or x.shape[x.axis] > 1:
        return x
    fits = w.exact("or", w.exact("equal", x.length, 1), w.exact("equal", other.length, 0))
    return required(w, x.padded, fits, "its inputs' lengths differ")


def side_by_side(w: GraphBuilder, given: Sequence[Tensor]) -> tuple[list[Operand], int, Operand]:
    """Operands that broadcast, ready for use; and their result's bounded axis and length."""
    first = max((x for x in given if isinstance(x, Bounded)), key=lambda x: x.shape[x.axis])
    if first.shape[first.axis] > 1:
        given = [_repeated(w, x, first) for x in given]
    back = len(first.shape) - first.axis  # axes are matched from the last
    places = [
        place
        for place, x in enumerate(given)
        if isinstance(x, Bounded) or (len(x.shape) >= back and x.shape[-back] != 1)
    ]
    parts, length = aligned(w, [along(given[i], len(given[i].shape) - back) for i in places])
    cut = dict(zip(places, parts, strict=True))
    operands = [cut.get(place, padded(x)) for place, x in enumerate(given)]
    return operands, max(len(x.shape) for x in given) - back, length


def checked(w: GraphBuilder, indices: Tensor, lengths: Operand) -> Operand:
    """Indices into axes of these lengths, with none negative. Those that are not in use are 0."""
    given = w.cast(padded(indices), INT64)
    places = w.where(w.exact("less", given, 0), w.exact("add", given, lengths), given)
    fits = w.exact("and", w.exact("less", count(-1), places), w.exact("less", places, lengths))
    if isinstance(indices, Bounded):
        fits, places = (
            masked(w, replace(indices, padded=x), y) for x, y in ((fits, 1), (places, 0))
        )
    return required(
        w, places, fits, "an index is out of range for an axis whose length depends on data"
    )


def picked(w: GraphBuilder, x: Operand, axis: int, places: Operand) -> Operand:
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    rows = w.reshape(x, (outer, x.shape[axis], inner))
    found = w.emit(operators.Lookup(), rows, w.reshape(places, (1, math.prod(places.shape), 1)))
    return w.reshape(found, (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def compacted(w: GraphBuilder, x: Operand, axis: int, mask: Operand) -> Tensor:
    """The parts along an axis for which the mask is true."""
    places, length = w.emit_all(operators.NonZero(), w.reshape(mask, (math.prod(mask.shape),)))
    return bounded(w, picked(w, x, axis, places), axis, length)
