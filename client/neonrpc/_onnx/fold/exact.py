"""NumPy's forms of the server's operators on integers, masks and indices, for any type."""

import numpy as np

from ..._contract import operators
from ..._contract.errors import InvalidArgument, refuse
from ..._contract.tensors import FLOAT32, Array, DType
from ..._graph.exact import COMBINERS
from ..lower.casts import range_of
from ..lower.indexing import resolve_indices


def converted(x: Array, dtype: DType) -> Array:
    if dtype.hasobject or "e8m0" in dtype.name:
        raise InvalidArgument(f"a conversion to {dtype} is not supported")
    if x.dtype.kind == "V":  # the narrow types convert to float32, but not to one another
        x = x.astype(FLOAT32)
    if dtype.kind not in "iu" or x.dtype.kind != "f":
        return x.astype(dtype)
    low, high = (np.array(end, dtype) for end in range_of(dtype))
    inside = np.where(np.isnan(x) | (x <= low) | (x >= high), 0, x).astype(dtype)
    return np.where(x <= low, low, np.where(x >= high, high, inside))


def places_of(x: Array, indices: Array) -> tuple[Array, ...]:
    """For Lookup and Scatter."""
    resolved = resolve_indices(indices, x.shape[1:-1])
    return np.arange(len(x))[:, None], *np.moveaxis(resolved, -1, 0)


def scattered(rule: operators.Scatter, x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    if rule.reduction == "none":
        result[places_of(x, indices)] = updates
    else:
        COMBINERS[rule.reduction].at(result, places_of(x, indices), updates)
    return result


def ranked(rule: operators.TopK, x: Array) -> list[Array]:
    axis, extent = rule.axis, x.shape[rule.axis]
    if not 0 <= rule.count <= extent:
        raise refuse("k", rule.count, f"0 to the axis's {extent}")
    if rule.smallest:
        order = x.argsort(axis, "stable")
    else:  # of equal values, the first still comes first
        order = extent - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)
    order = order.take(np.arange(rule.count), axis).astype(np.int64)
    return [np.take_along_axis(x, order, axis), order]
