"""Operations that only move data. Most are views, and free until a kernel needs a copy."""

import math

from neonrpc._contract import layers, operators
from neonrpc._contract.tensors import Shape, check_rank, expect_numbers, with_extent, wrong_shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor
from .layer import Layer, Link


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


def around(builder: Builder, x: Tensor, axis: int) -> tuple[Tensor, list[int], int, int]:
    """x made dense as it lies, the order of its axes, and its sizes outside and inside `axis`."""
    order = x.order()
    place = order.index(axis)
    outer, inner = (
        math.prod(x.shape[i] for i in axes) for axes in (order[:place], order[place + 1 :])
    )
    return builder.dense(x, order), order, outer, inner


def emit_slice(x: Tensor, rule: operators.Slice) -> Tensor:
    for axis, (start, count, step) in enumerate(
        zip(rule.start, rule.shape, rule.step, strict=True)
    ):
        x = x.sliced(axis, start, count, step)
    return x


def emit_gather(builder: Builder, x: Tensor, rule: operators.Gather) -> Tensor:
    axis, count = rule.axis % len(x.shape), len(rule.indices)
    x, order, outer, inner = around(builder, x, axis)
    return builder.compute(
        with_extent(x.shape, axis, count),
        lambda: native.take_step(outer, x.shape[axis], inner, count),
        x,
        builder.tensor(rule.indices),
        order=order,
    )


class Crop(Layer):
    name, keeps_uint8 = "crop", True

    def __init__(self, builder: Builder, description: layers.Crop) -> None:
        expect_numbers("size", description.size, 2, least=1)
        if description.offset is not None:
            expect_numbers("offset", description.offset, 2, least=0)
        self._crop = description

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        axis, size = height_axis(self._crop.layout, x.shape), self._crop.size
        spare = [x.shape[axis + i] - size[i] for i in (0, 1)]
        # Halves round to even, as in torchvision's centre crop.
        offset = self._crop.offset or tuple(max(round(room / 2), 0) for room in spare)
        if offset[0] > spare[0] or offset[1] > spare[1]:
            raise wrong_shape("x", x.shape, f"room for a crop of {size} at {offset}")
        link.mixes_time = axis == 0
        return x.sliced(axis, offset[0], size[0]).sliced(axis + 1, offset[1], size[1])


class Transpose(Layer):
    name, keeps_uint8 = "transpose", True

    def __init__(self, builder: Builder, description: operators.Transpose) -> None:
        check_rank("axes", len(description.axes))
        self._rule = description

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        self._rule.shapes([x.shape])
        link.mixes_time = self._rule.axes[:1] not in ((0,), (-len(x.shape),))
        return x.transposed(self._rule.axes)


class Reshape(Layer):
    name, keeps_uint8 = "reshape", True

    def __init__(self, builder: Builder, description: operators.Reshape) -> None:
        description.check()
        self._rule = description

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        (shape,) = self._rule.shapes([x.shape])
        link.mixes_time = shape[:1] != x.shape[:1]
        return builder.reshape(x, shape)
