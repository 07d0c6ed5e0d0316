"""Resize and Upsample. The server's kernel takes two neighbouring axes at a time."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._arguments import options
from ..._contract.errors import InvalidArgument, refuse
from ..._contract.operators import Activation, Resample, Resize
from ..._contract.tensors import FLOAT32, INT32, Array, resolve_axis, with_extent
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, check_constant
from ..node import Node
from .indexing import gathered

_CROPS, _SHIFTS = "tf_crop_and_resize", "tf_half_pixel_for_nn"


class _Axis(NamedTuple):
    extent: int
    size: int
    scale: float | None = None  # if it is not the ratio of the two
    crop: tuple[float, float] = (0.0, 1.0)

    @property
    def is_kept(self) -> bool:
        return self.size == self.extent and self.scale in (None, 1.0) and self.crop == (0, 1)


def _axes(node: Node) -> list[_Axis]:
    shape, is_old = node[0].shape, node.opset < 11
    places = [
        resolve_axis("one of the axes", a, shape) for a in node.get("axes", range(len(shape)))
    ]
    scales, sizes = node.numbers(1 if is_old else 2, "scales"), node.numbers(3, "sizes")
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(places):
        raise InvalidArgument(f"it needs either scales or sizes, for {len(places)} axes")
    if not all(0 < each < math.inf for each in scales or sizes):
        raise refuse("scales" if scales else "sizes", scales or sizes, "positive numbers")
    extents = [shape[place] for place in places]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if scales:
        sizes = [int(np.float32(e) * np.float32(s)) for e, s in zip(extents, scales, strict=True)]
    elif policy != "stretch":
        ratios = np.array(sizes, FLOAT32) / np.array(extents, FLOAT32)
        ratio = ratios.min() if policy == "not_larger" else ratios.max()
        scales, sizes = [float(ratio)] * len(places), [int(ratio * e + 0.5) for e in extents]
    crops = node.numbers(1, "roi") if node.get("coordinate_transformation_mode") == _CROPS else []
    axes = [_Axis(extent, extent) for extent in shape]
    for i, place in enumerate(places):
        crop = (crops[i], crops[len(places) + i]) if crops else (0.0, 1.0)
        axes[place] = _Axis(extents[i], sizes[i], scales[i] if scales else None, crop)
    return axes


def _rules(node: Node) -> Resize:
    mode = options.choice(
        "mode", node.get("mode", "nearest"), options.MODES, linear="bilinear", cubic="bicubic"
    )
    if node.opset < 11:
        return Resize(mode=mode, like="onnx", coordinates="asymmetric", rounding="floor")
    return Resize(
        mode=mode,
        like="onnx",
        antialias=bool(node.get("antialias")),
        coordinates=node.choice(
            "coordinate_transformation_mode", *options.COORDINATES, _CROPS, _SHIFTS
        ),
        rounding=node.choice("nearest_mode", "round_prefer_floor", *options.ROUNDINGS),
        cubic_coefficient=node.get("cubic_coeff_a", -0.75),
        exclude_outside=bool(node.get("exclude_outside")),
    )


def _resize(w: GraphBuilder, node: Node) -> Operand:
    x, axes, rules = node[0], _axes(node), _rules(node)
    if x.dtype.kind not in "biu":
        return _resampled(w, node, x, axes)
    if x.dtype.itemsize == 1:
        y = _resampled(w, node, w.cast(x, FLOAT32), axes)
        return w.cast(y if rules.mode == "nearest" else w.emit(Activation("round"), y), x.dtype)
    if rules.mode != "nearest" or rules.coordinates == _CROPS or max(x.shape) > 2**24:
        raise InvalidArgument(f"{x.dtype} is resized only to the nearest, and without a crop")
    for place, axis in enumerate(axes):  # float32 holds the places, if not the values
        if not axis.is_kept:
            places = _resampled(w, node, positions(axis.extent).astype(FLOAT32), [axis])
            x = gathered(w, x, place, w.cast(places, INT32) if axis.size else positions(0))
    return x


def _resampled(w: GraphBuilder, node: Node, x: Operand, axes: list[_Axis]) -> Operand:
    rules = _rules(node)
    shape = tuple(axis.size for axis in axes)
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    if len(axes) == 1:
        x, axes = w.reshape(x, (1, *x.shape)), [_Axis(1, 1), *axes]
    for place in reversed(range(len(axes))):
        axis = axes[place]
        if axis.is_kept:
            continue
        if rules.coordinates in (_CROPS, _SHIFTS):
            x = _by_table(w, x, place, axis, rules, node.get("extrapolation_value", 0.0))
            axes[place] = _Axis(axis.size, axis.size)
            continue
        first = max(place - 1, 0)
        pair, own = axes[first : first + 2], rules
        if node.opset < 11 and any(each.size < each.extent for each in pair):
            # These opsets round up when they shrink an axis, so each is taken by itself.
            extent = x.shape[2 * first + 1 - place]
            pair[first + 1 - place] = _Axis(extent, extent)
            own = replace(rules, rounding="ceil" if axis.size < axis.extent else "floor")
        scale = tuple(each.scale or each.size / each.extent for each in pair)
        size, by_scale = tuple(each.size for each in pair), any(each.scale for each in pair)
        own = replace(own, size=size, scale=scale if by_scale else None)
        x = w.emit(Resample(axis=first, resize=own), x)
        for i, each in enumerate(pair, first):
            axes[i] = axes[i] if each.is_kept else _Axis(each.size, each.size)
    return w.reshape(x, shape)


def _by_table(
    w: GraphBuilder, x: Operand, place: int, axis: _Axis, rules: Resize, fill: float
) -> Operand:
    """TensorFlow's two rules for coordinates, which the kernel lacks, as gathers."""
    steps, last = positions(axis.size).astype(FLOAT32), np.float32(axis.extent - 1)
    scale, (start, end) = (
        np.float32(axis.scale or axis.size / axis.extent),
        np.array(axis.crop, FLOAT32),
    )
    if rules.coordinates == _SHIFTS:
        sources = (steps + np.float32(0.5)) / scale
    elif axis.size > 1:
        sources = start * last + steps * (end - start) * last / np.float32(axis.size - 1)
    else:
        sources = steps + (start + end) * last / np.float32(2)
    if rules.mode == "nearest":
        whole = {"floor": np.floor(sources), "ceil": np.ceil(sources)}
        whole |= {
            "round_prefer_floor": np.ceil(sources - 0.5),
            "round_prefer_ceil": np.floor(sources + 0.5),
        }
        y = w.take(x, place, whole[str(rules.rounding)].clip(0, last).astype(int))
    else:
        taps, weights = _taps(
            sources, axis.extent, min(float(scale), 1) if rules.antialias else 1, rules
        )
        # A tap without weight reads a zero, so that a NaN beside it goes no further.
        zero = w.expand(w.zeros((), x.dtype), with_extent(x.shape, place, 1))
        y = w.take(w.concat([x, zero], place), place, np.where(weights, taps, axis.extent).ravel())
        y = w.reshape(y, (math.prod(x.shape[:place]), *taps.shape, math.prod(x.shape[place + 1 :])))
        y = w.reduce("sum", w.apply("mul", y, weights[..., None]), [2])
        y = w.reshape(y, with_extent(x.shape, place, axis.size))
    outside = (sources < 0) | (sources > last)
    if rules.coordinates != _CROPS or not outside.any():
        return y
    filled = w.expand(np.array(fill).astype(y.dtype), with_extent(y.shape, place, 1))
    places = np.where(outside, axis.size, positions(axis.size))
    return w.take(w.concat([y, filled], place), place, places)


def _taps(sources: Array, extent: int, narrowing: float, rules: Resize) -> tuple[Array, Array]:
    """The inputs that each output reads, and their weights."""
    a = rules.cubic_coefficient or 0.0
    reach = math.ceil((1 if rules.mode == "bilinear" else 2) / narrowing)
    check_constant(16 * reach * len(sources))
    centres = sources.clip(-1, extent).astype(float)[:, None]
    taps = np.floor(centres).astype(int) + np.arange(1 - reach, 1 + reach)
    t = np.abs(taps - centres) * narrowing
    if rules.mode == "bilinear":
        weights = np.maximum(1 - t, 0)
    else:
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, ((t - 5) * t + 8) * t * a - 4 * a
        weights = np.where(t <= 1, near, far * (t < 2))
    if rules.exclude_outside:
        weights[(taps < 0) | (taps >= extent)] = 0
    totals = weights.sum(1, keepdims=True)
    return taps.clip(0, extent - 1), (weights / np.where(totals, totals, 1)).astype(FLOAT32)


RULES = {"Resize": _resize, "Upsample": _resize}
