"""Convolutions and pools. Their kernels want a pixel's channels side by side, or else planes."""

import math
from typing import TYPE_CHECKING, Any

from neonrpc._contract.operators import Convolve, Pool, as_image
from neonrpc._contract.tensors import FLOAT32, Shape

from ....backend import native
from ...graph import ABSENT, Node, Value
from ...operators import Conv, Pack, Pooling, Separable, WinogradTransform, WinogradWeights
from ..pack import is_depthwise
from .builder import Layouts, kernel, new_view, plain
from .products import pack
from .views import View

if TYPE_CHECKING:
    from ...._native import _Convolution, _Sweep, _Windows

CHANNELS_LAST = (0, 2, 3, 1)
_PLANAR_WEIGHTS = 80_000  # floats; the kernel for planes reads them all for every few pixels
_FEW_PIXELS = 16  # whose channels are turned to the front faster by a copy


def image_of(layouts: Layouts, value: Value) -> View:
    return layouts.reshape(layouts[value], as_image(value.shape))


def channels_last(layouts: Layouts, x: View) -> View:
    if x.runs_along(1):
        return x
    if x not in layouts.turned:
        layouts.turned[x] = layouts.dense(x, CHANNELS_LAST)
    return layouts.turned[x]


def residual_of(layouts: Layouts, value: Value) -> View | None:
    return layouts.dense(image_of(layouts, value), CHANNELS_LAST) if value else None


def windows_of(x: View, taps: Shape, rule: Convolve | Pool, shape: Shape) -> "_Windows":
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
    windows = windows_of(x, weight[2:], conv.rule, shape)
    return windows, shape[1], conv.rule.groups, plain(conv.activation), planar, conv.dtype


def flops_of(weight: Shape, shape: Shape) -> int:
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


def spread(layouts: Layouts, x: View, outputs: int) -> View:
    """Repeats each channel for the several outputs that it feeds."""
    batch, channels, *image = x.shape
    if outputs == channels:
        return x
    copies = layouts.reshape(x, (batch, channels, 1, *image))
    copies = copies.expanded((batch, channels, outputs // channels, *image))
    return layouts.reshape(layouts.dense(copies, (0, 3, 4, 1, 2)), (batch, outputs, *image))


def _conv(layouts: Layouts, conv: Conv, node: Node) -> View:
    (image, weight, bias, residual, transformed), (y,) = node.inputs, node.outputs
    x, weights, shape, rule = (
        image_of(layouts, image),
        layouts[weight],
        as_image(y.shape),
        conv.rule,
    )
    layout, flops = weight.type.layout, flops_of(weight.shape, shape)
    if not layout:  # the weights are not constant
        layout = "depthwise" if is_depthwise(rule, weight.shape) else "filter"
        weights = pack(layouts, Pack(layout, FLOAT32, rule.groups), weights)
    may_be_planar = not (residual or conv.tile) and conv.dtype == FLOAT32
    planar = may_be_planar and y in layouts.planar and shape[2] * shape[3] > _FEW_PIXELS
    extras = [layouts.optional(bias), residual_of(layouts, residual)]
    is_usual = weight.dtype == FLOAT32 and (layout == "depthwise") == is_depthwise(
        rule, weight.shape
    )

    if conv.tile:
        x, extras = channels_last(layouts, x), [*extras, layouts[transformed]]
        described = _describe(x, conv, weight.shape, shape)
        (above, before), threads = conv.overhang, layouts.target.threads
        step = kernel(native.winograd_conv_step, described, conv.tile, above, before, threads)
    elif is_usual and not residual and _reads_planes(x, rule, weight.shape, shape, planar):
        x = x if x.runs_along(3) else layouts.dense(x)
        flat = x.reshaped((*x.shape[:2], 1, x.shape[2] * x.shape[3]))
        if flat and rule.is_pointwise(weight.shape):
            x, shape = flat, (*shape[:2], *flat.shape[2:])
        make = native.planar_conv_step if layout == "filter" else native.planar_depthwise_conv_step
        step = kernel(make, _describe(x, conv, weight.shape, shape, planar))
    elif layout == "depthwise":
        x = channels_last(layouts, spread(layouts, x, shape[1]))
        step = kernel(native.depthwise_conv_step, _describe(x, conv, weight.shape, shape, planar))
    else:
        x = channels_last(layouts, x)
        described = _describe(x, conv, weight.shape, shape, planar)
        step = kernel(native.direct_conv_step, described, weight.dtype)
    order = None if planar else CHANNELS_LAST
    out = layouts.compute(shape, step, x, weights, *extras, order=order, dtype=y.dtype, flops=flops)
    return layouts.reshape(out, y.shape)


def _separable(layouts: Layouts, separable: Separable, node: Node) -> View:
    (image, first, first_bias, second, bias, residual), (y,) = node.inputs, node.outputs
    x, shape = channels_last(layouts, image_of(layouts, image)), as_image(y.shape)
    middle = new_view((*x.shape[:2], *shape[2:]), y.dtype, order=CHANNELS_LAST)  # only described
    step = kernel(
        native.separable_conv_step,
        _describe(x, separable.depthwise, first.shape, middle.shape),
        _describe(middle, separable.pointwise, second.shape, shape),
        second.dtype,
    )
    weights = layouts[first], layouts.optional(first_bias), layouts[second], layouts.optional(bias)
    flops = flops_of(first.shape, middle.shape) + flops_of(second.shape, shape)
    out = layouts.compute(
        shape,
        step,
        x,
        *weights,
        residual_of(layouts, residual),
        order=CHANNELS_LAST,
        dtype=y.dtype,
        flops=flops,
    )
    return layouts.reshape(out, y.shape)


def _pool(layouts: Layouts, operator: Pooling, node: Node) -> View:
    x, shape, pool = (
        channels_last(layouts, layouts[node.inputs[0]]),
        node.outputs[0].shape,
        operator.rule,
    )
    top, left, bottom, right = pool.padding if pool.counts_padding else (0, 0, 0, 0)
    windows = windows_of(x, pool.kernel, pool, shape)
    step = kernel(native.pool_step, (windows, pool.averages, (top, bottom), (left, right), x.dtype))
    codings = map(layouts.optional, node.inputs[1:] or [ABSENT] * 4)
    return layouts.compute(shape, step, x, *codings, order=CHANNELS_LAST, dtype=x.dtype)


def _winograd_transform(layouts: Layouts, operator: WinogradTransform, node: Node) -> View:
    (weight,), tile = node.inputs, operator.tile
    (outputs, inputs), dtype = weight.shape[:2], weight.dtype
    size = (tile + 2) ** 2 * native.packed_bytes(inputs, outputs, dtype) // dtype.itemsize
    transform = kernel(native.winograd_pack_step, (tile, operator.stride, dtype), inputs, outputs)
    return layouts.compute((size,), transform, layouts[weight], dtype=dtype)


def _winograd_weights(layouts: Layouts, operator: WinogradWeights, node: Node) -> View:
    (weight,), (y,) = node.inputs, node.outputs
    transform = kernel(native.winograd_weights_step, operator.sizes(weight.shape))
    return layouts.compute(y.shape, transform, layouts.optional(weight))


RULES: dict[type, Any] = {
    Conv: _conv,
    Separable: _separable,
    Pooling: _pool,
    WinogradTransform: _winograd_transform,
    WinogradWeights: _winograd_weights,
}
