"""Checks of shapes and axes that several operators share."""

from collections.abc import Sequence

from neonrpc import InvalidArgument, LimitExceeded
from neonrpc._tensors import Array

from ..limits import MAX_AXIS
from .plan import Shape


def wrong_shape(name: str, shape: Shape, expected: object) -> InvalidArgument:
    return InvalidArgument(f"{name} has shape {shape}; expected {expected}")


def expect_shape(name: str, array: Array | None, shape: Shape) -> None:
    if array is not None and array.shape != shape:
        raise wrong_shape(name, array.shape, shape)


def as_bias(name: str, bias: Array | None, length: int) -> Array | None:
    """Paddle stores a bias as one row, so [1, length] is accepted too."""
    if bias is not None and bias.shape == (1, length):
        return bias.reshape(length)
    expect_shape(name, bias, (length,))
    return bias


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


def height_axis(layout: str, shape: Shape) -> int:
    """Where the height is in an image. The width follows it."""
    if len(shape) != len(layout):
        raise wrong_shape(
            "x",
            shape,
            f"{len(layout)} axes for layout {layout.upper()}; the layouts are NCHW, NHWC, CHW, "
            "HWC and HW",
        )
    return layout.index("h")
