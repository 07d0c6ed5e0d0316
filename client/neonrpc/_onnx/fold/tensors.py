"""Operators that only constants may have."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.tensors import FLOAT32
from ..._graph.values import check_constant
from ..file import computed_as, dtype_of

# Each input of a node here is an array.
_CONSTANT_TYPES: dict[str, Any] = {
    "value_float": FLOAT32,
    "value_int": np.int64,
    "value_string": object,
}


def _constant(w: Any, node: Any) -> Any:
    ((name, value),) = node.attributes.items()
    if name.removesuffix("s") not in _CONSTANT_TYPES:
        raise InvalidArgument(f"its {name} is not supported")
    return np.array(value, _CONSTANT_TYPES[name.removesuffix("s")])


def _non_zero(w: Any, node: Any) -> Any:
    check_constant(8 * node[0].ndim * int(np.count_nonzero(node[0])))
    return np.argwhere(node[0]).T.astype(np.int64)


def _unique(w: Any, node: Any) -> Any:
    axis = node.get("axis")
    y, first, inverse, counts = np.unique(node[0], True, True, True, axis)
    order = np.arange(len(first)) if node.get("sorted", 1) else first.argsort()
    places = first[order], order.argsort()[inverse.ravel()], counts[order]
    return y.take(order, axis or 0), *(each.astype(np.int64) for each in places)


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
        computed_as(dtype_of(node.get("output_datatype", 1)))
    )


RULES: dict[str, Callable[[Any, Any], Any]] = {
    "BitCast": lambda w, node: node[0].view(dtype_of(node.get("to"))).reshape(node[0].shape),
    "Compress": lambda w, node: np.compress(node[1], node[0], node.get("axis")),
    "Constant": _constant,
    "Det": lambda w, node: np.asarray(np.linalg.det(node[0].astype(float))).astype(node[0].dtype),
    "MelWeightMatrix": _mel_weights,
    "NonZero": _non_zero,
    "Optional": lambda w, node: next(iter(node.inputs), None),
    "OptionalGetElement": lambda w, node: node.inputs[0],
    "OptionalHasElement": lambda w, node: np.array(any(each is not None for each in node.inputs)),
    "Unique": _unique,
}
