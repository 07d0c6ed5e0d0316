"""Quantised operators, as the float32 ones that give their exact results."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from neonrpc._contract.operators import Activation, Concat, Convolve, Exact, Expand, as_image
from neonrpc._contract.tensors import FLOAT32, INT8, INT32, Shape, with_extent

from ..graph import ABSENT, Value
from ..operators import Conv, Formula, Product, Widen
from .builder import FrontEnd

_LARGEST_STORED = 4096  # bytes, which may be stored as floats
_EXACT_SUM = 2**24  # up to which float32 counts exactly
_ADD, _SUB, _MUL, _DIV, _ROUND = map(Activation, ("add", "sub", "mul", "div", "round"))


def _floats(builder: FrontEnd, x: Value) -> Value:
    if x.is_constant and x.dtype != INT32 and math.prod(x.shape) > _LARGEST_STORED:
        return builder.add(Widen(), x)
    return builder.cast(x, FLOAT32)


def _is_zero(x: Value) -> bool:
    return x.range is not None and x.range.smallest == x.range.largest == 0


def _exact_terms(*factors: tuple[Value, Value]) -> int:
    """How many products of these, each less its zero point, float32 can sum without rounding."""
    largest = [128 if x.dtype == INT8 and _is_zero(zero) else 255 for x, zero in factors]
    return 1 << ((_EXACT_SUM // math.prod(largest)).bit_length() - 1)


def quantize(builder: FrontEnd, x: Value, scale: Value, zero: Value) -> Value:
    if _is_zero(zero):
        return builder.cast(builder.add(Formula((None, None, _DIV, _ROUND)), x, scale), zero.dtype)
    levels = Formula((None, None, _DIV, _ROUND, None, _ADD))
    return builder.cast(builder.add(levels, x, scale, _floats(builder, zero)), zero.dtype)


def dequantize(builder: FrontEnd, x: Value, scale: Value, zero: Value) -> Value:
    if _is_zero(zero):
        return builder.add(Formula.named("mul"), _floats(builder, x), scale)
    real = Formula((None, None, _SUB, None, _MUL))
    return builder.add(real, _floats(builder, x), _floats(builder, zero), scale)


def _centred(builder: FrontEnd, x: Value, zero: Value) -> Value:
    if _is_zero(zero):
        return _floats(builder, x)
    return builder.add(Formula.named("sub"), _floats(builder, x), _floats(builder, zero))


def _pieces(count: int, most: int) -> Iterator[range]:
    return (range(start, min(start + most, count)) for start in range(0, count or 1, most))


def _total(builder: FrontEnd, sums: Iterator[Value]) -> Value:
    return reduce(partial(builder.add, Exact("add")), (builder.cast(x, INT32) for x in sums))


def integer_product(builder: FrontEnd, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
    terms = _exact_terms((a, a_zero), (b, b_zero))
    a, b = _centred(builder, a, a_zero), _centred(builder, b, b_zero)

    def sums(depth: range) -> Value:
        parts = builder.part(a, -1, depth), builder.part(b, -2, depth)
        return builder.add(Product(), *parts, ABSENT, ABSENT)

    return _total(builder, map(sums, _pieces(a.shape[-1], terms)))


def _padded(builder: FrontEnd, x: Value, padding: Shape) -> Value:
    for axis in (2, 3):
        before, after = (
            builder.add(Expand(with_extent(x.shape, axis, count)), builder.number(0))
            for count in padding[axis - 2 :: 2]
        )
        x = builder.add(Concat(axis), before, x, after)
    return x


def integer_convolution(
    builder: FrontEnd, rule: Convolve, x: Value, weight: Value, x_zero: Value, weight_zero: Value
) -> Value:
    (shape,) = rule.shapes([x.shape, weight.shape])
    terms = _exact_terms((x, x_zero), (weight, weight_zero))
    x = builder.reshape(_centred(builder, x, x_zero), as_image(x.shape))
    weight = _centred(builder, weight, weight_zero)
    _, channels, height, width = weight.shape
    if height * width > terms:  # each part of the kernel then reads its own part of x
        x, rule = _padded(builder, x, rule.padding), replace(rule, padding=(0,) * 4)
    across = min(width, terms)
    down = min(height, terms // across)

    def sums(piece: tuple[range, ...]) -> Value:
        own, *taps = piece
        batch, _, *size = x.shape
        grouped = builder.reshape(x, (batch, rule.groups, channels, *size))
        part = builder.reshape(
            builder.part(grouped, 2, own), (batch, rule.groups * len(own), *size)
        )
        kernel = builder.part(weight, 1, own)
        for i, places in enumerate(taps):
            left_out, step = weight.shape[2 + i] - places.stop, rule.dilation[i]
            part = builder.part(part, 2 + i, range(places.start * step, size[i] - left_out * step))
            kernel = builder.part(kernel, 2 + i, places)
        return builder.add(Conv(rule, tile=0), part, kernel, ABSENT, ABSENT, ABSENT)

    pieces = (  # one at a time, so that the meter can stop them
        (own, rows, columns)
        for own in _pieces(channels, terms // (down * across))
        for rows in _pieces(height, down)
        for columns in _pieces(width, across)
    )
    return builder.reshape(_total(builder, map(sums, pieces)), shape)
