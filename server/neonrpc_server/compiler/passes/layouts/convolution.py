"""Convolutions and pools. Their kernels want a pixel's channels side by side, or else planes."""

import math
from typing import TYPE_CHECKING, Any

from neonrpc._contract.operators import Convolve, Pool, as_image
from neonrpc._contract.tensors import FLOAT32, Shape

from ....backend import native
from ...graph import Node, Value
from ...operators import Conv, Pack, Separable, WinogradTransform, WinogradWeights
from ..pack import is_depthwise
from .builder import Layouts, kernel, new_view, plain
from .products import pack, pack_panels
from .views import View

if TYPE_CHECKING:
    from ...._native import _Convolution, _Sweep, _Windows

_CHANNELS_LAST = (0, 2, 3, 1)
_PLANAR_WEIGHTS = 80_000  # floats; the kernel for planes reads them all for every few pixels
_FEW_PIXELS = 16  # whose channels are turned to the front faster by a copy


def _image(layouts: Layouts, value: Value) -> View:
    return layouts.reshape(layouts[value], as_image(value.shape))


def _channels_last(layouts: Layouts, x: View) -> View:
    return x if x.runs_along(1) else layouts.dense(x, _CHANNELS_LAST)


def _residual(layouts: Layouts, value: Value) -> View | None:
    return layouts.dense(_image(layouts, value), _CHANNELS_LAST) if value else None


def _windows(x: View, taps: Shape, rule: Convolve | Pool, shape: Shape) -> "_Windows":
    """A slide over x, whose output has `shape`."""
    batch, channels, height, width = x.shape
    image, channel, row, pixel = x.strides
    # An axis of one element gets the stride that lets it merge with its neighbours.
    channel = 1 if x.runs_along(1) else channel
    if width == 1:
        pixel = 1 if channel != 1 else row if height > 1 else image if batch > 1 else channels
    row = row if height > 1 else width * pixel
    image = image if batch > 1 else height * row

    def sweep(i: int) -> "_Sweep":
        return (
            x.shape[2 + i],
            shape[2 + i],
            taps[i],
            rule.stride[i],
            rule.dilation[i],
            rule.padding[i],
        )

    return batch, channels, sweep(0), sweep(1), (image, channel, row, pixel)


def _describe(
    x: View, conv: Conv, weight: Shape, shape: Shape, planar: bool = False
) -> "_Convolution":
    windows = _windows(x, weight[2:], conv.rule, shape)
    return windows, shape[1], conv.rule.groups, plain(conv.activation), planar


def _flops(weight: Shape, shape: Shape) -> int:
    return 2 * math.prod(shape) * math.prod(weight[1:])


def _reads_planes(x: View, rule: Convolve, weight: Shape, shape: Shape, planar: bool) -> bool:
    """Whether to work from planes, where turning them would cost much beside the arithmetic."""
    channels, taps = x.shape[1], weight[2:]
    reach = max(count * dilation for count, dilation in zip(taps, rule.dilation, strict=True))
    if shape[3] < 12 or x.shape[3] == 1 or max(rule.stride) > 2 or reach > 16:
        return False
    stays_planar = planar and x.runs_along(3)
    if is_depthwise(rule, weight):
        is_square = taps in ((3, 3), (5, 5)) and len(set(rule.stride)) == 1
        return stays_planar and is_square and rule.dilation == (1, 1) and shape[1] == channels
    is_light = math.prod(weight) <= _PLANAR_WEIGHTS and channels <= 512
    return rule.groups == 1 and (channels <= 4 or (stays_planar and is_light))


def _spread(layouts: Layouts, x: View, outputs: int) -> View:
    """Repeats each channel for the several outputs that it feeds."""
    batch, channels, *image = x.shape
    spread = layouts.reshape(x, (batch, channels, 1, *image))
    spread = spread.expanded((batch, channels, outputs // channels, *image))
    return layouts.reshape(layouts.dense(spread, (0, 3, 4, 1, 2)), (batch, outputs, *image))


def _conv(layouts: Layouts, conv: Conv, node: Node) -> View:
    (image, weight, bias, residual, transformed), (y,) = node.inputs, node.outputs
    x, weights, shape, rule = _image(layouts, image), layouts[weight], as_image(y.shape), conv.rule
    layout, flops = weight.type.layout, _flops(weight.shape, shape)
    if not layout:  # the weights are not constant
        layout = "depthwise" if is_depthwise(rule, weight.shape) else "filter"
        weights = pack(layouts, Pack(layout, FLOAT32, rule.groups), weights)
    planar = y in layouts.planar and not residual and shape[2] * shape[3] > _FEW_PIXELS
    extras = [layouts.optional(bias), _residual(layouts, residual)]
    is_usual = weight.dtype == FLOAT32 and (layout == "depthwise") == is_depthwise(
        rule, weight.shape
    )

    if conv.tile:
        x = x if x.runs_along(3) else _channels_last(layouts, x)
        padded = extras[0] and pack_panels(layouts, layouts.reshape(extras[0], (1, shape[1])))
        extras = [padded, extras[1], layouts[transformed]]
        described = _describe(x, conv, weight.shape, shape, planar)
        step = kernel(native.winograd_conv_step, described, conv.tile, layouts.target.threads)
    elif is_usual and not residual and _reads_planes(x, rule, weight.shape, shape, planar):
        x = x if x.runs_along(3) else layouts.dense(x)
        flat = x.reshaped((*x.shape[:2], 1, x.shape[2] * x.shape[3]))
        if flat and rule.is_pointwise(weight.shape):
            x, shape = flat, (*shape[:2], *flat.shape[2:])
        make = native.planar_conv_step if layout == "filter" else native.planar_depthwise_conv_step
        step = kernel(make, _describe(x, conv, weight.shape, shape, planar))
    elif layout == "depthwise":
        x = _channels_last(layouts, x if x.shape[1] == shape[1] else _spread(layouts, x, shape[1]))
        step = kernel(native.depthwise_conv_step, _describe(x, conv, weight.shape, shape, planar))
    else:
        x = _channels_last(layouts, x)
        described = _describe(x, conv, weight.shape, shape, planar)
        step = kernel(native.direct_conv_step, described, weight.dtype)
    order = None if planar else _CHANNELS_LAST
    out = layouts.compute(shape, step, x, weights, *extras, order=order, flops=flops)
    return layouts.reshape(out, y.shape)


def _separable(layouts: Layouts, separable: Separable, node: Node) -> View:
    (image, first, first_bias, second, bias, residual), (y,) = node.inputs, node.outputs
    x, shape = _channels_last(layouts, _image(layouts, image)), as_image(y.shape)
    middle = new_view((*x.shape[:2], *shape[2:]), FLOAT32, order=_CHANNELS_LAST)  # only described
    step = kernel(
        native.separable_conv_step,
        _describe(x, separable.depthwise, first.shape, middle.shape),
        _describe(middle, separable.pointwise, second.shape, shape),
        second.dtype,
    )
    weights = layouts[first], layouts.optional(first_bias), layouts[second], layouts.optional(bias)
    flops = _flops(first.shape, middle.shape) + _flops(second.shape, shape)
    out = layouts.compute(
        shape, step, x, *weights, _residual(layouts, residual), order=_CHANNELS_LAST, flops=flops
    )
    return layouts.reshape(out, y.shape)


def _pool(layouts: Layouts, pool: Pool, node: Node) -> View:
    x, shape = _channels_last(layouts, layouts[node.inputs[0]]), node.outputs[0].shape
    top, left, bottom, right = pool.padding if pool.counts_padding else (0, 0, 0, 0)
    pooling = _windows(x, pool.kernel, pool, shape), pool.averages, (top, bottom), (left, right)
    return layouts.compute(shape, kernel(native.pool_step, pooling), x, order=_CHANNELS_LAST)


def _winograd_transform(layouts: Layouts, operator: WinogradTransform, node: Node) -> View:
    (weight,), tile = node.inputs, operator.tile
    outputs, inputs = weight.shape[:2]
    size = (tile + 2) ** 2 * native.packed_bytes(inputs, outputs, FLOAT32) // FLOAT32.itemsize
    transform = kernel(native.winograd_pack_step, tile, inputs, outputs)
    return layouts.compute((size,), transform, layouts[weight])


def _winograd_weights(layouts: Layouts, operator: WinogradWeights, node: Node) -> View:
    (weight,), (y,) = node.inputs, node.outputs
    transform = kernel(native.winograd_weights_step, operator.sizes(weight.shape))
    return layouts.compute(y.shape, transform, layouts.optional(weight))


RULES: dict[type, Any] = {
    Conv: _conv,
    Separable: _separable,
    Pool: _pool,
    WinogradTransform: _winograd_transform,
    WinogradWeights: _winograd_weights,
}
