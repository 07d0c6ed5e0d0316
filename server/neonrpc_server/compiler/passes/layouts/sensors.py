"""Pictures, and frames of sound and their spectra."""

import math
from typing import Any

from neonrpc._contract.operators import Fourier
from neonrpc._contract.tensors import check_axes

from ....backend import native
from ...graph import Node
from ...operators import Resize
from ...sensor_operators import Filterbank, OverlapAdd, Picture, Windows
from .builder import Layouts, kernel
from .views import View, view

_ANY_RULES = ("bilinear", "half_pixel", "floor", "", False, False, 0.0)
# The shares of red and of blue in luma, and whether the levels leave room above and below.
_STANDARDS = {
    "bt601": (0.299, 0.114, True),
    "bt709": (0.2126, 0.0722, True),
    "full": (0.299, 0.114, False),
}


def _colours(picture: Picture) -> tuple[int, float, float, float, float, float, bool]:
    red, blue, is_limited = _STANDARDS[picture.colours]
    black, luma, chroma = (16, 255 / 219, 255 / 224) if is_limited else (0, 1.0, 1.0)
    red_v, blue_u, green = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma, 1 - red - blue
    green_u, green_v = -blue_u * blue / green, -red_v * red / green
    return black, luma, red_v, green_u, green_v, blue_u, picture.blue_first


def _picture(layouts: Layouts, picture: Picture, node: Node) -> View:
    x, table = layouts.dense(layouts[node.inputs[0]]), layouts.optional(node.inputs[1])
    resize = picture.resize or Resize(1, picture.size, (0.0, 0.0), _ANY_RULES)
    down, across = zip(picture.size, resize.size, resize.scale, strict=True)
    channels, (rows, columns) = picture.channels(x.shape), picture.spans
    check_axes("the longest column and row", (max(down[:2]), max(across[:2]) * channels))
    step = kernel(
        native.picture_step,
        (
            picture.format,
            math.prod(x.shape[2:]),
            _colours(picture),
            (x.shape[0], channels, down, across, resize.rules),
            rows,
            columns,
            picture.fill,
            picture.channels_first,
            picture.dtype,
        ),
    )
    return layouts.compute(node.outputs[0].shape, step, x, table, dtype=picture.dtype)


def _windows(layouts: Layouts, windows: Windows, node: Node) -> View:
    x = layouts.dense(layouts[node.inputs[0]])
    return view(x.buffer, node.outputs[0].shape, (*x.strides[:-1], windows.hop, 1), x.offset)


def _rows(layouts: Layouts, node: Node, axes: int) -> View:
    """With the first input's last `axes` as each row."""
    x = layouts[node.inputs[0]]
    return layouts.rows(x, (math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:])))


def _fourier(layouts: Layouts, rule: Fourier, node: Node) -> View:
    x = _rows(layouts, node, 1 if rule.real and not rule.inverse else 2)
    fourier = rule.length, rule.real, rule.inverse, x.shape[0], x.strides[0]
    return layouts.compute(node.outputs[0].shape, kernel(native.fourier_step, fourier), x)


def _filterbank(layouts: Layouts, bank: Filterbank, node: Node) -> View:
    x = _rows(layouts, node, 1)
    step = kernel(
        native.filterbank_step,
        (bank.length, True, False, x.shape[0], x.strides[0]),
        (x.shape[1], bank.preemphasis, bank.first, bank.count),
    )
    return layouts.compute(node.outputs[0].shape, step, x, *map(layouts.optional, node.inputs[1:]))


def _overlap_add(layouts: Layouts, operator: OverlapAdd, node: Node) -> View:
    *batch, count, size = node.inputs[0].shape
    step = kernel(native.overlap_add_step, math.prod(batch), count, size, operator.hop)
    return layouts.compute(node.outputs[0].shape, step, *map(layouts.optional, node.inputs))


RULES: dict[type, Any] = {
    Picture: _picture,
    Windows: _windows,
    Fourier: _fourier,
    Filterbank: _filterbank,
    OverlapAdd: _overlap_add,
}
