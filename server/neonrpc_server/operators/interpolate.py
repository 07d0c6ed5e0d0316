"""Resizing, and the rules by which each library does it."""

import math
from typing import Any

import numpy as np

from neonrpc._contract import requests
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Resample, Resize
from neonrpc._contract.tensors import MAX_AXIS, Shape, check_axes, expect_numbers, wrong_shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor
from .layer import Layer, Link
from .rearrange import height_axis

# The coordinates and rounding of nearest, for the libraries that do not take floor(d * s).
_NEAREST = {
    "pillow": ("half_pixel", "round_prefer_ceil"),
    "tensorflow": ("half_pixel", "round_prefer_ceil"),
    "onnx": ("half_pixel", "round_prefer_floor"),
}


def _check(resize: Resize) -> None:
    scale, coordinates, cubic = resize.scale, resize.coordinates, resize.cubic_coefficient
    if resize.size is not None:
        expect_numbers("size", resize.size, 2, least=1)
    if scale is not None and not (
        len(scale) == 2 and all(0 < factor < math.inf for factor in scale)
    ):
        raise InvalidArgument(f"scale is {scale[:8]}; expected 2 positive, finite numbers")
    if coordinates and resize.align_corners not in (None, coordinates == "align_corners"):
        raise InvalidArgument(
            f"align_corners is {resize.align_corners}, "
            f"which contradicts coordinates {coordinates!r}"
        )
    if cubic is not None and not abs(cubic) <= 16:
        raise InvalidArgument(f"cubic_coefficient is {cubic}; expected a number from -16 to 16")


def _rules(resize: Resize) -> Any:
    """Each rule that is left out follows the library."""
    mode, like = resize.mode, resize.like or ""
    usual_coordinates, usual_rounding = _NEAREST.get(like, ("asymmetric", "floor"))
    coordinates = "align_corners" if resize.align_corners else resize.coordinates
    coordinates = coordinates or (usual_coordinates if mode == "nearest" else "half_pixel")
    if coordinates == "align_corners" and like != "onnx":
        usual_rounding = "round_prefer_ceil"
    antialias = mode != "nearest" and (
        like == "pillow" if resize.antialias is None else resize.antialias
    )
    as_pillow = like in ("pillow", "tensorflow") or (antialias and like in ("", "torch"))
    return native.ResizeRules(
        mode,
        coordinates,
        resize.rounding or usual_rounding,
        like,
        antialias,
        as_pillow if resize.exclude_outside is None else resize.exclude_outside,
        (-0.5 if as_pillow else -0.75)
        if resize.cubic_coefficient is None
        else resize.cubic_coefficient,
    )


def _scaled(extent: int, factor: float, like: str | None) -> int:
    exact = extent * factor
    if exact > MAX_AXIS:
        raise LimitExceeded(f"scale {factor} makes an axis of {exact:.3g}; the limit is {MAX_AXIS}")
    if like == "onnx" and extent < 2**22:
        exact = float(np.float32(extent) * np.float32(factor))
    result = round(exact) if like == "opencv" else math.floor(exact)
    if result == 0:
        raise InvalidArgument(f"scale {factor} leaves nothing of an axis of {extent}")
    return result


def _ignores_scale(resize: Resize, image: Shape, size: Shape, axis: int) -> bool:
    """Whether the library works from the sizes alone. Most take shortcuts for special sizes."""
    if resize.like in ("opencv", "onnx"):
        return tuple(size) == tuple(image)
    if resize.like == "torch":
        if resize.mode == "nearest":
            return size[axis] in (image[axis], 2 * image[axis])
        return size[axis] == image[axis] and (resize.mode == "bilinear" or bool(resize.antialias))
    return resize.like is not None


def _emit(builder: Builder, x: Tensor, axis: int, resize: Resize) -> Tensor:
    image = x.shape[axis : axis + 2]
    if 0 in image:
        raise wrong_shape("x", x.shape, "a height and width of at least 1")
    scale = resize.scale or (0.0, 0.0)
    size: Shape = resize.size or tuple(_scaled(image[i], scale[i], resize.like) for i in (0, 1))
    scale = tuple(0.0 if _ignores_scale(resize, image, size, i) else scale[i] for i in (0, 1))
    # The layout is kept if the two axes are neighbours in it.
    order = x.order()
    if order[order.index(axis) :][:2] != [axis, axis + 1]:
        order = sorted(order)
    x, place = builder.dense(x, order), order.index(axis)
    planes, channels = (
        math.prod(x.shape[i] for i in axes) for axes in (order[:place], order[place + 2 :])
    )
    check_axes(
        "the longest column and row",
        (max(image[0], size[0]), max(image[1], size[1]) * max(channels, 1)),
    )
    axes = [native.Axis(image[i], size[i], scale[i]) for i in (0, 1)]
    return builder.compute(
        (*x.shape[:axis], *size, *x.shape[axis + 2 :]),
        lambda: native.resize_step(
            native.Resize(planes, channels, *axes, _rules(resize)), x.dtype.itemsize
        ),
        x,
        order=order,
        dtype=x.dtype,
    )


def emit_resample(builder: Builder, x: Tensor, resample: Resample) -> Tensor:
    resize = resample.resize
    _check(resize)
    for extent, factor, size in zip(
        x.shape[resample.axis :], resize.scale or (), resize.size or (), strict=False
    ):
        if not max(size / 2 - 2, 0.25) <= extent * factor <= size + 2 + size / 2:
            raise InvalidArgument(f"scale {factor} does not make an axis of {extent} into {size}")
    return _emit(builder, x, resample.axis, resize)


class Interpolate(Layer):
    name, keeps_uint8 = "interpolate", True

    def __init__(self, builder: Builder, description: Resize) -> None:
        if (description.size is None) == (description.scale is None):
            raise InvalidArgument("give either size or scale, and not both")
        _check(description)
        self._resize = description

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        axis = height_axis(self._resize.layout, x.shape)
        link.mixes_time = axis == 0
        return _emit(builder, x, axis, self._resize)


def interpolate(builder: Builder, request: requests.Interpolate) -> list[Tensor]:
    return [
        Interpolate(builder, request.resize).emit(
            builder, builder.tensor(request.x), Link([], None)
        )
    ]
