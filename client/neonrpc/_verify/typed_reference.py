"""What the operators on integers, masks, indices and quantised values mean, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._contract import operators
from .._contract.errors import InvalidArgument
from .._contract.tensors import FLOAT32, INT64, Array, DType
from .._graph.exact import COMBINERS


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind != "f" or dtype.kind in "fb":
        return x.astype(dtype)
    limits, whole = np.iinfo(dtype), np.trunc(np.nan_to_num(x.astype(float)))
    is_above = whole >= limits.max  # int64's largest is no float
    within = np.where(is_above, 0, np.maximum(whole, limits.min)).astype(dtype)
    return np.where(is_above, dtype.type(limits.max), within)


def _places(x: Array, indices: Array) -> tuple[Array, ...]:
    extents = np.array(x.shape[1:-1])
    if ((indices < -extents) | (indices >= extents)).any():
        raise InvalidArgument("an index is out of range")
    return np.arange(len(x))[:, None], *np.moveaxis(indices, 2, 0)


def lookup(x: Array, indices: Array) -> Any:
    return x[_places(x, indices)]


def scatter(reduction: str, x: Array, indices: Array, updates: Array) -> Array:
    y, places = x.copy(), np.broadcast_arrays(*_places(x, indices))
    for which in np.ndindex(updates.shape[:2]):
        place, update = tuple(axis[which] for axis in places), updates[which]
        y[place] = update if reduction == "none" else COMBINERS[reduction](y[place], update)
    return y


def top_k(rule: operators.TopK, x: Array) -> list[Array]:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # all NaNs share the highest
    order = np.argsort(ranks if rule.smallest else -ranks, rule.axis, kind="stable")
    chosen = order.take(np.arange(rule.count), rule.axis)
    return [np.take_along_axis(x, chosen, rule.axis), chosen]


def non_zero(mask: Array) -> list[Array]:
    order = np.argsort(~mask, kind="stable")
    return [np.where(np.take_along_axis(mask, order, -1), order, 0), mask.sum(-1)]


def overlaps(box: Array, boxes: Array) -> Any:
    """Intersection over union, and 0 for a box with no area."""
    own, others = np.sort(box.reshape(2, 2), 0), np.sort(boxes.reshape(-1, 2, 2), 1)
    sides = np.minimum(own[1], others[:, 1]) - np.maximum(own[0], others[:, 0])
    shared = np.maximum(sides, 0).prod(1)
    union = (own[1] - own[0]).prod() + (others[:, 1] - others[:, 0]).prod(1) - shared
    return np.where(shared > 0, shared / union, 0)


def suppress(most: int, inputs: Sequence[Array]) -> Array:
    boxes, scores, overlap, *least = inputs
    y = np.full((*scores.shape[:2], most), -1, INT64)
    for image, kind in np.ndindex(scores.shape[:2]):
        own, corners = scores[image, kind], boxes[image]
        left = np.flatnonzero(own > least[0] if least else ~np.isnan(own))
        left = left[np.argsort(-own[left], kind="stable")]
        for place in range(most):
            if len(left):
                y[image, kind, place] = left[0]
                shares = overlaps(corners[left[0]], corners[left[1:]]).astype(FLOAT32)
                left = left[1:][~(shares > overlap)]
    return y


def quantize(x: Array, scale: Array, zero: Array) -> Array:
    """The quotient is a float32, which decides what is a tie."""
    levels = np.rint(x.astype(FLOAT32) / scale.astype(FLOAT32)) + zero
    return cast(np.where(np.isnan(levels), -np.inf, levels), zero.dtype)
