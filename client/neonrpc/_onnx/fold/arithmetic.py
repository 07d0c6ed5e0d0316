"""Arithmetic that only constants may have."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._contract.tensors import FLOAT32, UINT8, Array, resolve_axis, with_extent
from ..._graph.values import check_constant
from ..file import dtype_of
from ..lower.casts import range_of
from .exact import is_float


def _spread(node: Any, parameter: Array | None) -> Any:
    """A scale or a zero point, for the whole input, each place on an axis, or each block."""
    shape, block = node[0].shape, node.get("block_size")
    if parameter is None or parameter.size == 1:
        return np.zeros(()) if parameter is None else parameter.astype(float).reshape(())
    axis = resolve_axis("axis", node.get("axis", 1), shape)
    if block:
        return parameter.astype(float).take(np.arange(shape[axis]) // block, axis)
    return parameter.astype(float).reshape(with_extent((1,) * len(shape), axis, shape[axis]))


def _dequantize(w: Any, node: Any) -> Any:
    dtype = dtype_of(node.get("output_dtype")) if node.get("output_dtype") else node[1].dtype
    check_constant(dtype.itemsize * node[0].size)
    levels = node[0].astype(FLOAT32) - _spread(node, node.optional(2)).astype(FLOAT32)
    return (levels * _spread(node, node[1]).astype(FLOAT32)).astype(dtype)


def _quantize(w: Any, node: Any) -> Any:
    zero, kind, precision = node.optional(2), node.get("output_dtype"), node.get("precision")
    dtype = zero.dtype if zero is not None else dtype_of(kind) if kind else UINT8
    levels = node[0].astype(float) / _spread(node, node[1])
    levels = levels.astype(dtype_of(precision) if precision else node[1].dtype).astype(float)
    if is_float(dtype):
        levels = np.asarray(levels + _spread(node, zero))
        return (levels.clip(*range_of(dtype)) if node.get("saturate", 1) else levels).astype(dtype)
    return np.clip(np.rint(levels) + _spread(node, zero), *range_of(dtype)).astype(dtype)


RULES: dict[str, Callable[[Any, Any], Any]] = {
    "BitCast": lambda w, node: node[0].view(dtype_of(node.get("to"))).reshape(node[0].shape),
    "DequantizeLinear": _dequantize,
    "Det": lambda w, node: np.asarray(np.linalg.det(node[0].astype(float))).astype(node[0].dtype),
    "QuantizeLinear": _quantize,
}
