"""Images as the sliding kernels read them: with the channels of a pixel side by side."""

from typing import Any

from neonrpc._contract.operators import Convolve, Pool
from neonrpc._contract.tensors import Shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor

CHANNELS_LAST = (0, 2, 3, 1)


def channels_last(builder: Builder, x: Tensor) -> Tensor:
    return x if x.runs_along(1) else builder.dense(x, CHANNELS_LAST)


def windows(x: Tensor, kernel: Shape, rule: Convolve | Pool, shape: Shape) -> Any:
    """The native description of a slide over x, whose output has `shape`."""
    batch, channels, height, width = x.shape
    image, channel, row, pixel = x.strides
    # An axis of one element gets the stride that lets it merge with its neighbours.
    channel = 1 if x.runs_along(1) else channel
    if width == 1:
        pixel = 1 if channel != 1 else row if height > 1 else image if batch > 1 else channels
    row = row if height > 1 else width * pixel
    image = image if batch > 1 else height * row
    down, across = (
        native.Sweep(
            x.shape[2 + i],
            shape[2 + i],
            kernel[i],
            rule.stride[i],
            rule.dilation[i],
            rule.padding[i],
        )
        for i in (0, 1)
    )
    return native.Windows(
        batch, channels, down, across, native.ImageStrides(image, channel, row, pixel)
    )
