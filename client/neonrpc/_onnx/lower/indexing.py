"""Picking and placing values, by indices and masks that are constant."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.tensors import Array, Shape, broadcast, expect_shape, resolve_axis, wrong_shape
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, check_constant
from ..node import Node
from .movement import split

_COMBINERS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def resolve_indices(node: Node, extents: Shape) -> Array:
    """The last axis has an index into each of `extents`. None is negative."""
    indices = node.constant(1, "indices")
    if indices is None or indices.dtype.kind != "i":
        raise InvalidArgument("its indices are not integers")
    limits = np.array(extents, np.int64)
    if (wrong := (indices < -limits) | (indices >= limits)).any():
        raise InvalidArgument(
            f"its index {indices[wrong].flat[0]} is out of range for an input of {node[0].shape}"
        )
    return np.where(indices < 0, indices + limits, indices)


def _gather(w: GraphBuilder, node: Node) -> Operand:
    x = node[0]
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    places = resolve_indices(node, x.shape[axis : axis + 1]).reshape(-1)
    shape = (*x.shape[:axis], *node[1].shape, *x.shape[axis + 1 :])
    return w.reshape(w.take(x, axis, places), shape)


def scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = x.copy()
    if combine := _COMBINERS[reduction]:
        combine.at(result, places, updates)
    else:
        result[places] = updates
    return result


def _scatter(w: GraphBuilder, node: Node) -> Operand:
    x, updates, depth = node[0], node[2], node[1].shape[-1]
    expect_shape("its updates", updates.shape, (*node[1].shape[:-1], *x.shape[depth:]))
    indices = resolve_indices(node, x.shape[:depth]).reshape(-1, depth)
    if not len(indices):
        return x
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if reduction == "mean" and x.dtype.kind in "iu":
        raise InvalidArgument("a mean of integers is not supported")
    if isinstance(x, np.ndarray) and isinstance(updates, np.ndarray) and reduction in _COMBINERS:
        return scattered(x, tuple(indices.T), updates.reshape(-1, *x.shape[depth:]), reduction)
    low, sizes = indices.min(0), np.ptp(indices, axis=0) + 1
    is_box = math.prod(sizes.tolist()) == len(indices) and np.array_equal(
        np.ravel_multi_index(tuple((indices - low).T), sizes), positions(len(indices))
    )
    if is_box and reduction == "none":
        return _with_box(
            w, x, w.reshape(updates, (*sizes.tolist(), *x.shape[depth:])), low.tolist()
        )
    count, inner = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    rows, updates = w.reshape(x, (count, inner)), w.reshape(updates, (len(indices), inner))
    targets, left = np.ravel_multi_index(tuple(indices.T), x.shape[:depth]), positions(len(indices))
    function = {"max": "maximum", "min": "minimum", "mean": "add"}.get(reduction, reduction)
    while len(left):  # a round for each time that an index is repeated
        now = (
            left
            if reduction == "none"
            else left[np.sort(np.unique(targets[left], return_index=True)[1])]
        )
        new = w.take(updates, 0, now)
        if reduction != "none":
            new = w.apply(function, w.take(rows, 0, targets[now]), new)
        places = positions(count)
        places[targets[now]] = count + positions(len(now))
        rows, left = w.take(w.concat([rows, new], 0), 0, places), np.setdiff1d(left, now)
    if reduction == "mean":
        rows = w.apply(
            "div", rows, (np.bincount(targets, minlength=count)[:, None] + 1).astype(x.dtype)
        )
    return w.reshape(rows, x.shape)


def _with_box(
    w: GraphBuilder, x: Operand, box: Operand, corner: Sequence[int], axis: int = 0
) -> Operand:
    if axis == len(corner):
        return box
    start, end = corner[axis], corner[axis] + box.shape[axis]
    before, inside, after = split(w, x, axis, (start, end - start, x.shape[axis] - end))
    return w.concat([before, _with_box(w, inside, box, corner, axis + 1), after], axis)


def _gather_slices(w: GraphBuilder, node: Node) -> Operand:
    x, given, lead = node[0], node[1].shape, node.get("batch_dims", 0)
    end = lead + given[-1]
    if not 0 <= lead < min(end, len(given)) or end > len(x.shape) or given[:lead] != x.shape[:lead]:
        raise wrong_shape("its indices", given, f"places in its input of shape {x.shape}")
    extents, batch = x.shape[lead:end], math.prod(given[:lead])
    places = np.ravel_multi_index(
        tuple(resolve_indices(node, extents).reshape(-1, given[-1]).T), extents
    )
    places = places.reshape(batch, -1) + positions(batch)[:, None].astype(int) * math.prod(extents)
    rows = w.reshape(x, (batch * math.prod(extents), math.prod(x.shape[end:])))
    return w.reshape(w.take(rows, 0, places.ravel()), (*given[:-1], *x.shape[end:]))


def _where(w: GraphBuilder, node: Node) -> Operand:
    """A gather, since arithmetic would let through a NaN from the side that is not chosen."""
    mask, sides = node.constant(0, "condition"), (node[1], node[2])
    assert mask is not None
    shape = broadcast([mask.shape, *(side.shape for side in sides)])
    check_constant(4 * math.prod(shape))
    if isinstance(sides[0], np.ndarray) and isinstance(sides[1], np.ndarray):
        return np.where(mask, sides[0], sides[1])
    first, second = (positions(math.prod(side.shape)).reshape(side.shape) for side in sides)
    both = w.concat([w.reshape(side, (math.prod(side.shape),)) for side in sides], 0)
    return w.reshape(w.take(both, 0, np.where(mask, first, first.size + second).ravel()), shape)


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "Gather": _gather,
    "GatherND": _gather_slices,
    "ScatterND": _scatter,
    "Where": _where,
}
