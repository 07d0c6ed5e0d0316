"""Operators that only move elements, to places that are known at load."""

import math
from dataclasses import dataclass

from ..errors import InvalidArgument, refuse
from ..tensors import (
    Array,
    Shape,
    broadcast,
    check_rank,
    resolve_axis,
    with_extent,
    wrong_shape,
)
from .rules import Movement, Shapes, counted


@dataclass(frozen=True, slots=True)
class Reshape(Movement):
    shape: Shape = ()

    def check(self) -> None:
        check_rank("shape", len(self.shape))
        if min(self.shape, default=0) < -1 or self.shape.count(-1) > 1:
            raise refuse("shape", self.shape, "extents, with 0 for the input's and at most one -1")

    def shapes(self, inputs: Shapes) -> Shapes:
        self.check()
        (x,) = counted(inputs, 1)
        if 0 not in self.shape[len(x) :]:
            shape = [extent or x[axis] for axis, extent in enumerate(self.shape)]
            if -1 in shape and 0 not in shape:
                shape[shape.index(-1)] = math.prod(x) // -math.prod(shape)
            if -1 not in shape and math.prod(shape) == math.prod(x):
                return [tuple(shape)]
        raise InvalidArgument(f"x has shape {x}, which cannot be reshaped to {self.shape}")


@dataclass(frozen=True, slots=True)
class Transpose(Movement):
    axes: tuple[int, ...] = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = counted(inputs, 1)
        axes = [resolve_axis("one of the axes", axis, x) for axis in self.axes]
        if sorted(axes) != list(range(len(x))):
            raise refuse("axes", self.axes, f"each axis of x, of shape {x}, once")
        return [tuple(x[axis] for axis in axes)]


@dataclass(frozen=True, slots=True)
class Slice(Movement):
    start: Shape = ()
    step: Shape = ()
    shape: Shape = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = counted(inputs, 1)
        if not len(x) == len(self.start) == len(self.step) == len(self.shape) or not all(
            start >= 0 and step > 0 and (count == 0 or start + (count - 1) * step < extent)
            for start, step, count, extent in zip(self.start, self.step, self.shape, x, strict=True)
        ):
            raise InvalidArgument(f"{self} is out of range for x of shape {x}")
        return [self.shape]


@dataclass(frozen=True, slots=True)
class Expand(Movement):
    shape: Shape = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        return [broadcast([counted(inputs, 1)[0], self.shape], ["x", "the target"])]


@dataclass(frozen=True, slots=True)
class Concat(Movement):
    axis: int = 0

    def shapes(self, inputs: Shapes) -> Shapes:
        if not inputs:
            raise InvalidArgument("it has no inputs")
        first = inputs[0]
        axis = resolve_axis("axis", self.axis, first)
        for shape in dict.fromkeys(inputs):
            if len(shape) != len(first) or with_extent(shape, axis, first[axis]) != first:
                raise InvalidArgument(f"shapes {first} and {shape} cannot be joined on axis {axis}")
        return [with_extent(first, axis, sum(shape[axis] for shape in inputs))]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Gather(Movement):
    axis: int = 0
    indices: Array

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = counted(inputs, 1)
        axis = resolve_axis("axis", self.axis, x)
        if self.indices.ndim != 1 or (self.indices.size and not x[axis]):
            raise wrong_shape("indices", self.indices.shape, f"one axis, of places in {x}")
        return [with_extent(x, axis, len(self.indices))]
