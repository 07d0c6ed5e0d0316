"""Normalisations."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.operators import Activation, Softmax
from ..._contract.tensors import Array, resolve_axis, with_extent
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node
from .reductions import norm


def _softmax(w: GraphBuilder, node: Node) -> Operand:
    x, shape, flattens = node[0], node[0].shape, node.opset < 13
    axis = resolve_axis("axis", node.get("axis", 1 if flattens else -1), shape)
    if flattens:
        x = w.reshape(x, (*shape[:axis], math.prod(shape[axis:])))
    if node.operator == "Softmax":
        return w.reshape(w.emit(Softmax(axis), x), shape)
    shifted = w.apply("sub", x, w.reduce("maximum", x, [axis]))
    # The largest term is 1. The rest are summed apart from it, or it would round them away.
    terms = w.apply("exp", shifted)
    ones = w.emit(Activation("thresholded_relu", 1 - 2**-24), terms)
    rest, count = (w.reduce("sum", each, [axis]) for each in (w.apply("sub", terms, ones), ones))
    rest = w.apply("add", rest, w.apply("sub", count, 1.0))
    log_total = w.emit(Activation("softplus"), w.apply("log", rest))
    return w.reshape(w.apply("sub", shifted, log_total), shape)


def _moments(w: GraphBuilder, x: Operand, axes: Sequence[int]) -> tuple[Operand, Operand, Operand]:
    """The mean, x less the mean, and the variance."""
    mean = w.reduce("mean", x, axes)
    centred = w.apply("sub", x, mean)
    return mean, centred, w.reduce("mean", w.apply("mul", centred, centred), axes)


def _deviation(w: GraphBuilder, node: Node, variance: Operand) -> Operand:
    return w.apply("sqrt", w.apply("add", variance, node.get("epsilon", 1e-5)))


def _is_moderate(scale: Array) -> Any:
    """So that dividing it by any deviation neither overflows nor underflows."""
    return (scale == 0) | ((abs(scale) > 2**-40) & (abs(scale) < 2**40))


def _is_near(deviations: Array) -> Any:
    return abs(deviations) <= 16


def _factors(
    w: GraphBuilder, centred: Operand, deviation: Operand, scale: Operand
) -> tuple[Operand, Operand]:
    """Two whose product is centred / deviation * scale. The scale is the cheaper to divide."""
    if w.holds(_is_moderate, scale):
        return centred, w.apply("div", scale, deviation)
    return w.apply("div", centred, deviation), scale


def _by_channel(w: GraphBuilder, node: Node) -> list[Operand]:
    x, *vectors = node.operands
    rank = len(x.shape)
    return [w.reshape(v, (*v.shape, *[1] * (rank - 1 - len(v.shape)))) for v in vectors]


def _batch_norm(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    x, (scale, bias, mean, variance), running = node[0], _by_channel(w, node), []
    if node.opset < 14 and any(node.outputs[1:]):
        raise InvalidArgument("it is in training mode; export the model in eval mode")
    if node.get("training_mode"):
        stored, momentum = (node[3], node[4]), node.get("momentum", 0.9)
        mean, _, variance = _moments(w, x, [0, *range(2, len(x.shape))])
        for old, new in zip(stored, (mean, variance), strict=True):
            share = w.apply("mul", w.reshape(new, old.shape), 1 - momentum)
            running.append(w.apply("add", w.apply("mul", old, momentum), share))
    deviation = _deviation(w, node, variance)
    # The mean joins the bias only if it is near 0: a far one would round x - mean away.
    if w.holds(_is_moderate, scale) and w.holds(_is_near, w.apply("div", mean, deviation)):
        factor = w.apply("div", scale, deviation)
        bias = w.apply("sub", bias, w.apply("mul", mean, factor))
    else:
        x, factor = _factors(w, w.apply("sub", x, mean), deviation, scale)
    return w.apply("add", w.apply("mul", x, factor), bias), *running


def _instance_norm(w: GraphBuilder, node: Node) -> Operand:
    scale, bias = _by_channel(w, node)
    _, centred, variance = _moments(w, node[0], range(2, len(node[0].shape)))
    return w.apply("fma", *_factors(w, centred, _deviation(w, node, variance), scale), bias)


def _group_norm(w: GraphBuilder, node: Node) -> Operand:
    x, groups = node[0], node.get("num_groups")
    shape = (x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    # Before opset 21, they have a value for each group and not for each channel.
    scale, bias = (
        w.reshape(v, (groups, math.prod(v.shape) // groups, 1)) for v in node.operands[1:]
    )
    _, centred, variance = _moments(w, w.reshape(x, shape), (2, 3))
    factors = _factors(w, centred, _deviation(w, node, variance), scale)
    return w.reshape(w.apply("fma", *factors, bias), x.shape)


def _rms_norm(w: GraphBuilder, node: Node) -> Operand:
    x, scale = node.operands
    axes = range(resolve_axis("axis", node.get("axis", -1), x.shape), len(x.shape))
    inverse = w.apply("div", 1.0, _deviation(w, node, w.reduce("mean", w.apply("mul", x, x), axes)))
    return w.apply("mul", w.apply("mul", x, inverse), scale)


def _layer_norm(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    x, scale, bias = node[0], node[1], node.optional(2)
    first = resolve_axis("axis", node.get("axis", -1), x.shape)
    mean, centred, variance = _moments(w, x, range(first, len(x.shape)))
    inverse = w.apply("div", 1.0, _deviation(w, node, variance))
    plain = w.apply("mul", centred, inverse)
    y = w.apply("mul", plain, scale) if bias is None else w.apply("fma", plain, scale, bias)
    return y, mean, inverse


def _unit_norm(w: GraphBuilder, node: Node) -> Operand:
    x = node[0]
    length = norm(w, x, [resolve_axis("axis", node.get("axis", -1), x.shape)], node.get("p", 2))
    return w.apply(
        "div", x, w.where(w.exact("equal", length, 0), np.array(np.inf, x.dtype), length)
    )


def _local_response(w: GraphBuilder, node: Node) -> Operand:
    x, size, channels = node[0], node.get("size"), node[0].shape[1]
    if size < 1:
        raise refuse("size", size, "a positive number")
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    ends = [w.expand(w.zeros((), x.dtype), with_extent(x.shape, 1, n)) for n in (before, after)]
    squares = w.concat([ends[0], w.apply("mul", x, x), ends[1]], 1)
    near = (w.slice(squares, 1, range(i, i + channels)) for i in range(before + after + 1))
    total = reduce(partial(w.apply, "add"), near)
    base = w.apply("fma", total, node.get("alpha", 1e-4) / size, node.get("bias", 1.0))
    return w.apply("mul", x, w.apply("pow", base, -node.get("beta", 0.75)))


RULES: dict[str, Callable[[GraphBuilder, Node], Operand | tuple[Operand, ...]]] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _local_response,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "LpNormalization": _unit_norm,
    "RMSNormalization": _rms_norm,
    "Softmax": _softmax,
}
