"""Arithmetic, comparisons and conversions that only constants may have."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._contract.errors import InvalidArgument, LimitExceeded
from ..._contract.tensors import FLOAT32, UINT8, Array, DType, resolve_axis, with_extent
from ..._graph.values import check_constant
from ..file import computed_as, dtype_of
from ..lower.norms import reduce_by
from .folder import check_broadcast, check_divisor, is_float

_MOST_PRODUCTS = 2**32  # in an Einsum
# Each input of a node here is an array. These are NumPy's names for the operators.
_EXACT = {
    "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Not": "logical_not",
    "BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "invert", "Equal": "equal", "Greater": "greater", "Less": "less",
    "GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal", "IsNaN": "isnan",
    "Ceil": "ceil", "Floor": "floor", "Round": "rint", "Sign": "sign",
}  # fmt: skip
_ROUNDED: dict[str, Callable[[Array], Any]] = {
    "Acos": np.arccos, "Asin": np.arcsin, "Atan": np.arctan, "Tan": np.tan, "Cosh": np.cosh,
    "Sinh": np.sinh, "Acosh": np.arccosh, "Asinh": np.arcsinh, "Atanh": np.arctanh,
    "Det": np.linalg.det, "Expm1": np.expm1, "Log1p": np.log1p,
}  # fmt: skip


def _exact(w: Any, node: Any) -> Any:
    check_broadcast(*node.operands)
    return getattr(np, _EXACT[node.operator])(*node.operands)


def _in_float64(formula: Callable[[Array, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda w, node: np.asarray(formula(node[0].astype(float), node)).astype(node[0].dtype)


def _selu(x: Array, node: Any) -> Any:
    alpha, gamma = node.get("alpha", 1.6732631921768188), node.get("gamma", 1.0507010221481323)
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def _celu(x: Array, node: Any) -> Any:
    alpha = node.get("alpha", 1.0)
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


def _mod(w: Any, node: Any) -> Any:
    check_broadcast(*node.operands)
    check_divisor(node[1])
    return (np.fmod if node.get("fmod") else np.mod)(*node.operands)


def _shift(w: Any, node: Any) -> Any:
    check_broadcast(*node.operands)
    is_left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return (np.left_shift if is_left else np.right_shift)(*node.operands)


def _is_infinite(w: Any, node: Any) -> Any:
    wanted = [bool(node.get(f"detect_{sign}", 1)) for sign in ("negative", "positive")]
    return np.isinf(node[0]) & np.where(node[0] < 0, *wanted)


def _range_of(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.arange(256, dtype=UINT8).view(dtype).astype(FLOAT32)  # a type of at most 8 bits
    return values[np.isfinite(values)].min(), values[np.isfinite(values)].max()


def _convert(node: Any, x: Array, dtype: DType) -> Array:
    check_constant(x.size * max(dtype.itemsize - x.itemsize, 0))
    if dtype == x.dtype:
        return x
    if dtype.hasobject or "e8m0" in dtype.name:
        raise InvalidArgument(f"a conversion to {dtype} is not supported")
    if dtype.kind in "iu" and is_float(x.dtype) and x.size:
        low, high = _range_of(dtype)
        if not low - 1 < float(x.min()) <= float(x.max()) < high + 1:
            raise InvalidArgument(f"it has a value that {dtype} cannot hold")
    if x.dtype.kind == "V":  # the narrow types convert to float32, but not to one another
        x = x.astype(FLOAT32)
    if dtype.name.startswith("float8") and node.get("saturate", 1):
        x = x.clip(*_range_of(dtype))
    return x.astype(dtype).astype(computed_as(dtype), copy=False)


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
        return _convert(node, np.asarray(levels + _spread(node, zero)), dtype)
    return np.clip(np.rint(levels) + _spread(node, zero), *_range_of(dtype)).astype(dtype)


def _accumulate(w: Any, node: Any) -> Any:
    function = np.add if node.operator == "CumSum" else np.multiply
    axis = resolve_axis("axis", node[1].item(), node[0].shape)
    order = slice(None, None, -1 if node.get("reverse") else 1)
    totals = function.accumulate(node[0].swapaxes(0, axis)[order], 0, node[0].dtype)
    if node.get("exclusive"):
        totals = np.concatenate([np.full_like(totals[:1], function.identity), totals[:-1]])
    return totals[order].swapaxes(0, axis)


def _log_sum_exp(w: Any, x: Array, axes: list[int]) -> Any:
    shift = np.nan_to_num(
        x.astype(float).max(tuple(axes), keepdims=True, initial=-np.inf), posinf=0, neginf=0
    )
    return (np.log(np.exp(x - shift).sum(tuple(axes), keepdims=True)) + shift).astype(x.dtype)


def _norm(x: Array, p: float, axes: Any) -> Any:
    return (abs(x) ** p).sum(axes, keepdims=True) ** (1 / p)


def _normalise(x: Array, node: Any) -> Any:
    norm = _norm(x, node.get("p", 2), node.get("axis", -1))
    return np.where(norm == 0, 0, x / norm)


def _local_response(x: Array, node: Any) -> Any:
    size, squares = node.get("size"), np.zeros_like(x)
    for channel in range(x.shape[1]):
        near = x[:, max(channel - (size - 1) // 2, 0) : channel + size // 2 + 1]
        squares[:, channel] = (near**2).sum(1)
    return x / (node.get("bias", 1) + node.get("alpha", 1e-4) / size * squares) ** node.get(
        "beta", 0.75
    )


def _einsum(w: Any, node: Any) -> Any:
    equation, extents = node.get("equation").replace(" ", ""), dict[str | int, int]()
    terms, arrow, kept = equation.partition("->")
    for term, x in zip(terms.split(","), node.operands, strict=True):
        head, _, tail = term.partition("...")
        axes: list[str | int] = [*head, *range(len(head + tail) - x.ndim, 0), *tail]
        extents.update((a, n) for a, n in zip(axes, x.shape, strict=True) if n > extents.get(a, 1))
    kept = kept if arrow else [letter for letter in terms if terms.count(letter) == 1]
    outer = [n for axis, n in extents.items() if isinstance(axis, int) or axis in kept]
    check_constant(node[0].itemsize * math.prod(outer))
    if math.prod(extents.values()) > _MOST_PRODUCTS:
        raise LimitExceeded(f"folding it would take more products than the limit, {_MOST_PRODUCTS}")
    return np.einsum(equation, *node.operands)


def _fourier(x: Array, node: Any) -> Any:
    (axis,) = node.numbers(2, "axis") or [1 if node.opset < 20 else -2]
    axis = resolve_axis("axis", axis, x.shape)
    (length,) = node.numbers(1, "dft_length") or [None]
    check_constant(16 * (length or 0) * (x.size // x.shape[axis]))
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    if node.get("inverse") and node.get("onesided"):
        return np.fft.irfft(signal, length, axis)[..., None]
    y = (np.fft.ifft if node.get("inverse") else np.fft.fft)(signal, length, axis)
    if node.get("onesided"):
        y = y.take(np.arange(y.shape[axis] // 2 + 1), axis)
    return np.stack([y.real, y.imag], -1)


RULES: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(_EXACT, _exact),
    **dict.fromkeys(_ROUNDED, _in_float64(lambda x, node: _ROUNDED[node.operator](x))),
    "BitCast": lambda w, node: node[0].view(dtype_of(node.get("to"))).reshape(node[0].shape),
    "BitShift": _shift,
    "Cast": lambda w, node: _convert(node, node[0], dtype_of(node.get("to"))),
    "CastLike": lambda w, node: _convert(node, node[0], node[1].dtype),
    "Celu": _in_float64(_celu),
    "CumProd": _accumulate,
    "CumSum": _accumulate,
    "DFT": _in_float64(_fourier),
    "DequantizeLinear": _dequantize,
    "Einsum": _einsum,
    "GlobalLpPool": _in_float64(lambda x, node: _norm(x, node.get("p", 2), (*range(2, x.ndim),))),
    "IsInf": _is_infinite,
    "LRN": _in_float64(_local_response),
    "LpNormalization": _in_float64(_normalise),
    "Mean": lambda w, node: w.apply(
        "div", reduce(partial(w.apply, "add"), node.operands), len(node.inputs)
    ),
    "Mod": _mod,
    "QuantizeLinear": _quantize,
    "ReduceL1": reduce_by(lambda w, x, on: w.reduce("sum", w.apply("abs", x), on)),
    "ReduceLogSum": reduce_by(lambda w, x, on: w.apply("log", w.reduce("sum", x, on))),
    "ReduceLogSumExp": reduce_by(_log_sum_exp),
    "ReduceProd": reduce_by(lambda w, x, on: np.asarray(x.prod(tuple(on), x.dtype, keepdims=True))),
    "ReduceSumSquare": reduce_by(lambda w, x, on: w.reduce("sum", w.apply("mul", x, x), on)),
    "Selu": _in_float64(_selu),
}
