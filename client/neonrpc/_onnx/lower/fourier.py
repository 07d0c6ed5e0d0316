"""Fourier transforms, as products with small matrices. A last axis has 1 or 2 parts of a number."""

import math

import numpy as np

from ..._contract.errors import InvalidArgument, LimitExceeded, refuse
from ..._contract.tensors import Array, DType, resolve_axis, with_extent, wrong_shape
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, check_constant
from ..node import Node
from .products import product

MAX_PRIME_FACTOR = 2048  # of a length; its matrix takes 64 MiB
_LONGEST_DIRECT = 64


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    roots = np.exp(sign * 2j * np.pi * turns)
    # Exact zeros keep the imaginary parts of a real signal's first and last bins at 0.
    parts = np.stack([roots.real, roots.imag], -1)
    return np.where(abs(parts) < 1e-15, 0, parts)


def _matrix(length: int, parts: int, sign: int, dtype: DType) -> Array:
    of_real = _roots(length, length, length, sign).astype(dtype)
    rows = [of_real, of_real[..., ::-1] * np.array([-1, 1], dtype)][:parts]
    return np.stack(rows, 1).reshape(length * parts, length * 2)


def _twiddles(rows: int, columns: int, sign: int, dtype: DType) -> tuple[Array, Array]:
    """The factors of a number's real part, and of its imaginary part."""
    roots = _roots(rows, columns, rows * columns, sign).astype(dtype)
    return roots, roots[..., ::-1] * np.array([-1, 1], dtype)


def _transform(w: GraphBuilder, x: Operand, sign: int) -> Operand:
    """Along the axis before the last, split by Cooley and Tukey's rule while it is long."""
    *batch, length, parts = x.shape
    rows, dtype = math.prod(batch), x.dtype
    p = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    if length <= _LONGEST_DIRECT or p == 1:
        if length > MAX_PRIME_FACTOR:
            raise LimitExceeded(
                f"its length has the prime factor {length}; the limit is {MAX_PRIME_FACTOR}"
            )
        key = length, parts, sign, dtype
        matrix = w.memo.get(("dft", key), lambda: _matrix(*key))
        y = product(w, w.reshape(x, (rows, length * parts)), matrix)
    else:
        q, swap = length // p, (0, 2, 1, 3)
        y = _transform(w, w.transpose(w.reshape(x, (rows, p, q, parts)), swap), sign)
        factors = w.memo.get(("twiddles", q, p, sign, dtype), lambda: _twiddles(q, p, sign, dtype))
        real, imaginary = (w.slice(y, 3, range(i, i + 1)) for i in (0, 1))
        y = w.apply("fma", real, factors[0], w.apply("mul", imaginary, factors[1]))
        y = w.transpose(_transform(w, w.transpose(y, swap), sign), swap)
    return w.reshape(y, (*batch, length, 2))


def _fitted(w: GraphBuilder, x: Operand, length: int) -> Operand:
    """Cut, or padded with zeros."""
    axis = len(x.shape) - 2
    if length <= x.shape[axis]:
        return w.slice(x, axis, range(length))
    zeros = w.expand(w.zeros((), x.dtype), with_extent(x.shape, axis, length - x.shape[axis]))
    return w.concat([x, zeros], axis)


def _check(x: Operand, length: int) -> None:
    if x.shape[-1] not in (1, 2):
        raise wrong_shape("its input", x.shape, "a last axis of 1 or 2")
    if length < 1:
        raise refuse("its length", length, "a positive number")
    check_constant(32 * length)


def _forward(w: GraphBuilder, x: Operand, is_onesided: bool) -> Operand:
    y = _transform(w, x, -1)
    return _fitted(w, y, x.shape[-2] // 2 + 1) if is_onesided else y


def _inverse_of_half(w: GraphBuilder, x: Operand, length: int) -> Operand:
    """The real signal. Each bin that has a mirror image counts twice."""
    bins = np.arange(length // 2 + 1)[:, None]
    weights = np.where((bins == 0) | (2 * bins == length), [1, 0], 2)[:, : x.shape[-1]] / length
    x = w.apply("mul", _fitted(w, x, len(bins)), weights.astype(x.dtype))
    return w.slice(_transform(w, _fitted(w, x, length), 1), len(x.shape) - 1, range(1))


def _dft(w: GraphBuilder, node: Node) -> Operand:
    x, (axis,) = node[0], node.numbers(2, "axis") or [1 if node.opset < 20 else -2]
    axis, last = resolve_axis("axis", axis, x.shape), len(x.shape) - 1
    if axis == last:
        raise InvalidArgument("its axis is the last, which holds the parts of each number")
    order = [*range(last + 1)]
    order[axis], order[last - 1] = last - 1, axis
    is_inverse, is_onesided = node.get("inverse"), bool(node.get("onesided"))
    usual = 2 * (x.shape[axis] - 1) if is_inverse and is_onesided else x.shape[axis]
    x, (length,) = w.transpose(x, order), node.numbers(1, "dft_length") or [usual]
    _check(x, length)
    if not is_inverse:
        y = _forward(w, _fitted(w, x, length), is_onesided)
    elif is_onesided:
        y = _inverse_of_half(w, x, length)
    else:
        y = w.apply("div", _transform(w, _fitted(w, x, length), 1), length)
    return w.transpose(y, order)


def _stft(w: GraphBuilder, node: Node) -> Operand:
    x, window, (step,) = node[0], node.optional(2), node.numbers(1, "frame_step")
    if len(x.shape) == 2:  # as PyTorch's older exporter writes a real signal
        x = w.reshape(x, (*x.shape, 1))
    batch, samples, parts = x.shape
    (length,) = node.numbers(3, "frame_length") or ([samples] if window is None else window.shape)
    _check(x, length)
    if step < 1 or length > samples:
        raise InvalidArgument(f"{samples} samples make no frames of {length}, {step} apart")
    count = (samples - length) // step + 1
    check_constant(8 * count * length)
    places = positions(count).astype(int)[:, None] * step + positions(length)
    frames = w.reshape(w.take(x, 1, places.ravel()), (batch, count, length, parts))
    if window is not None:
        frames = w.apply("mul", frames, w.reshape(window, (length, 1)))
    return _forward(w, frames, bool(node.get("onesided", 1)))


RULES = {"DFT": _dft, "STFT": _stft}
