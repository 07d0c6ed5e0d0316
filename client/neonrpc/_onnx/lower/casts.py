"""Conversions, and data of the types that the server lacks, which it holds in others."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.tensors import DTYPES, FLOAT16, FLOAT32, INT32, INT64, UINT8, DType
from ..._graph.builder import GraphBuilder
from ..._graph.values import Known, Operand, Value
from ..file import computed_as, dtype_of
from ..node import Node

FLOAT64 = np.dtype(np.float64)
HELD_IN: dict[DType, DType] = {
    np.dtype(np.int16): INT32,
    np.dtype(np.uint16): INT32,
    np.dtype(np.uint32): INT64,
    FLOAT64: FLOAT32,
}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What float32 can do for float64. These pass values on, rounded or not;
_SELECTS = _names(
    """Abs Clip Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Max Min
    Neg Pad ReduceMax ReduceMin Relu Reshape Shape Size Slice SpaceToDepth Split Squeeze Tile
    Transpose Trilu Unsqueeze Where"""
)
# these round, but never magnify an earlier rounding;
_SCALES = _names("Div Mul Reciprocal Sqrt Tanh")
# these round once, or not at all, but would magnify one.
_ROUNDS_ONCE = _names("Add Cos Exp Expm1 Log Log1p LogSoftmax Sigmoid Sin Softmax Sub")
_DECIDES = _names(
    """ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Round Sign
    TopK"""
)
_IS_NARROWED = "is the result of a Cast to float16"
_GIVES_PLACES = _names("ArgMax ArgMin NonZero Shape Size")
_TYPED_BY = {"Where": 1, "OneHot": 2}  # the input whose type the result has, if not the first


class _Rounded(Value):
    """A float64 tensor of which the server has only the nearest float32s."""

    __slots__ = ()


def range_of(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.arange(256, dtype=UINT8).view(dtype).astype(FLOAT32)  # a type of at most 8 bits
    return values[np.isfinite(values)].min(), values[np.isfinite(values)].max()


def is_held(x: Known) -> bool:
    return isinstance(x, Value) and x.dtype in HELD_IN


def _labelled(w: GraphBuilder, x: Operand, dtype: DType, is_rounded: bool = False) -> Operand:
    """x is of the type that holds `dtype`. An integer keeps only the bits that `dtype` has."""
    if dtype.kind in "iu":
        low, count = int(np.iinfo(dtype).min), 1 << 8 * dtype.itemsize
        x = w.exact("add", w.exact("and", w.exact("sub", x, low), count - 1), low)
    if not isinstance(x, Value):
        return x.astype(dtype)
    return (_Rounded if is_rounded else Value)(x.number, x.shape, dtype)


def _needs_float64() -> InvalidArgument:
    return InvalidArgument("it needs the digits of float64, and only float32 is computed")


def _cast(w: GraphBuilder, node: Node) -> Operand:
    x, like = node[0], node.optional(1)
    dtype = dtype_of(node.get("to")) if like is None else like.dtype
    if isinstance(x, Value) and x.dtype == FLOAT32:
        # Like onnxruntime, round only on the way to another Cast: there, rounding is the purpose.
        if dtype == FLOAT16 and x.folded is None:
            narrowed = replace(x)
            w.memo.get(_IS_NARROWED, lambda _: True, narrowed)
            return narrowed
        if like is None and w.memo.get(_IS_NARROWED, lambda _: False, x):
            x = w.cast(w.cast(x, FLOAT16), FLOAT32)
    if dtype == x.dtype:
        return x
    if not isinstance(x, Value):
        if dtype.name.startswith("float8") and node.get("saturate", 1):
            x = (x.astype(FLOAT32) if x.dtype.kind == "V" else x).clip(*range_of(dtype))
    elif dtype not in DTYPES and dtype not in HELD_IN:
        raise InvalidArgument(f"a conversion of data to {dtype} is not supported")
    elif isinstance(x, _Rounded) and dtype.kind != "f":
        raise _needs_float64()
    else:
        is_long = x.dtype.kind in "iu" and x.dtype.itemsize >= 4
        x = Value(x.number, x.shape, HELD_IN.get(x.dtype, x.dtype))
        if dtype == FLOAT64:
            return _labelled(w, w.cast(x, FLOAT32), dtype, is_long)
        if dtype in HELD_IN:
            y = w.cast(x, HELD_IN[dtype])
            if x.dtype.kind == "f":
                low, high = range_of(dtype)
                y = w.exact("minimum", w.exact("maximum", y, low), high)
            return _labelled(w, y, dtype)
    return w.cast(w.cast(x, dtype), computed_as(dtype))


def through_holders(
    w: GraphBuilder, node: Node, lower: Callable[[Node], Sequence[Known]]
) -> Sequence[Known]:
    """Lowers a node that has such data among its inputs, if its results will be right."""
    inputs, is_rounded, name = list(node.inputs), False, node.operator
    for place, x in enumerate(inputs):
        if isinstance(x, Value) and x.dtype in HELD_IN:
            is_rounded |= isinstance(x, _Rounded)
            inputs[place] = Value(x.number, x.shape, HELD_IN[x.dtype])
        elif isinstance(x, np.ndarray) and x.dtype in HELD_IN:
            with np.errstate(over="ignore"):
                inputs[place] = held = x.astype(HELD_IN[x.dtype])
            if not np.allclose(held, x, 2**-23, 0, equal_nan=True):
                raise _needs_float64()
            is_rounded |= not np.array_equal(held, x, equal_nan=True)
    dtypes = [getattr(x, "dtype", FLOAT32) for x in node.inputs]
    if FLOAT64 in dtypes:
        is_sound = name in _ROUNDS_ONCE | _DECIDES and not is_rounded
        if not is_sound and name not in _SELECTS | _SCALES:
            raise _needs_float64()
        is_rounded |= name in _SCALES | _ROUNDS_ONCE
    made, dtype = list(lower(replace(node, inputs=inputs))), dtypes[_TYPED_BY.get(name, 0)]
    if dtype not in HELD_IN or name in _GIVES_PLACES:
        return made
    for place, y in enumerate(made[:1] if name == "TopK" else made):
        if isinstance(y, list):
            raise InvalidArgument(f"a sequence of {dtype} data is not supported")
        if isinstance(y, Value | np.ndarray) and y.dtype == HELD_IN[dtype]:
            made[place] = _labelled(w, y, dtype, is_rounded)
    return made


RULES = {"Cast": _cast, "CastLike": _cast}
