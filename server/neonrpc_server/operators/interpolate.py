"""Resizing, and the rules by which each library does it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from neonrpc import InvalidArgument, LimitExceeded
from neonrpc._tensors import Array
from neonrpc._transport import Fields

from ..backend import native
from ..limits import MAX_AXIS
from .plan import Layer, Plan, Shape, Stage
from .shapes import check_axes, expect_numbers, height_axis, wrong_shape

# The coordinates and rounding of nearest, for the libraries that do not take floor(d * s).
_NEAREST = {
    "pillow": ("half_pixel", "round_prefer_ceil"),
    "tensorflow": ("half_pixel", "round_prefer_ceil"),
    "onnx": ("half_pixel", "round_prefer_floor"),
}


class Interpolate(Layer):
    keeps_uint8 = True
    resident_bytes = native.KEPT_TABLE_BYTES

    def __init__(
        self,
        size: Sequence[int] | None = None,
        scale: Sequence[float] | None = None,
        mode: str = "bilinear",
        layout: str = "nchw",
        like: str | None = None,
        align_corners: bool | None = None,
        antialias: bool | None = None,
        coordinates: str | None = None,
        rounding: str | None = None,
        cubic_coefficient: float | None = None,
        exclude_outside: bool | None = None,
    ) -> None:
        if (size is None) == (scale is None):
            raise InvalidArgument("give either size or scale, and not both")
        if size is not None:
            expect_numbers("size", size, 2, least=1)
        if scale is not None and not (
            len(scale) == 2 and all(0 < factor < math.inf for factor in scale)
        ):
            raise InvalidArgument(
                f"scale is {tuple(scale[:8])}; expected 2 positive, finite numbers"
            )
        if coordinates and align_corners not in (None, coordinates == "align_corners"):
            raise InvalidArgument(
                f"align_corners is {align_corners}, which contradicts coordinates {coordinates!r}"
            )
        if cubic_coefficient is not None and not abs(cubic_coefficient) <= 16:
            raise InvalidArgument(
                f"cubic_coefficient is {cubic_coefficient}; expected a number from -16 to 16"
            )
        self._size, self._scale, self._layout, self._like = size, scale, layout, like

        usual_coordinates, usual_rounding = _NEAREST.get(like or "", ("asymmetric", "floor"))
        if align_corners:
            coordinates = "align_corners"
        if coordinates is None:
            coordinates = usual_coordinates if mode == "nearest" else "half_pixel"
        if rounding is None:
            rounding = (
                "round_prefer_ceil"
                if coordinates == "align_corners" and like != "onnx"
                else usual_rounding
            )
        antialias = mode != "nearest" and (like == "pillow" if antialias is None else antialias)
        as_pillow = like in ("pillow", "tensorflow") or (antialias and like in (None, "torch"))
        if exclude_outside is None:
            exclude_outside = as_pillow
        if cubic_coefficient is None:
            cubic_coefficient = -0.5 if as_pillow else -0.75
        self._rules = (
            mode,
            coordinates,
            rounding,
            like or "",
            antialias,
            exclude_outside,
            cubic_coefficient,
        )

    def _scaled(self, extent: int, factor: float) -> int:
        exact = extent * factor
        if exact > MAX_AXIS:
            raise LimitExceeded(
                f"scale {factor} makes an axis of {exact:.3g}; the limit is {MAX_AXIS}"
            )
        if self._like == "onnx" and extent < 2**22:
            exact = float(np.float32(extent) * np.float32(factor))
        result = round(exact) if self._like == "opencv" else math.floor(exact)
        if result == 0:
            raise InvalidArgument(f"scale {factor} leaves nothing of an axis of {extent}")
        return result

    def plan(self, threads: int, shape: Shape) -> Stage:
        axis = height_axis(self._layout, shape)
        before, image, after = shape[:axis], shape[axis : axis + 2], shape[axis + 2 :]
        if 0 in image:
            raise wrong_shape("x", shape, "a height and width of at least 1")
        scale = self._scale or (0.0, 0.0)
        size = self._size or [self._scaled(image[i], scale[i]) for i in (0, 1)]
        if self._like in ("pillow", "tensorflow", "paddle"):
            scale = (0.0, 0.0)  # these work from the sizes alone
        channels = math.prod(after)
        check_axes(
            "the longest column and row",
            (max(image[0], size[0]), max(image[1], size[1]) * max(channels, 1)),
        )

        resize = native.Resize((math.prod(before), *image, channels), size, scale, *self._rules)
        output = (*before, *size, *after)
        return Stage(
            output,
            int(resize.scratch_bytes(threads)),
            lambda context, x: resize.run(context, x, output),
            axis == 0,
        )


@lru_cache(maxsize=8)
def _stage(threads: int, shape: Shape, **resize: Any) -> Stage:
    return Interpolate(**resize).plan(threads, shape)


def interpolate(threads: int, x: Array, resize: Fields) -> Plan:
    return _stage(threads, x.shape, **resize).on(x)
