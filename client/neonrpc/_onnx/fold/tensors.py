"""Operators that make, search and rearrange tensors, which only constants may have."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.tensors import FLOAT32, Array, resolve_axis
from ..._graph.values import check_constant
from ..file import dtype_of
from ..lower.indexing import resolve_indices, scattered
from .folder import is_float

# Each input of a node here is an array.
_CONSTANT_TYPES: dict[str, Any] = {
    "value_float": FLOAT32,
    "value_int": np.int64,
    "value_string": object,
}


def _axis(node: Any, default: int) -> int:
    return resolve_axis("axis", node.get("axis", default), node[0].shape)


def _constant(w: Any, node: Any) -> Any:
    ((name, value),) = node.attributes.items()
    if name.removesuffix("s") not in _CONSTANT_TYPES:
        raise InvalidArgument(f"its {name} is not supported")
    return np.array(value, _CONSTANT_TYPES[name.removesuffix("s")])


def _filled(w: Any, node: Any) -> Any:
    return w.expand(node.get("value", np.zeros(1, FLOAT32)).reshape(()), node.numbers(0, "shape"))


def _range(w: Any, node: Any) -> Any:
    (start, limit, delta), dtype = (each.item() for each in node.operands), node[0].dtype
    count = math.ceil((limit - start) / delta) if is_float(dtype) else -((start - limit) // delta)
    check_constant(dtype.itemsize * count)
    steps = np.arange(
        max(count, 0), dtype=np.promote_types(dtype, "f4") if is_float(dtype) else int
    )
    return (start + steps * delta).astype(dtype)


def _eye(w: Any, node: Any) -> Any:
    (rows, columns), kind = node[0].shape, node.get("dtype")
    return np.eye(rows, columns, node.get("k", 0), dtype_of(kind) if kind else node[0].dtype)


def _one_hot(w: Any, node: Any) -> Any:
    indices, depth, (off, on) = node[0].astype(np.int64), int(node[1].item()), node[2]
    check_constant(node[2].itemsize * depth * max(indices.size, 2))
    if node.opset >= 11:
        indices = np.where(indices < 0, indices + depth, indices)
    hot = np.where(indices[..., None] == np.arange(depth), on, off)
    return np.moveaxis(hot, -1, node.get("axis", -1))


def _triangle(w: Any, node: Any) -> Any:
    (rows, columns), (k,) = node[0].shape[-2:], node.numbers(1, "k") or [0]
    return (np.triu if node.get("upper", 1) else np.tril)(node[0], min(max(k, -rows), columns))


def _arg_extreme(w: Any, node: Any) -> Any:
    x, axis, find = node[0], _axis(node, 0), np.argmax if node.operator == "ArgMax" else np.argmin
    if node.get("select_last_index"):
        found = x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=True)
    else:
        found = find(x, axis, keepdims=True)
    return (found if node.get("keepdims", 1) else found.squeeze(axis)).astype(np.int64)


def _hardmax(w: Any, node: Any) -> Any:
    x, axis = node[0], _axis(node, 1 if node.opset < 13 else -1)
    if node.opset < 13:
        x = x.reshape(*x.shape[:axis], -1)
    y = np.zeros(x.shape, x.dtype)
    np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y.reshape(node[0].shape)


def _top(w: Any, node: Any) -> Any:
    x, axis, (k,) = node[0], _axis(node, -1), node.numbers(1, "k")
    if not 0 <= k <= x.shape[axis]:
        raise refuse("k", k, f"0 to {x.shape[axis]}")
    if node.get("largest", 1):  # of equal values, the first still comes first
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)
    else:
        order = x.argsort(axis, "stable")
    order = order.take(np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(x, order, axis), order


def _non_zero(w: Any, node: Any) -> Any:
    check_constant(8 * node[0].ndim * int(np.count_nonzero(node[0])))
    return np.argwhere(node[0]).T.astype(np.int64)


def _unique(w: Any, node: Any) -> Any:
    axis = node.get("axis")
    y, first, inverse, counts = np.unique(node[0], True, True, True, axis)
    order = np.arange(len(first)) if node.get("sorted", 1) else first.argsort()
    places = first[order], order.argsort()[inverse.ravel()], counts[order]
    return y.take(order, axis or 0), *(each.astype(np.int64) for each in places)


def _elements(node: Any) -> tuple[Array, ...]:
    """The place in its input that each index of GatherElements or ScatterElements stands for."""
    axis, places = _axis(node, 0), list(np.indices(node[1].shape, sparse=True))
    if len(places) != node[0].ndim:
        raise InvalidArgument("its input and its indices have different ranks")
    places[axis] = resolve_indices(node, node[0].shape[axis : axis + 1])
    return tuple(places)


def _scatter(w: Any, node: Any) -> Any:
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min")
    return scattered(node[0], _elements(node), node[2], reduction)


def _reverse(w: Any, node: Any) -> Any:
    axes = node.get("batch_axis", 1), node.get("time_axis", 0)
    y = np.moveaxis(node[0], axes, (0, 1)).copy()
    for sequence, length in zip(y, node[1].tolist(), strict=True):
        if not 0 <= length <= len(sequence):
            raise refuse("a length", length, f"0 to {len(sequence)}")
        sequence[:length] = sequence[:length][::-1]
    return np.moveaxis(y, (0, 1), axes)


def _space_to_depth(w: Any, node: Any) -> Any:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    y = node[0].reshape(batch, channels, height // block, block, width // block, block)
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return y.transpose(order).reshape(batch, channels * block**2, height // block, width // block)


def _mel_weights(w: Any, node: Any) -> Any:
    bands, length, rate, *edges = (each.item() for each in node.operands)
    check_constant(8 * (abs(length) // 2 + 1) * (abs(bands) + 2))
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** ((low + np.arange(bands + 2) * (high - low) / (bands + 2)) / 2595) - 1)
    points, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, centre, right = points[:-2], points[1:-1], points[2:]
    slopes = np.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    return np.where(bins == centre, 1, slopes.clip(0)).astype(
        dtype_of(node.get("output_datatype", 1))
    )


RULES: dict[str, Callable[[Any, Any], Any]] = {
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "Compress": lambda w, node: np.compress(node[1], node[0], node.get("axis")),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "EyeLike": _eye,
    "GatherElements": lambda w, node: node[0][_elements(node)],
    "Hardmax": _hardmax,
    "MelWeightMatrix": _mel_weights,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Optional": lambda w, node: next(iter(node.inputs), None),
    "OptionalGetElement": lambda w, node: node.inputs[0],
    "OptionalHasElement": lambda w, node: np.array(any(each is not None for each in node.inputs)),
    "Range": _range,
    "ReverseSequence": _reverse,
    "Scatter": _scatter,
    "ScatterElements": _scatter,
    "SpaceToDepth": _space_to_depth,
    "TopK": _top,
    "Trilu": _triangle,
    "Unique": _unique,
}
