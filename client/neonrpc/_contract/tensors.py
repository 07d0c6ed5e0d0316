"""What a tensor is, and the rules of shape that several operators share."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArgument, LimitExceeded

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32, FLOAT16, BOOL = np.dtype(np.float32), np.dtype(np.float16), np.dtype(np.bool_)
INT8, UINT8 = BYTES = np.dtype(np.int8), np.dtype(np.uint8)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
INT16 = np.dtype(np.int16)  # only samples of sound have it
INTEGERS = (*BYTES, INT32, INT64)
DTYPES = (FLOAT32, FLOAT16, *INTEGERS, BOOL)
MAX_RANK = 16
MAX_AXIS = 2**31 - 1  # of an image


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape
    layout: str = ""  # of packed weights

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {self.layout}".rstrip()


def expect_dtype(inputs: Sequence[TensorType], dtype: DType) -> None:
    for each in inputs:
        if each.dtype != dtype or each.layout:
            raise InvalidArgument(f"it has an input of {each}; expected {dtype}")


class _Typed(Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> Shape: ...


def type_of(tensor: _Typed) -> TensorType:
    return TensorType(tensor.dtype, tensor.shape)


def expect_type(name: str, given: TensorType, expected: TensorType) -> None:
    expect_shape(name, given.shape, expected.shape)
    if given.dtype != expected.dtype:
        raise InvalidArgument(f"{name} is {given.dtype}; expected {expected.dtype}")


def check_mask(name: str, array: Array) -> None:
    """Kernels take a bool's byte to be 0 or 1."""
    if array.dtype == BOOL and (largest := array.view(UINT8).max(initial=0)) > 1:
        raise InvalidArgument(f"{name} is bool, which cannot hold {largest}")


def check_rank(name: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise LimitExceeded(f"{name} has {rank} axes; the limit on rank is {MAX_RANK}")


def check_shape(name: str, shape: Shape) -> None:
    """Below this, no size or stride overflows, even in a tensor that is empty."""
    check_rank(name, len(shape))
    if shape and min(shape) < 0:
        raise wrong_shape(name, shape, "no negative extent")
    if math.prod(filter(None, shape)) >= 2**46:
        raise LimitExceeded(f"{name} has shape {shape}, which is beyond any --max-tensor")


def wrong_shape(name: str, shape: Shape, expected: object) -> InvalidArgument:
    return InvalidArgument(f"{name} has shape {shape}; expected {expected}")


def expect_shape(name: str, shape: Shape, expected: Shape) -> None:
    if shape != expected:
        raise wrong_shape(name, shape, expected)


def resolve_axis(name: str, axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InvalidArgument(f"{name} is {axis}, which x of shape {shape} does not have")
    return axis % len(shape)


def expect_numbers(name: str, values: Sequence[int], count: int, least: int) -> None:
    if len(values) != count or min(values) < least:
        raise InvalidArgument(
            f"{name} is {tuple(values[:8])}; expected {count} numbers of at least {least}"
        )
    check_axes(name, values)


def check_axes(name: str, extents: Sequence[int]) -> None:
    if max(extents) > MAX_AXIS:
        raise LimitExceeded(
            f"{name} is {tuple(extents)}; the limit on an image's axis is {MAX_AXIS}"
        )


def broadcast(shapes: Sequence[Shape], names: Sequence[str] = "abc") -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    axes = [
        set(extents) - {1} or {1} for extents in zip_longest(*map(reversed, shapes), fillvalue=1)
    ]
    if any(len(extents) > 1 for extents in axes):
        listed = ", ".join(
            f"{name} has shape {shape}" for name, shape in zip(names, shapes, strict=False)
        )
        raise InvalidArgument(f"the operands do not broadcast together: {listed}")
    return tuple(extents.pop() for extents in reversed(axes))


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])
