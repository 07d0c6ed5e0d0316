"""What each operator of a graph means, in NumPy. What is float32 there is float64 here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._contract import operators
from .._contract.graph import Graph, Output
from .._contract.tensors import FLOAT32, Array, Shape, TensorType
from .._graph.exact import exactly
from .._graph.fourier import fourier
from . import reference, typed_reference
from .reference import ACTIVATIONS, FUNCTIONS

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
STEPS: dict[str, Any] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sign": np.sign}
_REDUCTIONS = {"sum": np.add, "product": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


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


def _reduce(rule: operators.Reduce, x: Array) -> Any:
    axes = tuple({axis % x.ndim for axis in rule.axes})
    if rule.kind == "mean":
        return x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)
    least, most = typed_reference.cast(np.array([-np.inf, np.inf]), x.dtype)
    start = {"sum": 0, "product": 1, "maximum": least, "minimum": most}[rule.kind]
    return _REDUCTIONS[rule.kind].reduce(x, axes, x.dtype, keepdims=True, initial=start)


def _centred(a: Array, b: Array, a_zero: Array, b_zero: Array) -> list[Array]:
    return [a.astype(np.int64) - a_zero, b.astype(np.int64) - b_zero]


def _one(rule: operators.Operator, inputs: Sequence[Array], shape: Shape) -> Any:
    x = inputs[0]
    match rule:
        case operators.Apply():
            return FUNCTIONS[rule.function][0](*inputs)
        case operators.Activation() if rule.kind in STEPS:
            return STEPS[rule.kind](x)
        case operators.Activation():
            return CURVES[rule.kind](x, rule.alpha, rule.beta)
        case operators.Convolve():
            return _convolve(rule, inputs, shape)
        case operators.MatMul():
            return x @ inputs[1]
        case operators.Pool():
            return _pool(rule, x, shape)
        case operators.Reduce():
            return _reduce(rule, x)
        case operators.Softmax():
            return reference.softmax(x, rule.axis)
        case operators.Fourier():
            return fourier(rule, x)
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
        case operators.Cast():
            return typed_reference.cast(x, np.dtype(rule.dtype))
        case operators.Exact():
            return exactly(rule.function, *inputs)
        case operators.Where():
            return np.where(x, inputs[1], inputs[2])
        case operators.CumSum():
            return x.cumsum(rule.axis, x.dtype)
        case operators.Lookup():
            return typed_reference.lookup(*inputs)
        case operators.Scatter():
            return typed_reference.scatter(rule.reduction, *inputs)
        case operators.Suppress():
            return typed_reference.suppress(rule.most, inputs)
        case operators.Quantize():
            return typed_reference.quantize(*inputs)
        case operators.Dequantize():
            return (x.astype(float) - inputs[2]) * inputs[1]
        case operators.IntegerMatMul():
            return np.matmul(*_centred(*inputs))
        case operators.IntegerConvolve():
            return _convolve(rule.rule, _centred(*inputs), shape)


def _all(rule: operators.Operator, inputs: Sequence[Array], shape: Shape) -> list[Any]:
    match rule:
        case operators.Recur():
            return _recur(rule, inputs, shape)
        case operators.TopK():
            return typed_reference.top_k(rule, inputs[0])
        case operators.NonZero():
            return typed_reference.non_zero(inputs[0])
    return [_one(rule, inputs, shape)]


def _held(value: Any, type_: TensorType) -> Array:
    return np.asarray(value).astype(float if type_.dtype == FLOAT32 else type_.dtype, copy=False)


def _in_use(output: Output, values: Sequence[Array]) -> Array:
    y = values[output.value]
    return y if output.length is None else y.take(range(int(values[output.length])), output.axis)


def run_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """From the inputs and the states to the outputs and the next states."""
    types, results = graph.infer()
    with np.errstate(all="ignore"):
        values = [*map(_held, [*inputs, *graph.constants], types)]
        for node, made in zip(graph.nodes, results, strict=True):
            given = [values[value] for value in node.inputs]
            outputs = _all(node.operator, given, types[made[0]].shape)
            values += map(_held, outputs, types[made.start : made.stop])
    outputs = [_in_use(each, values) for each in graph.outputs]
    return outputs + [values[state.next] for state in graph.states]
