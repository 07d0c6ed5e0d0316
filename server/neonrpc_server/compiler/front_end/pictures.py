"""The layers that take a camera's bytes, and fit its pictures to a network."""

import math
from collections.abc import Sequence

import numpy as np

from neonrpc._contract import operators, pictures
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.tensors import DTYPES, FLOAT32, INT32, UINT8, Shape, wrong_shape

from ..graph import ABSENT, Builder, Value
from ..operators import Formula, Take
from ..sensor_operators import Picture, Span
from .builder import FrontEnd
from .layers import Flow, Layer
from .placement import Placement
from .resize import add_resize

_MOST_CHANNELS = 4
# For each EXIF orientation, the axes that are reversed. From 5, the two are swapped before that.
_REVERSED = {1: (), 2: (2,), 3: (1, 2), 4: (1,), 5: (), 6: (2,), 7: (1, 2), 8: (1,)}


def _expect_bytes(x: Value) -> None:
    if x.dtype != UINT8:
        raise InvalidArgument(f"x is {x.dtype}; expected uint8")


class Decode(Layer):
    """The engine decodes a JPEG, and gives this the pixels as the file has them."""

    name, dtypes = "decode", DTYPES

    def __init__(self, builder: FrontEnd, layer: pictures.Decode) -> None:
        layer.check()
        self.rule = layer

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        _expect_bytes(x)
        rule, (orientation, reduction) = self.rule, flow.stored
        if rule.format == "jpeg":
            if len(x.shape) != 4:
                raise wrong_shape("the decoded picture", x.shape, "[1, height, width, 3]")
            if x.shape[3] == 4:
                x = _from_cmyk(builder, x, rule.order)
            y = _upright(builder, x, orientation)
        else:
            size, rows = self._read_frame(x.shape)
            picture = Picture(
                size, Picture.whole(size), rule.format, rule.colours, rule.order == "bgr"
            )
            y = builder.add(picture, builder.reshape(x, (1, *rows)), ABSENT)
        sent = tuple(extent * reduction for extent in y.shape[1:3])
        flow.placement, flow.height_axis = Placement(sent, (reduction, reduction)), 1
        return y

    def _read_frame(self, shape: Shape) -> tuple[Shape, Shape]:
        """The picture's size, and the frame's rows and their bytes."""
        rule = self.rule
        is_yuyv = rule.format == "yuyv"
        if not rule.size:
            if is_yuyv and (len(shape) != 3 or shape[2] != 2 or 0 in shape):
                raise wrong_shape("x", shape, "[height, width, 2], or give Decode the size")
            if not is_yuyv and (len(shape) != 2 or shape[0] % 3 or 0 in shape):
                raise wrong_shape("x", shape, "[height * 3/2, width], or give Decode the size")
        height, width = rule.size or (shape[0] if is_yuyv else shape[0] // 3 * 2, shape[1])
        rule.check_even((height, width))
        rows, least = (height, 2 * width) if is_yuyv else (height // 2 * 3, width)
        if shape == (rows * least,):
            return (height, width), (rows, least)
        stride = math.prod(shape[1:])
        is_in_rows = shape[:1] == (rows,) and shape[2:] in ((), (2,) if is_yuyv else ())
        if not is_in_rows or stride < least or (rule.format == "i420" and stride % 2):
            expected = f"{rows * least} bytes, or {rows} rows of {least} or more"
            raise wrong_shape("x", shape, f"{expected}, for {rule.format} of {(height, width)}")
        return (height, width), (rows, stride)


def _from_cmyk(builder: Builder, x: Value, order: str) -> Value:
    """JPEG files store the inks inverted, so red is C * K / 255, and so on."""
    channels = np.array([0, 1, 2] if order == "rgb" else [2, 1, 0], INT32)
    colours, black = (
        builder.add(Take(3), x, builder.constant(channels)),
        builder.part(x, 3, range(3, 4)),
    )
    scale, half = (builder.constant(np.array(number, FLOAT32)) for number in (1 / 255, 0.5))
    y = builder.add(
        Formula.named("mul"), *(builder.cast(each, FLOAT32) for each in (colours, black))
    )
    return builder.cast(builder.add(Formula.named("fma"), y, scale, half), UINT8)


def _upright(builder: Builder, x: Value, orientation: int) -> Value:
    # Reversing comes first, while the pixels still lie in order.
    is_swapped = orientation > 4
    for axis in _REVERSED[orientation]:
        stored = 3 - axis if is_swapped else axis
        backwards = np.arange(x.shape[stored] - 1, -1, -1, dtype=INT32)
        x = builder.add(Take(stored), x, builder.constant(backwards))
    return builder.add(operators.Transpose((0, 2, 1, 3)), x) if is_swapped else x


class Letterbox(Layer):
    name, dtypes = "letterbox", DTYPES

    def __init__(self, builder: FrontEnd, layer: pictures.Letterbox) -> None:
        layer.check()
        self._rule = layer

    def least_source(self, size: Shape) -> Sequence[int]:
        (height, width), (rows, columns) = size, self._rule.size
        if rows * width < columns * height:
            return rows, max(round(width * rows / height), 1)
        return max(round(height * columns / width), 1), columns

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        _expect_bytes(x)
        if len(x.shape) != 4 or 0 in x.shape[1:] or x.shape[3] > _MOST_CHANNELS:
            raise wrong_shape("x", x.shape, f"[batch, height, width, 1 to {_MOST_CHANNELS}]")
        rule, size = self._rule, x.shape[1:3]
        fitted = tuple(self.least_source(size))
        if fitted != size:
            x = add_resize(builder, x, 1, operators.Resize(fitted, like="opencv"))
        spans = tuple(
            Span(0, count, (total - count) // 2 if rule.centred else 0, total)
            for count, total in zip(fitted, rule.size, strict=True)
        )
        placement = flow.place(size, 1).scaled([size[i] / fitted[i] for i in (0, 1)])
        flow.placement = placement.shifted([-span.before for span in spans])
        return builder.add(Picture(fitted, spans, fill=rule.fill), x, ABSENT)
