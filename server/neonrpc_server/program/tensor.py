"""Tensors at compile time. Each is a view of a buffer, so most movement costs nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from neonrpc._contract.tensors import Array, DType, Shape, with_extent

from .stock import Stock


@dataclass(slots=True, eq=False)
class Buffer:
    size: int  # in elements
    dtype: DType
    constant: bool  # known when the model is loaded
    movable: bool = False  # it is made by a step, and nothing has said where it must lie
    source: Array | None = None  # the client's array, for a constant that no step makes
    home: "tuple[Buffer | Stock, int] | None" = None  # what it lies within, at an offset in bytes

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from the outermost in memory."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


class Tensor(NamedTuple):
    """Make one with `view`. An axis of one element has stride 0, so equal layouts are equal."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def constant(self) -> bool:
        return self.buffer.constant

    @property
    def repeats(self) -> bool:
        return any(
            extent > 1 and not stride
            for extent, stride in zip(self.shape, self.strides, strict=True)
        )

    def order(self) -> list[int]:
        """The axes from the outermost in memory. Those that could go anywhere go first, or stay."""
        axes = range(len(self.shape))
        moving = [axis for axis in axes if self.strides[axis]]
        arranged = sorted(moving, key=lambda axis: -self.strides[axis])
        return (
            list(axes)
            if arranged == moving
            else [a for a in axes if not self.strides[a]] + arranged
        )

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self == view(self.buffer, self.shape, dense_strides(self.shape, order), self.offset)

    def runs_along(self, axis: int) -> bool:
        """Whether neighbours on this axis are neighbours in memory."""
        return self.shape[axis] == 1 or self.strides[axis] == 1 or self.size == 0

    def transposed(self, axes: Sequence[int]) -> "Tensor":
        shape, strides = (
            tuple([each[axis] for axis in axes]) for each in (self.shape, self.strides)
        )
        return Tensor(self.buffer, shape, strides, self.offset)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "Tensor":
        stride = self.strides[axis]
        shape, strides = (
            with_extent(self.shape, axis, count),
            with_extent(self.strides, axis, stride * step),
        )
        return view(self.buffer, shape, strides, self.offset + start * stride)

    def at(self, index: int) -> "Tensor":
        """One entry of the first axis."""
        return view(
            self.buffer, self.shape[1:], self.strides[1:], self.offset + index * self.strides[0]
        )

    def expanded(self, shape: Shape) -> "Tensor":
        return view(
            self.buffer, shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset
        )

    def reshaped(self, shape: Shape) -> "Tensor | None":
        """None if no strides give it."""
        if self.size == 0:
            return view(self.buffer, shape, shape, 0)
        runs: list[tuple[int, int]] = []  # of evenly spaced elements: their count and stride
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if extent > 1 and runs and runs[-1][1] == extent * stride:
                runs[-1] = runs[-1][0] * extent, stride
            elif extent > 1:
                runs.append((extent, stride))
        strides, left, stride = [], 1, 0
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return view(self.buffer, shape, strides[::-1], self.offset)


def view(buffer: Buffer, shape: Shape, strides: Sequence[int], offset: int) -> Tensor:
    if 0 in shape:
        return Tensor(buffer, shape, (0,) * len(shape), 0)
    plain = [stride if extent > 1 else 0 for extent, stride in zip(shape, strides, strict=True)]
    return Tensor(buffer, shape, tuple(plain), offset)
