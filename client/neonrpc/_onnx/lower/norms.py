"""Reductions, and the normalisations that are made of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Activation, Softmax
from ..._contract.tensors import Array, resolve_axis
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node


def reduce_by(formula: Callable[[GraphBuilder, Any, list[int]], Operand]) -> Callable[..., Operand]:
    """The rule for a Reduce operator, from a formula that keeps the axes."""

    def rule(w: GraphBuilder, node: Node) -> Operand:
        x = node[0]
        axes = sorted(
            {resolve_axis("one of the axes", a, x.shape) for a in node.numbers(1, "axes")}
        )
        if not axes and not node.get("noop_with_empty_axes"):
            axes = list(range(len(x.shape)))
        y = formula(w, x, axes)
        if node.get("keepdims", 1):
            return y
        return w.reshape(y, [extent for axis, extent in enumerate(x.shape) if axis not in axes])

    return rule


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


RULES: dict[str, Callable[[GraphBuilder, Node], Operand | tuple[Operand, ...]]] = {
    "BatchNormalization": _batch_norm,
    "GlobalAveragePool": lambda w, node: w.reduce("mean", node[0], range(2, len(node[0].shape))),
    "GlobalMaxPool": lambda w, node: w.reduce("maximum", node[0], range(2, len(node[0].shape))),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "RMSNormalization": _rms_norm,
    "ReduceL2": reduce_by(
        lambda w, x, on: w.apply("sqrt", w.reduce("sum", w.apply("mul", x, x), on))
    ),
    "ReduceMax": reduce_by(lambda w, x, on: w.reduce("maximum", x, on)),
    "ReduceMean": reduce_by(lambda w, x, on: w.reduce("mean", x, on)),
    "ReduceMin": reduce_by(lambda w, x, on: w.reduce("minimum", x, on)),
    "ReduceSum": reduce_by(lambda w, x, on: w.reduce("sum", x, on)),
    "Softmax": _softmax,
}
