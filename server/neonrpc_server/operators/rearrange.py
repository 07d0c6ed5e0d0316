"""Layers that only move data."""

from collections.abc import Sequence

from neonrpc import InvalidArgument
from neonrpc._tensors import check_rank

from ..backend import native
from .plan import Layer, Shape, Stage
from .shapes import expect_numbers, height_axis, resolve_axis, wrong_shape


class Crop(Layer):
    keeps_uint8 = True

    def __init__(
        self, size: Sequence[int] = (), offset: Sequence[int] | None = None, layout: str = "nchw"
    ) -> None:
        expect_numbers("size", size, 2, least=1)
        if offset is not None:
            expect_numbers("offset", offset, 2, least=0)
        self._size, self._offset, self._layout = size, offset, layout

    def plan(self, threads: int, shape: Shape) -> Stage:
        axis = height_axis(self._layout, shape)
        spare = [shape[axis + i] - self._size[i] for i in (0, 1)]
        # Halves round to even, as in torchvision's centre crop.
        offset = self._offset or [max(round(room / 2), 0) for room in spare]
        if offset[0] > spare[0] or offset[1] > spare[1]:
            raise wrong_shape(
                "x", shape, f"room for a crop of {tuple(self._size)} at {tuple(offset)}"
            )
        window = (slice(None),) * axis + tuple(
            slice(offset[i], offset[i] + self._size[i]) for i in (0, 1)
        )
        output = (*shape[:axis], *self._size, *shape[axis + 2 :])
        return Stage(output, 0, lambda context, x: native.copy_view(context, x[window]), axis == 0)


class Transpose(Layer):
    keeps_uint8 = True

    def __init__(self, axes: Sequence[int] = ()) -> None:
        check_rank("axes", len(axes))
        self._axes = tuple(axes)

    def plan(self, threads: int, shape: Shape) -> Stage:
        axes = [resolve_axis("one of the axes", axis, shape) for axis in self._axes]
        if sorted(axes) != list(range(len(shape))):
            raise InvalidArgument(
                f"axes is {self._axes}; expected each axis of x, of shape {shape}, once"
            )
        output = tuple(shape[axis] for axis in axes)
        return Stage(
            output,
            0,
            lambda context, x: native.copy_view(context, x.transpose(axes)),
            axes[:1] != [0],
        )
