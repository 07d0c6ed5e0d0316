"""The operators that make a bounded tensor, and those that pick from one."""

import math
from collections.abc import Callable

import numpy as np

from ..._contract import operators
from ..._contract.tensors import (
    BOOL,
    FLOAT32,
    INT64,
    Shape,
    expect_shape,
    resolve_axis,
    wrong_shape,
)
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Bounded, Known, Length, Operand, Value
from ..node import Node
from .lengths import (
    Tensor,
    aligned,
    along,
    bounded,
    checked,
    compacted,
    count,
    extreme,
    fixed,
    in_use,
    masked,
    on_padded,
    padded,
    picked,
    required,
    tensor,
    unsupported_here,
)
from .shaping import reshaped
from .sizes import extents_in


def _coordinates(w: GraphBuilder, places: Operand, shape: Shape) -> list[Operand]:
    """In a tensor of that shape, each as a row."""
    found = []
    for extent in reversed(shape[1:]):
        if extent == 1:
            found.append(w.expand(count(0), places.shape))
        else:
            found.append(w.exact("mod", places, extent))
            places = w.exact("div", places, extent)
    return [w.reshape(each, (1, *each.shape)) for each in (places, *reversed(found))]


def _truth(w: GraphBuilder, x: Tensor) -> Operand:
    return w.cast(masked(w, x, 0), BOOL)


def _non_zero(w: GraphBuilder, node: Node) -> Tensor:
    mask = _truth(w, tensor(node, 0))
    if 0 in mask.shape:
        return np.zeros((len(mask.shape), 0), INT64)
    places, length = w.emit_all(operators.NonZero(), w.reshape(mask, (math.prod(mask.shape),)))
    return bounded(w, w.concat(_coordinates(w, places, mask.shape), 0), 1, length)


def _compress(w: GraphBuilder, node: Node) -> Tensor:
    x, mask = tensor(node, 0), _truth(w, tensor(node, 1))
    if node.get("axis") is None:
        x = reshaped(w, x, [-1])
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    x = along(x, axis)
    if len(mask.shape) != 1:
        raise wrong_shape("its condition", mask.shape, "one axis")
    mask = w.slice(mask, 0, range(min(mask.shape[0], x.shape[axis])))
    if isinstance(x.length, Value):
        mask = masked(w, Bounded(mask, 0, x.length), False)
    return compacted(w, x.padded, axis, mask)


def _corners(w: GraphBuilder, boxes: Operand) -> Operand:
    centres, sizes = w.slice(boxes, 2, range(2)), w.slice(boxes, 2, range(2, 4))
    halves = w.apply("mul", sizes, 0.5)
    return w.concat([w.apply("sub", centres, halves), w.apply("add", centres, halves)], 2)


def _suppress(w: GraphBuilder, node: Node) -> Tensor:
    given = along(tensor(node, 0), 1), along(tensor(node, 1), 2)
    boxes, scores = (x.padded for x in given)
    if any(isinstance(x.length, Value) for x in given):
        (boxes, scores), length = aligned(w, given)
        scores = masked(w, Bounded(scores, 2, length), math.nan)
    expect_shape("its boxes", boxes.shape, (scores.shape[0], scores.shape[2], 4))
    limit, overlap, floor = (node.optional(position) for position in (2, 3, 4))
    most = scores.shape[2]
    if not isinstance(limit, Value):
        most = min(max(0 if limit is None else int(limit.item()), 0), most)
    if 0 in scores.shape or not most:
        return np.zeros((0, 3), INT64)
    thresholds = [np.zeros((), FLOAT32) if overlap is None else overlap, floor]
    kept = w.emit(
        operators.Suppress(most),
        _corners(w, boxes) if node.get("center_point_box") else boxes,
        scores,
        *(w.reshape(each, ()) for each in thresholds if each is not None),
    )
    is_kept = w.exact("less", count(-1), kept)
    if isinstance(limit, Value):
        is_kept = w.exact("and", is_kept, w.exact("less", positions(most).astype(INT64), limit))
    flat = (math.prod(kept.shape),)
    places, length = w.emit_all(operators.NonZero(), w.reshape(is_kept, flat))
    chosen = w.reshape(picked(w, w.reshape(kept, flat), 0, places), (1, *flat))
    rows = w.concat([*_coordinates(w, places, kept.shape)[:2], chosen], 0)
    return bounded(w, w.transpose(rows, (1, 0)), 0, length)


def _gather(w: GraphBuilder, node: Node) -> Known:
    x, indices = tensor(node, 0), tensor(node, 1)
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    if isinstance(x, Bounded) and x.axis != axis:
        if isinstance(indices, Bounded):
            along(x, axis)
        place = x.axis + (len(indices.shape) - 1 if x.axis > axis else 0)
        return bounded(w, on_padded(w, node)[0], place, x.length)
    places = checked(w, indices, x.length) if isinstance(x, Bounded) else masked(w, indices, 0)
    (y,) = on_padded(w, node, x, places)
    return bounded(w, y, axis + indices.axis, indices.length) if isinstance(indices, Bounded) else y


def _gather_elements(w: GraphBuilder, node: Node) -> Known:
    x, indices = tensor(node, 0), tensor(node, 1)
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    if isinstance(x, Bounded) and x.axis != axis:
        rows = along(indices, x.axis)
        fits = w.exact("less_equal", rows.length, x.length)
        length = required(w, rows.length, fits, "it has more indices than its input's length")
        places = w.slice(rows.padded, x.axis, range(min(x.shape[x.axis], rows.shape[x.axis])))
        indices, x = Bounded(places, x.axis, length), x.padded
    places = checked(w, indices, x.length) if isinstance(x, Bounded) else masked(w, indices, 0)
    (y,) = on_padded(w, node, x, places)
    return bounded(w, y, indices.axis, indices.length) if isinstance(indices, Bounded) else y


def _checked_places(w: GraphBuilder, x: Tensor, indices: Tensor) -> Operand:
    """For indices whose last axis has one for each of x's first axes."""
    depth = indices.shape[-1]
    if isinstance(indices, Bounded) and indices.axis == len(indices.shape) - 1:
        raise unsupported_here()
    extents: list[Operand] = [np.array([extent], INT64) for extent in x.shape[:depth]]
    if isinstance(x, Bounded):
        if x.axis >= depth:
            raise unsupported_here()
        extents[x.axis] = w.reshape(x.length, (1,))
    return checked(w, indices, w.concat(extents, 0))


def _gather_slices(w: GraphBuilder, node: Node) -> Known:
    x, indices = tensor(node, 0), tensor(node, 1)
    if node.get("batch_dims"):
        raise unsupported_here()
    (y,) = on_padded(w, node, x, _checked_places(w, x, indices))
    return bounded(w, y, indices.axis, indices.length) if isinstance(indices, Bounded) else y


def _scatter_slices(w: GraphBuilder, node: Node) -> Known:
    """Updates that are not in use go to a spare row."""
    x, indices, updates = (tensor(node, position) for position in range(3))
    if first := next((each for each in (indices, updates) if isinstance(each, Bounded)), None):
        (places, updates), length = aligned(
            w, [along(each, first.axis) for each in (indices, updates)]
        )
        indices = Bounded(places, first.axis, length)
    places, rows = _checked_places(w, x, indices), x.shape[0]
    if isinstance(indices, Bounded):
        spare = np.array([rows, *[0] * (indices.shape[-1] - 1)], INT64)
        places = w.where(in_use(w, indices), places, spare)
    longer = w.concat([padded(x), w.slice(padded(x), 0, range(1))], 0)
    (y,) = on_padded(w, node, longer, places, updates)
    assert isinstance(y, Value)
    y = w.slice(y, 0, range(rows))
    return bounded(w, y, x.axis, x.length) if isinstance(x, Bounded) else y


def _top_k(w: GraphBuilder, node: Node) -> tuple[Known, ...]:
    x, (k,) = tensor(node, 0), extents_in(node, 1, "k")
    axis = resolve_axis("axis", node.get("axis", -1), x.shape)
    if isinstance(x, Bounded) and x.axis != axis and not isinstance(k, Length):
        return tuple(bounded(w, y, x.axis, x.length) for y in on_padded(w, node))
    x, wanted = along(x, axis), k if isinstance(k, Length) else Length(count(k), k)
    is_enough = w.exact("less_equal", wanted.value, x.length)
    length = required(w, wanted.value, is_enough, "k is more than its input's length")
    # Ties go to the earlier element, and NaN is above all numbers.
    smallest = not node.get("largest", 1)
    last = math.nan if smallest and x.dtype == FLOAT32 else extreme(x.dtype, smallest)
    top = operators.TopK(axis, min(wanted.most, x.shape[axis]), smallest)
    made = [bounded(w, y, axis, length) for y in w.emit_all(top, masked(w, x, last))]
    return tuple(y if isinstance(k, Length) else fixed(w, along(y, axis), k) for y in made)


SOURCES: dict[str, Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]] = {
    "Compress": _compress,
    "NonMaxSuppression": _suppress,
    "NonZero": _non_zero,
}
RULES: dict[str, Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]] = {
    **SOURCES,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_slices,
    "ScatterND": _scatter_slices,
    "TopK": _top_k,
}
