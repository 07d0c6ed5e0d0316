"""GridSample, as a lookup of whole pixels for each tap."""

import math
from functools import reduce
from itertools import product
from typing import NamedTuple

from ..._contract.errors import LimitExceeded
from ..._contract.operators import Activation, Lookup
from ..._contract.tensors import INT32, wrong_shape
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node

_CUBIC = -0.75
_MAX_EXTENT = 2**24  # beyond which float32 cannot name each pixel


class _Tap(NamedTuple):
    place: Operand
    weight: Operand | None


def _reflected(w: GraphBuilder, x: Operand, extent: int, aligns: bool) -> Operand:
    low, span = (0.0, extent - 1) if aligns else (-0.5, extent)
    if not span:
        return x
    phase = w.exact("fmod", w.apply("abs", w.apply("sub", x, low)), 2 * span)
    return w.apply("add", w.apply("minimum", phase, w.apply("sub", 2 * span, phase)), low)


def _cubic_weights(w: GraphBuilder, t: Operand) -> list[Operand]:
    def near(t: Operand) -> Operand:
        slope = w.apply("fma", t, _CUBIC + 2, -(_CUBIC + 3))
        return w.apply("fma", slope, w.apply("mul", t, t), 1.0)

    rest = w.apply("sub", 1.0, t)
    far = w.apply("mul", w.apply("mul", t, rest), _CUBIC)
    return [w.apply("mul", far, rest), near(t), near(rest), w.apply("mul", far, t)]


def _taps(w: GraphBuilder, node: Node, x: Operand, extent: int) -> list[_Tap]:
    """Along one axis. With padding of zeros, a place outside is `extent`."""
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    aligns, x = bool(node.get("align_corners")), w.apply("add", x, 1.0)
    if aligns:
        x = w.apply("mul", x, (extent - 1) / 2)
    else:
        x = w.apply("sub", w.apply("mul", x, extent / 2), 0.5)
    if padding == "reflection":
        x = _reflected(w, x, extent, aligns)
    x = w.emit(Activation("clip", -3.0, extent + 2.0), x)  # where every tap is outside already

    def tap(place: Operand, weight: Operand | None) -> _Tap:
        if padding == "reflection":
            place = _reflected(w, place, extent, aligns)
        inside = w.emit(Activation("clip", 0.0, extent - 1.0), place)
        if padding == "zeros":
            inside = w.where(w.exact("equal", inside, place), inside, extent)
        return _Tap(w.cast(inside, INT32), weight)

    if mode == "nearest":
        return [tap(w.emit(Activation("round"), x), None)]
    floor = w.emit(Activation("floor"), x)
    t = w.apply("sub", x, floor)
    weights = _cubic_weights(w, t) if mode.endswith("cubic") else [w.apply("sub", 1.0, t), t]
    first = 1 - len(weights) // 2
    return [tap(w.apply("add", floor, i), weight) for i, weight in enumerate(weights, first)]


def _grid_sample(w: GraphBuilder, node: Node) -> Operand:
    x, grid = node[0], w.cast(node[1], node[0].dtype) if node[0].dtype.kind == "f" else node[1]
    (batch, channels, *extents), size = x.shape, grid.shape[1:-1]
    if not 1 <= len(extents) <= 3 or grid.shape != (batch, *size[: len(extents)], len(extents)):
        raise wrong_shape("its grid", grid.shape, f"points in up to 3 axes of {x.shape}")
    if max(extents) >= _MAX_EXTENT:
        raise LimitExceeded(f"its input has shape {x.shape}; the limit on an axis is {_MAX_EXTENT}")
    pixels = w.transpose(x, (0, *range(2, len(x.shape)), 1))
    if node.get("padding_mode", "zeros") == "zeros":
        for axis in range(1, len(extents) + 1):
            edge = (*pixels.shape[:axis], 1, *pixels.shape[axis + 1 :])
            pixels = w.concat([pixels, w.expand(w.zeros((), x.dtype), edge)], axis)
    points = w.reshape(grid, (batch, math.prod(size), len(extents)))
    # A point lists its last axis first.
    columns = [w.slice(points, 2, range(i, i + 1)) for i in reversed(range(len(extents)))]
    terms = []
    for taps in product(*(_taps(w, node, *each) for each in zip(columns, extents, strict=True))):
        term = w.emit(Lookup(), pixels, w.concat([tap.place for tap in taps], 2))
        if weights := [tap.weight for tap in taps if tap.weight is not None]:
            term = w.apply("mul", term, reduce(lambda a, b: w.apply("mul", a, b), weights))
        terms.append(term)
    y = reduce(lambda a, b: w.apply("add", a, b), terms)
    return w.reshape(w.transpose(y, (0, 2, 1)), (batch, channels, *size))


RULES = {"GridSample": _grid_sample}
