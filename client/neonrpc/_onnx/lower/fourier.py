"""Fourier transforms. A last axis has 1 or 2 parts of a number."""

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.operators import Fourier
from ..._contract.tensors import resolve_axis, with_extent, wrong_shape
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, check_constant
from ..node import Node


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


def _complex(w: GraphBuilder, x: Operand) -> Operand:
    return x if x.shape[-1] == 2 else w.concat([x, w.expand(w.zeros((), x.dtype), x.shape)], -1)


def _forward(w: GraphBuilder, x: Operand, is_onesided: bool) -> Operand:
    length, parts = x.shape[-2:]
    if is_onesided and parts == 1:
        return w.emit(Fourier(length, real=True), w.reshape(x, x.shape[:-1]))
    y = w.emit(Fourier(length), _complex(w, x))
    return _fitted(w, y, length // 2 + 1) if is_onesided else y


def _inverse(w: GraphBuilder, x: Operand, length: int, is_onesided: bool) -> Operand:
    spectrum = _complex(w, _fitted(w, x, length // 2 + 1 if is_onesided else length))
    y = w.apply("div", w.emit(Fourier(length, is_onesided, inverse=True), spectrum), length)
    return w.reshape(y, (*y.shape, 1)) if is_onesided else y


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
    if is_inverse:
        y = _inverse(w, x, length, is_onesided)
    else:
        y = _forward(w, _fitted(w, x, length), is_onesided)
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
