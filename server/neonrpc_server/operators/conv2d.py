"""Convolution: depthwise, as patches times weights, or by Winograd's algorithm."""

import math
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from neonrpc._contract import layers
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import Convolve, Curve
from neonrpc._contract.tensors import FLOAT32, Shape, wrong_shape

from ..backend import native
from ..program.builder import Builder
from ..program.stock import Stock
from ..program.tensor import Buffer, Tensor, dense_strides, view
from .add_bias import as_bias
from .dense import PANEL, Epilogue, native_precision, pack, packed_floats
from .elementwise import activation
from .layer import Layer, Link
from .windows import CHANNELS_LAST, channels_last, windows

_PLANAR_WEIGHTS = 80_000  # floats; the kernel for planes reads them all for every few pixels
_FEW_PIXELS = 16  # in a result, up to which reading the weights is what takes the time
_DIRECT = 0  # in place of a tile size


class Filter(NamedTuple):
    """A convolution's weights as the depthwise or the direct kernel reads them."""

    rule: Convolve
    shape: Shape  # of the weight as it was given
    data: Tensor
    precision: str = "float32"
    transformed: Tensor | None = None

    @property
    def is_depthwise(self) -> bool:
        return is_depthwise(self.rule, self.shape)


def may_use_winograd(rule: Convolve, weight: Shape) -> bool:
    return weight[2:] == (3, 3) and rule.stride == rule.dilation == (1, 1) and rule.groups == 1


def is_depthwise(rule: Convolve, weight: Shape) -> bool:
    return rule.groups > 1 and weight[1] == 1


def make_filter(builder: Builder, rule: Convolve, weight: Tensor, result: Shape = ()) -> Filter:
    """It may take the builder's precision only if the result's shape is known."""
    outputs, inputs, height, width = weight.shape
    if is_depthwise(rule, weight.shape):
        return Filter(rule, weight.shape, builder.dense(weight.transposed((1, 2, 3, 0))))
    groups, columns = rule.groups, outputs // rule.groups
    patches = builder.rows(
        weight.transposed(CHANNELS_LAST), (groups, columns, height * width * inputs)
    )
    narrows = result and result[2] * result[3] <= _FEW_PIXELS
    packed = pack(builder, patches.transposed((0, 2, 1)), "weight" if narrows else None)
    return Filter(rule, weight.shape, packed.data, packed.precision)


def drop_idle_taps(
    rule: Convolve, weight: Tensor, x: Shape, shape: Shape
) -> tuple[Convolve, Tensor]:
    """On an input of a frame or two, a kernel's outer taps may never leave the padding."""
    padding = list(rule.padding)
    for i in (0, 1):
        taps, dilation, reach = (
            weight.shape[2 + i],
            rule.dilation[i],
            (shape[2 + i] - 1) * rule.stride[i],
        )
        first = max(-((reach - padding[i]) // dilation), 0)
        last = min((padding[i] + x[2 + i] - 1) // dilation, taps - 1)
        if first <= last and first * dilation <= padding[i]:
            weight = weight.sliced(2 + i, first, last + 1 - first)
            padding[i] -= first * dilation
    return replace(rule, padding=tuple(padding)), weight


def choose_tile(weights: Filter, shape: Shape) -> int:
    """By the shapes alone, so that every machine gives the same bits."""
    outputs, inputs = weights.shape[:2]
    height, width = shape[2:]

    def cost(tile: int) -> float:  # roughly, in multiply-adds
        wide_in, wide_out = (PANEL * math.ceil(count / PANEL) for count in (inputs, outputs))
        if tile == _DIRECT:
            return (height * width + 4) * 9 * inputs * (wide_out + 4)
        tiles = math.ceil(height / tile) * math.ceil(width / tile)
        products = (tiles + 4) * inputs * wide_out
        return (tile + 2) ** 2 * (products + tiles * (8 + tile) * (wide_in + wide_out))

    is_plain = weights.data.constant and weights.precision == "float32"
    if not may_use_winograd(weights.rule, weights.shape) or not is_plain:
        return _DIRECT
    # Wide layers come with small images, on which reading larger tiles' weights does not pay.
    pairs = inputs * outputs
    return min(
        [_DIRECT, *([4, 6] if pairs <= 96**2 else [4] if pairs <= 384**2 else [2])], key=cost
    )


def _winograd_shape(weights: Filter, tile: int) -> Shape:
    return (tile + 2) ** 2, packed_floats(weights.shape[1], weights.shape[0])


def transform(builder: Builder, weights: Filter, tile: int) -> Tensor:
    outputs, inputs = weights.shape[:2]
    shape = _winograd_shape(weights, tile)
    return builder.compute(
        shape, lambda: native.winograd_pack_step(tile, inputs, outputs), weights.data
    )


def _describe(x: Tensor, weights: Filter, shape: Shape, curve: Curve, planar: bool = False) -> Any:
    slide = windows(x, weights.shape[2:], weights.rule, shape)
    return native.Convolution(slide, shape[1], weights.rule.groups, activation(curve), planar)


def _count_flops(builder: Builder, x: Tensor, weights: Filter, shape: Shape) -> None:
    builder.flops += 2 * math.prod((*shape, *weights.shape[1:])) * (not x.constant)


def _dense_parts(builder: Builder, epilogue: Epilogue) -> tuple[Tensor | None, Tensor | None]:
    bias, residual, _ = epilogue
    return bias and builder.dense(bias), residual and builder.dense(residual, CHANNELS_LAST)


def _reads_planes(x: Tensor, weights: Filter, shape: Shape, planar: bool) -> bool:
    """Whether to work from planes, where turning them would cost much beside the arithmetic."""
    rule, channels, kernel = weights.rule, x.shape[1], weights.shape[2:]
    reach = max(taps * dilation for taps, dilation in zip(kernel, rule.dilation, strict=True))
    if shape[3] < 12 or max(rule.stride) > 2 or reach > 16 or weights.precision != "float32":
        return False
    stays_planar = planar and x.runs_along(3)
    if weights.is_depthwise:
        is_square = kernel in ((3, 3), (5, 5)) and len(set(rule.stride)) == 1
        return stays_planar and is_square and rule.dilation == (1, 1) and shape[1] == channels
    return rule.groups == 1 and (
        channels <= 4 or (stays_planar and weights.data.size <= _PLANAR_WEIGHTS and channels <= 512)
    )


def _emit_from_planes(
    builder: Builder, x: Tensor, weights: Filter, shape: Shape, epilogue: Epilogue, planar: bool
) -> Tensor:
    make = native.planar_depthwise_conv_step if weights.is_depthwise else native.planar_conv_step
    x, computed = x if x.runs_along(3) else builder.dense(x), shape
    if weights.rule.is_pointwise(weights.shape) and (
        flat := x.reshaped((*x.shape[:2], 1, shape[2] * shape[3]))
    ):
        x, computed = flat, (*shape[:2], *flat.shape[2:])
    _count_flops(builder, x, weights, shape)
    y = builder.compute(
        computed,
        lambda: make(_describe(x, weights, computed, epilogue.activation, planar)),
        x,
        weights.data,
        *_dense_parts(builder, epilogue),
        order=None if planar else CHANNELS_LAST,
    )
    return builder.reshape(y, shape)


def emit_conv(
    builder: Builder,
    x: Tensor,
    weights: Filter,
    shape: Shape,
    epilogue: Epilogue,
    planar: bool = False,
) -> Tensor:
    """The result has its channels last in memory, unless it is to be `planar`."""
    if not epilogue.residual and _reads_planes(x, weights, shape, planar):
        return _emit_from_planes(builder, x, weights, shape, epilogue, planar)
    make, options = native.direct_conv_step, [native_precision(weights.precision)]
    if weights.is_depthwise:
        make, options, (batch, channels, *image) = native.depthwise_conv_step, [], x.shape
        if shape[1] != channels:  # each channel feeds several outputs, so it is repeated
            spread = builder.reshape(x, (batch, channels, 1, *image))
            spread = spread.expanded((batch, channels, shape[1] // channels, *image))
            x = builder.reshape(builder.dense(spread, (0, 3, 4, 1, 2)), (batch, shape[1], *image))
    x = channels_last(builder, x)
    _count_flops(builder, x, weights, shape)
    return builder.compute(
        shape,
        lambda: make(_describe(x, weights, shape, epilogue.activation, planar), *options),
        x,
        weights.data,
        *_dense_parts(builder, epilogue),
        order=None if planar else CHANNELS_LAST,
    )


def emit_winograd(
    builder: Builder,
    x: Tensor,
    weights: Filter,
    tile: int,
    shape: Shape,
    epilogue: Epilogue,
    planar: bool = False,
) -> Tensor:
    """The filter's data has been transformed for this tile."""
    x = x if x.runs_along(3) else channels_last(builder, x)
    bias, residual = _dense_parts(builder, epilogue)
    padded_bias = bias and pack(builder, builder.reshape(bias, (1, shape[1]))).data
    _count_flops(builder, x, weights, shape)
    return builder.compute(
        shape,
        lambda: native.winograd_conv_step(
            _describe(x, weights, shape, epilogue.activation, planar), tile, builder.threads
        ),
        x,
        weights.data,
        padded_bias,
        residual,
        weights.transformed,
        order=None if planar else CHANNELS_LAST,
    )


def emit_separable(
    builder: Builder,
    x: Tensor,
    first: tuple[Filter, Epilogue],
    second: tuple[Filter, Epilogue],
    shape: Shape,
) -> Tensor:
    """A depthwise convolution and a pointwise one, with nothing between them in memory."""
    (depthwise, before), (pointwise, after) = first, second
    x, middle_shape = channels_last(builder, x), (shape[0], x.shape[1], *shape[2:])
    middle = builder.new(middle_shape, order=CHANNELS_LAST)  # only described
    _count_flops(builder, x, depthwise, middle_shape)
    _count_flops(builder, x, pointwise, shape)
    return builder.compute(
        shape,
        lambda: native.separable_conv_step(
            _describe(x, depthwise, middle_shape, before.activation),
            _describe(middle, pointwise, shape, after.activation),
            native_precision(pointwise.precision),
        ),
        x,
        depthwise.data,
        _dense_parts(builder, before)[0],
        pointwise.data,
        *_dense_parts(builder, after),
        order=CHANNELS_LAST,
    )


class Conv2d(Layer):
    name = "conv2d"

    def __init__(self, builder: Builder, description: layers.Conv2d) -> None:
        rule = Convolve(
            description.stride, description.dilation, description.padding, description.groups
        )
        rule.check_weight(description.weight.shape)
        bias = as_bias(builder, description.bias, len(description.weight))
        self._epilogue = Epilogue(bias, None, Curve(description.activation))
        self._filter = make_filter(builder, rule, builder.tensor(description.weight))
        self._tile = None if description.algorithm == "auto" else _DIRECT
        # A form for a tile is made when a shape calls for it, and goes with its last program.
        self._forms: WeakValueDictionary[int, Stock] = WeakValueDictionary()
        if description.algorithm.startswith("winograd"):
            if not may_use_winograd(rule, self._filter.shape):
                raise InvalidArgument(
                    f"algorithm {description.algorithm} needs a 3x3 kernel at stride 1, without "
                    f"groups or dilation; the kernel is {self._filter.shape[2:]} "
                    f"and the stride {rule.stride}"
                )
            self._tile = int(description.algorithm[-1])
            self._filter = self._filter._replace(
                transformed=transform(builder, self._filter, self._tile)
            )
        builder.keep(self._filter.data, self._filter.transformed, bias)

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        weights, planar = self._filter, not link.feeds_convolution
        if len(x.shape) == 3:
            raise wrong_shape(
                "x", x.shape, f"[batch, {weights.shape[1] * weights.rule.groups}, height, width]"
            )
        (shape,) = weights.rule.shapes([x.shape, weights.shape])
        tile = choose_tile(weights, shape) if self._tile is None else self._tile
        if tile == _DIRECT:
            return emit_conv(builder, x, weights, shape, self._epilogue, planar)
        if self._tile is None:
            weights = weights._replace(transformed=self._form(builder.threads, tile))
        return emit_winograd(builder, x, weights, tile, shape, self._epilogue, planar)

    def _form(self, threads: int, tile: int) -> Tensor:
        stock = self._forms.get(tile)
        if stock is None:
            builder = Builder(threads)
            builder.keep(transform(builder, self._filter, tile))
            stock = self._forms[tile] = builder.stock()
        shape = _winograd_shape(self._filter, tile)
        return view(
            Buffer(math.prod(shape), FLOAT32, True, home=(stock, 0)), shape, dense_strides(shape), 0
        )
