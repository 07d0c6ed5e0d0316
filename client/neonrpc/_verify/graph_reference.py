"""What each operator of a graph means, in float64 NumPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._contract import operators
from .._contract.graph import Graph
from .._contract.tensors import Array, Shape
from . import reference
from .reference import ACTIVATIONS, FUNCTIONS, wide

_erfc = np.vectorize(math.erfc, otypes=[float])
# Each takes x, alpha and beta.
CURVES: dict[str, Callable[[Array, float, float], Any]] = {
    **{name: lambda x, a, b, plain=plain: plain(x) for name, plain in ACTIVATIONS.items()},
    "affine": lambda x, a, b: a * x + b,
    "clip": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "erf": lambda x, a, b: np.vectorize(math.erf, otypes=[float])(x),
    "gelu": lambda x, a, b: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x, a, b: (
        x * reference.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    ),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "scaled_tanh": lambda x, a, b: a * np.tanh(b * x),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "thresholded_relu": lambda x, a, b: np.where(x <= a, 0, x),
}
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "mean": np.mean, "maximum": np.max, "minimum": np.min}


def _patches(
    x: Array, rule: operators.Convolve | operators.Pool, kernel: Shape, shape: Shape, fill: float
) -> Array:
    """[batch, channels, down, across, kernel rows, kernel columns]"""
    rows, columns = (
        np.arange(shape[2 + i])[:, None] * rule.stride[i] + np.arange(kernel[i]) * rule.dilation[i]
        for i in (0, 1)
    )
    edges = [(0, 0), (0, 0), (rule.padding[0], rows.max()), (rule.padding[1], columns.max())]
    return np.pad(x, edges, constant_values=fill)[..., rows[:, None, :, None], columns[:, None]]


def _convolve(rule: operators.Convolve, inputs: Sequence[Array], shape: Shape) -> Any:
    x, weight, *bias = inputs
    if x.ndim == 3:
        return _convolve(rule, [x[:, :, None], weight, *bias], operators.as_image(shape))[:, :, 0]
    patches = np.split(_patches(x, rule, weight.shape[2:], shape, 0), rule.groups, 1)
    parts = map(
        np.tensordot, patches, np.split(weight, rule.groups), [((1, 4, 5), (1, 2, 3))] * rule.groups
    )
    return np.moveaxis(np.concatenate(list(parts), 3) + sum(bias), 3, 1)


def _pool(rule: operators.Pool, x: Array, shape: Shape) -> Any:
    if not rule.averages:
        return _patches(x, rule, rule.kernel, shape, -np.inf).max((4, 5))
    counted, plain = np.ones_like(x), rule
    if rule.counts_padding:
        counted = np.pad(counted, [(0, 0), (0, 0), rule.padding[::2], rule.padding[1::2]], "edge")
        plain = replace(rule, padding=(0, 0, 0, 0))
    count = _patches(counted, plain, rule.kernel, shape, 0).sum((4, 5))
    return _patches(x, rule, rule.kernel, shape, 0).sum((4, 5)) / count


def _recur(rule: operators.Recur, inputs: Sequence[Array], shape: Shape) -> list[Array]:
    """With the usual activations, and no other options."""
    x, w, r, *biases = inputs[:5]
    y, finals = np.zeros(shape), []
    cell: Any = reference.lstm_cell
    if rule.kind != "lstm":
        cell = partial(reference.gru_cell, reset_after=rule.kind == "gru_reset_after")
    for sequence in range(x.shape[1]):
        state = [part[sequence] for part in inputs[5:7]]
        for step in range(len(x))[:: -1 if rule.reverse else 1]:
            state = cell(x[step, sequence], state, w.T, r.T, *biases)
            y[step, sequence] = state[0]
        finals.append(state)
    return [y, *np.swapaxes(finals, 0, 1)]


def _one(rule: operators.Operator, inputs: Sequence[Array], shape: Shape) -> Any:
    x = inputs[0]
    match rule:
        case operators.Apply():
            return FUNCTIONS[rule.function][0](*inputs)
        case operators.Activation():
            return CURVES[rule.kind](x, rule.alpha, rule.beta)
        case operators.Convolve():
            return _convolve(rule, inputs, shape)
        case operators.MatMul():
            return x @ inputs[1]
        case operators.Pool():
            return _pool(rule, x, shape)
        case operators.Reduce():
            return _REDUCTIONS[rule.kind](x, rule.axes, keepdims=True)
        case operators.Softmax():
            return reference.softmax(x, rule.axis)
        case operators.Resample():
            size = shape[rule.axis], shape[rule.axis + 1]
            return reference.interpolate(x, size, "N" * rule.axis + "H", mode=rule.resize.mode)
        case operators.Reshape():
            return x.reshape(shape)
        case operators.Transpose():
            return x.transpose(rule.axes)
        case operators.Slice():
            return x[tuple(map(slice, rule.start, x.shape, rule.step))][tuple(map(slice, shape))]
        case operators.Expand():
            return np.broadcast_to(x, shape)
        case operators.Concat():
            return np.concatenate(inputs, rule.axis)
        case operators.Gather():
            return x.take(rule.indices, rule.axis)


def run_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """From the inputs and the states to the outputs and the next states."""
    types, results = graph.infer()
    shapes = [each.shape for each in types]
    with np.errstate(all="ignore"):
        values = wide(*inputs, *graph.constants)
        for node, made in zip(graph.nodes, results, strict=True):
            rule, given = node.operator, [values[value] for value in node.inputs]
            if isinstance(rule, operators.Recur):
                values += _recur(rule, given, shapes[made[0]])
            else:
                values += wide(_one(rule, given, shapes[made[0]]))
    return [values[each.value] for each in graph.outputs] + [values[s.next] for s in graph.states]
