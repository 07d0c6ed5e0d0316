"""Convolution, directly or by Winograd's algorithm."""

import math
from collections.abc import Sequence

from neonrpc import InvalidArgument
from neonrpc._tensors import Array

from ..backend import Context, native
from .plan import Layer, Shape, Stage, packed_bytes
from .shapes import as_bias, check_axes, expect_numbers, wrong_shape

_DIRECT = 0  # in place of a tile size


class Conv2d(Layer):
    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        stride: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0, 0, 0),
        activation: str = "identity",
        algorithm: str = "auto",
    ) -> None:
        if weight.ndim != 4 or weight.size == 0:
            raise wrong_shape("weight", weight.shape, "[out, in, height, width], none of them 0")
        expect_numbers("stride", stride, 2, least=1)
        expect_numbers("padding", padding, 4, least=0)
        shape: Shape = weight.shape
        self._outputs, self._inputs, *self._kernel = shape
        self._stride, self._padding = stride, padding
        self._source = (weight, as_bias("bias", bias, self._outputs), activation)
        self._tiles = self._candidates(algorithm)
        sizes = [
            (tile + 2) ** 2 * packed_bytes(self._inputs, self._outputs) if tile else weight.nbytes
            for tile in self._tiles
        ]
        self.resident_bytes = sum(sizes) + len(sizes) * packed_bytes(1, self._outputs)
        self.packing_bytes = max(sizes) if any(self._tiles) else 0

    def _candidates(self, algorithm: str) -> list[int]:
        """The forms in which to keep the weights. Each costs memory, so `auto` keeps few."""
        suits_winograd = self._kernel == [3, 3] and list(self._stride) == [1, 1]
        if algorithm.startswith("winograd"):
            if not suits_winograd:
                raise InvalidArgument(
                    f"algorithm {algorithm} needs a 3x3 kernel at stride 1; "
                    f"the kernel is {tuple(self._kernel)} and the stride {tuple(self._stride)}"
                )
            return [int(algorithm[-1])]
        if algorithm == "direct" or not suits_winograd:
            return [_DIRECT]
        # Wide layers come with small images, on which reading larger tiles' weights does not pay.
        pairs = self._inputs * self._outputs
        return (
            [_DIRECT, 4, 6] if pairs <= 96**2 else [_DIRECT, 4] if pairs <= 384**2 else [_DIRECT, 2]
        )

    def _cost(self, tile: int, height: int, width: int) -> float:
        """Roughly, in multiply-adds."""
        if tile == _DIRECT:
            return (height * width + 8) * 9 * self._inputs * (self._outputs + 16)
        tiles = math.ceil(height / tile) * math.ceil(width / tile)
        inputs, outputs = (16 * math.ceil(count / 16) for count in (self._inputs, self._outputs))
        products = (tiles + 4) * self._inputs * outputs
        return (tile + 2) ** 2 * (products + tiles * (8 + tile) * (inputs + outputs))

    def pack(self, context: Context) -> None:
        self._natives = {
            tile: native.WinogradConv(context, *self._source, tile)
            if tile
            else native.DirectConv(*self._source)
            for tile in self._tiles
        }
        del self._source

    def plan(self, threads: int, shape: Shape) -> Stage:
        if len(shape) != 4 or shape[1] != self._inputs:
            raise wrong_shape("x", shape, f"[batch, {self._inputs}, height, width]")
        batch, _, height, width = shape
        top, left, bottom, right = self._padding
        padded = (height + top + bottom, width + left + right)
        check_axes("the padded input", (batch, *padded))
        rows, columns = ((padded[i] - self._kernel[i]) // self._stride[i] + 1 for i in (0, 1))
        if min(rows, columns) < 1:
            raise wrong_shape(
                "x", shape, f"an image that, padded, is at least the kernel's {tuple(self._kernel)}"
            )

        geometry = native.ConvShape((batch, height, width, rows, columns, top, left, *self._stride))
        tile = min(self._tiles, key=lambda tile: self._cost(tile, rows, columns))
        if tile == _DIRECT:
            scratch = native.DirectConv.scratch_bytes(
                threads, geometry, self._inputs * math.prod(self._kernel)
            )
        else:
            scratch = native.WinogradConv.scratch_bytes(
                threads, geometry, max(self._inputs, self._outputs), tile
            )
        output = (batch, self._outputs, rows, columns)
        return Stage(
            output,
            int(scratch),
            lambda context, x: self._natives[tile].run(context, x, geometry),
            flops=2 * math.prod((*output, self._inputs, *self._kernel)),
        )
