"""Resizing, and the rules by which each library does it."""

import math

import numpy as np

from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Resample, Resize
from neonrpc._contract.tensors import MAX_AXIS, Shape, expect_numbers, wrong_shape

from .. import operators
from ..graph import Builder, Value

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
    if resize.covers and resize.size is None:
        raise InvalidArgument("covers needs a size")
    if coordinates and resize.align_corners not in (None, coordinates == "align_corners"):
        raise InvalidArgument(
            f"align_corners is {resize.align_corners}, "
            f"which contradicts coordinates {coordinates!r}"
        )
    if cubic is not None and not abs(cubic) <= 16:
        raise InvalidArgument(f"cubic_coefficient is {cubic}; expected a number from -16 to 16")


def _rules(resize: Resize) -> tuple[str, str, str, str, bool, bool, float]:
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
    return (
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


def _given_size(resize: Resize, image: Shape) -> Shape | None:
    if not (resize.covers and resize.size) or 0 in image:
        return resize.size
    factor = max(wanted / side for wanted, side in zip(resize.size, image, strict=True))
    return tuple(_scaled(side, factor, "opencv") for side in image)


def _ignores_scale(resize: Resize, image: Shape, size: Shape, axis: int) -> bool:
    """Whether the library works from the sizes alone. Most take shortcuts for special sizes."""
    if resize.like in ("opencv", "onnx"):
        return tuple(size) == tuple(image)
    if resize.like == "torch":
        if resize.mode == "nearest":
            return size[axis] in (image[axis], 2 * image[axis])
        return size[axis] == image[axis] and (resize.mode == "bilinear" or bool(resize.antialias))
    return resize.like is not None


def add_resize(builder: Builder, x: Value, axis: int, resize: Resize) -> Value:
    image = x.shape[axis : axis + 2]
    if 0 in image:
        raise wrong_shape("x", x.shape, "a height and width of at least 1")
    scale = resize.scale or (0.0, 0.0)
    size = _given_size(resize, image) or tuple(
        _scaled(image[i], scale[i], resize.like) for i in (0, 1)
    )
    scale = tuple(0.0 if _ignores_scale(resize, image, size, i) else scale[i] for i in (0, 1))
    return builder.add(operators.Resize(axis, size, scale, _rules(resize)), x)


def add_resample(builder: Builder, x: Value, resample: Resample) -> Value:
    resize = resample.resize
    _check(resize)
    if resize.covers:
        raise InvalidArgument("covers is not for a graph's node, which has its exact size")
    for extent, factor, size in zip(
        x.shape[resample.axis :], resize.scale or (), resize.size or (), strict=False
    ):
        if not max(size / 2 - 2, 0.25) <= extent * factor <= size + 2 + size / 2:
            raise InvalidArgument(f"scale {factor} does not make an axis of {extent} into {size}")
    return add_resize(builder, x, resample.axis, resize)


def check_layer(resize: Resize) -> None:
    if (resize.size is None) == (resize.scale is None):
        raise InvalidArgument("give either size or scale, and not both")
    _check(resize)


def least_source(resize: Resize, size: Shape) -> Shape:
    """Only pixels that are placed by their centres stay in place when a picture is halved."""
    mode, coordinates, _, _, antialias, *_ = _rules(resize)
    wanted = _given_size(resize, size)
    if not wanted or resize.layout != "nhwc" or mode == "nearest":
        return size
    if coordinates in ("align_corners", "asymmetric"):
        return size
    return tuple(2 * extent if antialias else extent for extent in wanted)


def height_axis(layout: str, shape: Shape) -> int:
    """Where the height is in an image. The width follows it."""
    if len(shape) != len(layout):
        layouts = "the layouts are NCHW, NHWC, CHW, HWC and HW"
        raise wrong_shape("x", shape, f"{len(layout)} axes for layout {layout.upper()}; {layouts}")
    return layout.index("h")
