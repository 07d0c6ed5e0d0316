"""Between floats and quantised values, with the scales and zero points as ONNX lays them out."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.operators import Dequantize, Quantize
from ..._contract.tensors import (
    BYTES,
    FLOAT32,
    INT32,
    UINT8,
    Array,
    DType,
    expect_shape,
    resolve_axis,
    with_extent,
)
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand, Value, folded, is_data

_MOST_FOLDED = 4096  # elements of a dequantised constant, up to which a node may read it at import
_AS_BYTES = {"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"}

Conversion = Callable[[GraphBuilder, Operand, Operand, Operand], Operand]


def _converted(w: GraphBuilder, x: Operand, dtype: DType) -> Operand:
    if isinstance(x, Value) or x.dtype == dtype:
        return w.cast(x, dtype)
    array: Array = w.memo.get(("astype", dtype), lambda array: array.astype(dtype), x)
    return array


def as_floats(w: GraphBuilder, x: Operand) -> Operand:
    return _converted(w, x, FLOAT32)


def expect_bytes(dtype: DType, role: str) -> None:
    if dtype not in BYTES:
        raise InvalidArgument(f"its {role} is {dtype.name}; quantise the model to int8 or uint8")


def zero_point(given: Operand | None, dtype: DType) -> Operand:
    if given is not None and given.dtype != dtype:
        raise InvalidArgument(f"its zero point is {given.dtype.name}; expected {dtype.name}")
    return np.zeros((), dtype) if given is None else given


def along(w: GraphBuilder, x: Operand, axis: int, parameter: Operand) -> Operand:
    """A scale or a zero point, so that it broadcasts to x. A vector lies along the axis."""
    if math.prod(parameter.shape) == 1:
        return w.reshape(parameter, ())
    if len(parameter.shape) > 1:
        return parameter
    axis = resolve_axis("axis", axis, x.shape)
    expect_shape(f"a scale or zero point of axis {axis}", parameter.shape, (x.shape[axis],))
    return w.reshape(parameter, (x.shape[axis], *[1] * (len(x.shape) - 1 - axis)))


def _levels(x: Array, scale: Array, zero: Array) -> Array:
    limits = np.iinfo(zero.dtype)
    with np.errstate(all="ignore"):
        levels = np.nan_to_num(np.rint(x / scale) + zero, nan=limits.min)
    return np.asarray(np.clip(levels, limits.min, limits.max), zero.dtype)


def _reals(x: Array, scale: Array, zero: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray((x.astype(FLOAT32) - zero.astype(FLOAT32)) * scale)


def quantise(w: GraphBuilder, x: Operand, scale: Operand, zero: Operand) -> Operand:
    """Float weights that the file quantises travel as bytes."""
    expect_bytes(zero.dtype, "result")
    operands = as_floats(w, x), as_floats(w, scale), zero
    y = w.emit(Quantize(), *operands)
    if any(map(is_data, operands)):
        return y
    levels = w.memo.get(_levels, _levels, *map(folded, operands))
    if isinstance(y, Value) and Value in map(type, operands):
        return replace(y, folded=levels)
    return levels


def dequantise(w: GraphBuilder, x: Operand, scale: Operand, zero: Operand) -> Operand:
    """A large constant counts as data from here on, so that nothing turns it into floats."""
    if x.dtype.name in _AS_BYTES:
        x, zero = (_converted(w, each, np.dtype(_AS_BYTES[x.dtype.name])) for each in (x, zero))
    if x.dtype != INT32:
        expect_bytes(x.dtype, "input")
    operands = x, as_floats(w, scale), zero
    y = w.emit(Dequantize(), *operands)
    if not isinstance(y, Value) or math.prod(y.shape) > _MOST_FOLDED or any(map(is_data, operands)):
        return y
    reals = w.memo.get(_reals, _reals, *map(folded, operands))
    if reals.size == 1 and Value not in map(type, operands):
        return reals
    return replace(y, folded=reals)


def by_axis(
    w: GraphBuilder, convert: Conversion, axis: int, x: Operand, scale: Operand, zero: Operand
) -> Operand:
    return convert(w, x, along(w, x, axis, scale), along(w, x, axis, zero))


def by_blocks(
    w: GraphBuilder,
    convert: Conversion,
    axis: int,
    block: int,
    x: Operand,
    *parameters: Operand,
) -> Operand:
    """Each block gets an axis of its own. A short last block is converted by itself."""
    if block < 1:
        raise refuse("block_size", block, "0 or more")
    axis = resolve_axis("axis", axis, x.shape)
    (whole, rest), before, after = divmod(x.shape[axis], block), x.shape[:axis], x.shape[axis + 1 :]
    for each in parameters:
        if math.prod(each.shape) != 1:
            expected = with_extent(x.shape, axis, math.ceil(x.shape[axis] / block))
            expect_shape(f"a scale or zero point of blocks of {block}", each.shape, expected)

    def part(first: int, count: int, length: int) -> Operand:
        def cut(tensor: Operand, start: int, each: int) -> Operand:
            own = w.slice(tensor, axis, range(start, start + count * each))
            return w.reshape(own, (*before, count, each, *after))

        own = [
            w.reshape(each, ()) if math.prod(each.shape) == 1 else cut(each, first, 1)
            for each in parameters
        ]
        y = convert(w, cut(x, first * block, length), *own)
        return w.reshape(y, (*before, count * length, *after))

    return w.concat([part(0, whole, block), *([part(whole, 1, rest)] if rest else [])], axis)


def quantise_to_fit(w: GraphBuilder, x: Operand) -> tuple[Operand, Operand, Operand]:
    """uint8 values, with the scale and zero point that just cover x and 0."""
    x = as_floats(w, x)
    flat = w.reshape(x, (math.prod(x.shape),))
    low, high = (
        w.apply(kind, w.reshape(w.reduce(kind, flat, [0]), ()), 0.0)
        for kind in ("minimum", "maximum")
    )
    step = w.apply("div", w.apply("sub", high, low), 255.0)
    scale = w.where(w.exact("less", np.array(0, FLOAT32), step), step, 1.0)  # as onnxruntime has it
    zero = quantise(w, w.apply("neg", low), scale, np.zeros((), UINT8))
    return quantise(w, x, scale, zero), scale, zero
