"""Values with their layout. Each is a view of a buffer, so most movement costs nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from neonrpc._contract.tensors import DType, Shape

from ...constants import Constant


@dataclass(slots=True, eq=False)
class Buffer:
    size: int  # in elements
    dtype: DType
    is_constant: bool
    movable: bool = False  # it is made by a step, and nothing has said where it must lie
    home: "tuple[Buffer, int] | None" = None  # what it lies within, at an offset in bytes
    key: str = ""  # a constant's
    source: Constant | None = None  # for a constant that no step makes

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


# A network repeats a few shapes many times, so the arithmetic on them is remembered.
_remembered = lru_cache(maxsize=1024)


@_remembered
def dense_strides(shape: Shape, order: Shape | None = None) -> Shape:
    """`order` lists the axes from the outermost in memory."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], stride = stride, stride * shape[axis]
    return _plain(shape, strides)


def _plain(shape: Shape, strides: Sequence[int]) -> Shape:
    if 0 in shape:
        return (0,) * len(shape)
    return tuple(
        [stride if extent > 1 else 0 for extent, stride in zip(shape, strides, strict=True)]
    )


@_remembered
def _order_of(strides: Shape) -> Shape:
    axes = range(len(strides))
    moving = [axis for axis in axes if strides[axis]]
    arranged = sorted(moving, key=lambda axis: -strides[axis])
    return tuple(axes) if arranged == moving else (*[a for a in axes if not strides[a]], *arranged)


@_remembered
def _strides_as(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    if 0 in shape:
        return (0,) * len(new)
    runs: list[tuple[int, int]] = []  # of evenly spaced elements: their count and stride
    for extent, stride in zip(shape, strides, strict=True):
        if extent > 1 and runs and runs[-1][1] == extent * stride:
            runs[-1] = runs[-1][0] * extent, stride
        elif extent > 1:
            runs.append((extent, stride))
    found, left, stride = [], 1, 0
    for extent in reversed(new):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        found.append(stride)
        left, stride = left // extent, stride * extent
    return _plain(new, found[::-1])


class View(NamedTuple):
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
    def is_constant(self) -> bool:
        return self.buffer.is_constant

    @property
    def repeats(self) -> bool:
        return any(
            extent > 1 and not stride
            for extent, stride in zip(self.shape, self.strides, strict=True)
        )

    def locate(self) -> tuple[Buffer, int]:
        """What it lies within in the end, and how many bytes into that."""
        root = self.buffer
        offset = self.offset * root.dtype.itemsize
        while root.home:
            root, within = root.home
            offset += within
        return root, offset

    def order(self) -> Shape:
        """The axes from the outermost in memory. Those that could go anywhere go first, or stay."""
        return _order_of(self.strides)

    def is_dense(self, order: Shape | None = None) -> bool:
        return self.strides == dense_strides(self.shape, order)

    def runs_along(self, axis: int) -> bool:
        """Whether neighbours on this axis are neighbours in memory."""
        return self.shape[axis] == 1 or self.strides[axis] == 1 or self.size == 0

    def transposed(self, axes: Sequence[int]) -> "View":
        buffer, shape, strides, offset = self
        return View(
            buffer, tuple([shape[i] for i in axes]), tuple([strides[i] for i in axes]), offset
        )

    def expanded(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return view(
            self.buffer, shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides give it."""
        if shape == self.shape:
            return self
        strides = _strides_as(self.shape, self.strides, shape)
        return None if strides is None else View(self.buffer, shape, strides, self.offset)


def view(buffer: Buffer, shape: Shape, strides: Sequence[int], offset: int) -> View:
    return View(buffer, shape, _plain(shape, strides), 0 if 0 in shape else offset)
