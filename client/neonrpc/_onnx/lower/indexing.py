"""Picking and placing values by their indices."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Lookup, Scatter
from ..._contract.tensors import (
    BOOL,
    INT64,
    UINT8,
    Array,
    Shape,
    expect_numbers,
    expect_shape,
    resolve_axis,
    with_extent,
    wrong_shape,
)
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, Value, check_constant
from ..node import Node
from .movement import split

_REDUCTIONS = {"max": "maximum", "min": "minimum"}


def resolve_indices(indices: Array, extents: Shape) -> Array:
    """The last axis has an index into each of `extents`. None that it gives is negative."""
    if indices.dtype.kind != "i":
        raise InvalidArgument("its indices are not integers")
    limits = np.array(extents, np.int64)
    if (wrong := (indices < -limits) | (indices >= limits)).any():
        extent = np.broadcast_to(limits, wrong.shape)[wrong][0]
        index = np.broadcast_to(indices, wrong.shape)[wrong][0]
        raise InvalidArgument(f"its index {index} is out of range for an axis of {extent}")
    return np.where(indices < 0, indices + limits, indices)


def _indices(node: Node, extents: Shape) -> Operand:
    """Those that are constant are checked now, and the rest at each call."""
    given = node[1]
    if isinstance(given, Value):
        return given
    return resolve_indices(given, extents).reshape(given.shape)


def _around(shape: Shape, start: int, end: int) -> Shape:
    """With the axes on either side of some made one."""
    return math.prod(shape[:start]), *shape[start:end], math.prod(shape[end:])


def gathered(w: GraphBuilder, x: Operand, axis: int, indices: Operand) -> Operand:
    count = math.prod(indices.shape)
    if isinstance(indices, Value):
        rows = w.reshape(x, _around(x.shape, axis, axis + 1))
        y = w.emit(Lookup(), rows, w.reshape(indices, (1, count, 1)))
    else:
        y = w.take(x, axis, resolve_indices(indices, x.shape[axis : axis + 1]).reshape(count))
    return w.reshape(y, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather(w: GraphBuilder, node: Node) -> Operand:
    return gathered(w, node[0], resolve_axis("axis", node.get("axis", 0), node[0].shape), node[1])


def _gather_slices(w: GraphBuilder, node: Node) -> Operand:
    x, given, lead = node[0], node[1].shape, node.get("batch_dims", 0)
    end = lead + given[-1]
    if not 0 <= lead < min(end, len(given)) or end > len(x.shape) or given[:lead] != x.shape[:lead]:
        raise wrong_shape("its indices", given, f"places in its input of shape {x.shape}")
    listed = math.prod(given[:lead]), math.prod(given[lead:-1]), given[-1]
    indices = w.reshape(_indices(node, x.shape[lead:end]), listed)
    y = w.emit(Lookup(), w.reshape(x, _around(x.shape, lead, end)), indices)
    return w.reshape(y, (*given[:-1], *x.shape[end:]))


def _elements(w: GraphBuilder, node: Node) -> tuple[Operand, Operand]:
    """The input and indices of GatherElements or ScatterElements, as Lookup takes them."""
    x, given = node[0], node[1].shape
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    others = with_extent(given, axis, 0)
    if len(given) != len(x.shape) or any(a > b for a, b in zip(others, x.shape, strict=True)):
        raise wrong_shape("its indices", given, f"a shape within its input's {x.shape}")
    indices = w.reshape(_indices(node, x.shape[axis : axis + 1]), (*given, 1))
    # Leading axes that the indices span are a batch. Each other one needs an index of its own.
    lead = axis if given[:axis] == x.shape[:axis] else 0
    indexed = [each for each in range(lead, len(given)) if each == axis or x.shape[each] != 1]
    parts = []
    for each in indexed:
        along = with_extent((1,) * len(indices.shape), each, given[each])
        places = positions(given[each]).astype(indices.dtype).reshape(along)
        parts.append(indices if each == axis else w.expand(places, indices.shape))
    batch = math.prod(given[:lead])
    return (
        w.reshape(x, (batch, *(x.shape[each] for each in indexed), 1)),
        w.reshape(w.concat(parts, -1), (batch, math.prod(given[lead:]), len(indexed))),
    )


def _scattered(
    w: GraphBuilder, node: Node, x: Operand, indices: Operand, updates: Operand
) -> Operand:
    """x and the indices are as Lookup takes them. The result has the shape of the node's input."""
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if 0 in updates.shape:
        return node[0]
    updates = w.reshape(updates, (*indices.shape[:2], x.shape[-1]))
    if reduction == "mean":
        if x.dtype.kind in "biu":
            raise InvalidArgument("a mean of integers is not supported")
        shapes = (*x.shape[:-1], 1), (*indices.shape[:2], 1)
        one_each, one_more = (w.expand(np.ones((), x.dtype), shape) for shape in shapes)
        counts = w.emit(Scatter("add"), one_each, indices, one_more)
        y = w.apply("div", w.emit(Scatter("add"), x, indices, updates), counts)
    elif x.dtype == BOOL and reduction != "none":
        rule = Scatter("maximum" if reduction in ("add", "max") else "minimum")
        y = w.cast(w.emit(rule, w.cast(x, UINT8), indices, w.cast(updates, UINT8)), BOOL)
    else:
        y = w.emit(Scatter(_REDUCTIONS.get(reduction, reduction)), x, indices, updates)
    return w.reshape(y, node[0].shape)


def _scatter_elements(w: GraphBuilder, node: Node) -> Operand:
    expect_shape("its updates", node[2].shape, node[1].shape)
    return _scattered(w, node, *_elements(w, node), node[2])


def _scatter_slices(w: GraphBuilder, node: Node) -> Operand:
    x, updates, (*listed, depth) = node[0], node[2], node[1].shape
    expect_shape("its updates", updates.shape, (*listed, *x.shape[depth:]))
    indices, count = _indices(node, x.shape[:depth]), math.prod(listed)
    if isinstance(indices, np.ndarray) and count and node.get("reduction", "none") == "none":
        # Exporters write an assignment to a slice so, and joining slices needs no indices.
        places = indices.reshape(count, depth)
        low, sizes = places.min(0), np.ptp(places, axis=0) + 1
        if math.prod(sizes.tolist()) == count and np.array_equal(
            np.ravel_multi_index(tuple((places - low).T), sizes), positions(count)
        ):
            box = w.reshape(updates, (*sizes.tolist(), *x.shape[depth:]))
            return _with_box(w, x, box, low.tolist())
    rows = w.reshape(x, _around(x.shape, 0, depth))
    return _scattered(w, node, rows, w.reshape(indices, (1, count, depth)), updates)


def _with_box(
    w: GraphBuilder, x: Operand, box: Operand, corner: Sequence[int], axis: int = 0
) -> Operand:
    if axis == len(corner):
        return box
    start, end = corner[axis], corner[axis] + box.shape[axis]
    before, inside, after = split(w, x, axis, (start, end - start, x.shape[axis] - end))
    return w.concat([before, _with_box(w, inside, box, corner, axis + 1), after], axis)


def _not_from_the_end(w: GraphBuilder, indices: Operand, extent: int) -> Operand:
    """Moves negative ones out of range, where an operator does not allow them."""
    return w.where(w.exact("less", indices, 0), w.exact("sub", indices, extent), indices)


def _update_cache(w: GraphBuilder, node: Node) -> Operand:
    cache, updates, starts = node[0], node[1], node.optional(2)
    axis = resolve_axis("axis", node.get("axis", -2), cache.shape)
    batch, extent, count = cache.shape[0], cache.shape[axis], updates.shape[axis]
    expect_shape("its update", updates.shape, with_extent(cache.shape, axis, count))
    starts = w.zeros((batch,), INT64) if starts is None else starts
    places = w.exact("add", w.reshape(starts, (batch, 1, 1)), positions(count).astype(INT64))
    if node.choice("mode", "linear", "circular") == "circular":
        places = w.exact("mod", places, extent)
    else:
        places = _not_from_the_end(w, places, extent)
    places = w.expand(places, (batch, math.prod(cache.shape[1:axis]), count))
    rows = w.reshape(cache, _around(cache.shape, axis, axis + 1))
    return _scattered(w, node, rows, w.reshape(places, (rows.shape[0], count, 1)), updates)


def _reverse_sequences(w: GraphBuilder, node: Node) -> Operand:
    axes = (node.get("batch_axis", 1), node.get("time_axis", 0), *range(2, len(node[0].shape)))
    x = w.transpose(node[0], axes)
    batch, steps = x.shape[:2]
    lengths, times = w.reshape(node[1], (batch, 1, 1)), positions(steps).astype(INT64)[:, None]
    # Looking each length up among the possible ones checks it.
    possible = positions(steps + 1).astype(INT64)
    lengths = gathered(w, possible, 0, _not_from_the_end(w, lengths, steps + 1))
    places = w.where(w.exact("less", times, lengths), w.exact("sub", lengths, times + 1), times)
    y = w.emit(Lookup(), w.reshape(x, _around(x.shape, 1, 2)), places)
    return w.transpose(w.reshape(y, x.shape), axes)


def _columns_to_image(w: GraphBuilder, node: Node) -> Operand:
    x, size, block = node[0], node.numbers(1, "image_shape"), node.numbers(2, "block_shape")
    rank, taps = len(size), math.prod(block)
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * rank
    for name, values in ("block_shape", block), ("strides", strides), ("dilations", dilations):
        expect_numbers(name, values, rank, least=1)
    expect_numbers("pads", pads, 2 * rank, least=0)
    padded = [extent + pads[i] + pads[rank + i] for i, extent in enumerate(size)]
    counts = [
        (padded[i] - (block[i] - 1) * dilations[i] - 1) // strides[i] + 1 for i in range(rank)
    ]
    batch, channels = x.shape[0], x.shape[1] // taps
    expect_shape("its input", x.shape, (batch, channels * taps, math.prod(counts)))
    check_constant(8 * rank * taps * x.shape[2])
    grid = np.indices([*block, *counts], sparse=True)
    along = [grid[i] * dilations[i] + grid[rank + i] * strides[i] for i in range(rank)]
    places = np.ravel_multi_index(along, padded).reshape(1, -1, 1)
    blank = w.expand(w.zeros((), x.dtype), (batch * channels, math.prod(padded), 1))
    updates = w.reshape(x, (batch * channels, places.size, 1))
    y = w.reshape(w.emit(Scatter("add"), blank, places, updates), (batch, channels, *padded))
    for i, extent in enumerate(size):
        y = w.slice(y, 2 + i, range(pads[i], pads[i] + extent))
    return y


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "Col2Im": _columns_to_image,
    "Gather": _gather,
    "GatherElements": lambda w, n: w.reshape(w.emit(Lookup(), *_elements(w, n)), n[1].shape),
    "GatherND": _gather_slices,
    "ReverseSequence": _reverse_sequences,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_slices,
    "TensorScatter": _update_cache,
}
