"""Constants that are quantised to types which the server lacks, such as int16 and float8."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._contract.tensors import (
    BYTES,
    FLOAT32,
    INT32,
    UINT8,
    Array,
    DType,
    resolve_axis,
    with_extent,
)
from ..._graph.builder import GraphBuilder
from ..._graph.values import Value, check_constant, folded
from ..file import computed_as, dtype_of
from ..node import Node
from . import quantised
from .casts import range_of


def _spread(node: Any, parameter: Array | None) -> Any:
    """A scale or a zero point, for the whole input, each place on an axis, or each block."""
    shape, block = node[0].shape, node.get("block_size")
    if parameter is None or parameter.size == 1:
        return np.zeros(()) if parameter is None else parameter.astype(float).reshape(())
    axis = resolve_axis("axis", node.get("axis", 1), shape)
    if block:
        return parameter.astype(float).take(np.arange(shape[axis]) // block, axis)
    return parameter.astype(float).reshape(with_extent((1,) * len(shape), axis, shape[axis]))


def _dequantize(node: Any) -> Any:
    dtype = dtype_of(node.get("output_dtype")) if node.get("output_dtype") else node[1].dtype
    check_constant(dtype.itemsize * node[0].size)
    levels = node[0].astype(FLOAT32) - _spread(node, node.optional(2)).astype(FLOAT32)
    return (levels * _spread(node, node[1]).astype(FLOAT32)).astype(computed_as(dtype))


def _format_of(node: Node) -> DType:
    if node.operator == "DequantizeLinear":
        return node[0].dtype
    zero, kind = node.optional(2), node.get("output_dtype")
    return zero.dtype if zero is not None else dtype_of(kind) if kind else UINT8


def _quantize(node: Any) -> Any:
    zero, dtype, precision = node.optional(2), _format_of(node), node.get("precision")
    levels = node[0].astype(float) / _spread(node, node[1])
    levels = levels.astype(dtype_of(precision) if precision else node[1].dtype).astype(float)
    if "float" in dtype.name:
        levels = np.asarray(levels + _spread(node, zero))
        return (levels.clip(*range_of(dtype)) if node.get("saturate", 1) else levels).astype(dtype)
    return np.clip(np.rint(levels) + _spread(node, zero), *range_of(dtype)).astype(dtype)


def _convert(w: GraphBuilder, node: Node) -> Any:
    dtype, is_stored = _format_of(node), node.operator == "DequantizeLinear"
    node_of_arrays = replace(node, inputs=[*map(folded, node.inputs)])
    widens_to_bytes = is_stored and dtype.name.endswith(("int2", "int4"))
    if dtype in (*BYTES, INT32) or widens_to_bytes or Value in map(type, node_of_arrays.inputs):
        return quantised.RULES[node.operator](w, node)
    with np.errstate(all="ignore"):
        return np.asarray((_dequantize if is_stored else _quantize)(node_of_arrays))


RULES = {"DequantizeLinear": _convert, "QuantizeLinear": _convert}
