"""Calls that bring their own weights."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from neonrpc._contract import requests
from neonrpc._contract.contents import with_tensors
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.functions import ARITY
from neonrpc._contract.operators import Activation, Softmax
from neonrpc._contract.requests import Kernel
from neonrpc._contract.tensors import Array, wrong_shape

from ..constants import ConstantCache
from ..graph import Graph, Value
from ..operators import AddBias, Formula, GruStep, LstmStep, WinogradWeights
from ..target import Target
from .builder import FrontEnd
from .expressions import Expression
from .layers import add_dense, dense_bias
from .recurrent import clip_limit
from .resize import add_resize, check_layer, height_axis


def elementwise(builder: FrontEnd, request: requests.Elementwise) -> Sequence[Value]:
    function, count, arity = request.function, len(request.operands), ARITY.get(request.function, 1)
    if count != arity:
        raise InvalidArgument(f"operands has {count} entries; {function} takes {arity}")
    functions = ("sin", "cos") if function == "sincos" else (function,)
    return [builder.add(Formula.named(each), *builder.inputs) for each in functions]


def evaluate(builder: FrontEnd, request: requests.Evaluate) -> Sequence[Value]:
    expression = Expression(builder, request.text, request.variables)
    expression.check_names()
    return [expression.build(builder, {})]


def add_bias(builder: FrontEnd, request: requests.AddBias) -> Sequence[Value]:
    shape, start, end = request.x.shape, request.start, request.end
    if not shape:
        raise wrong_shape("x", shape, "[rows, ...]")
    for name, value in (("start", start), ("end", end)):
        if value is not None and value < 0:
            raise InvalidArgument(f"{name} is {value}; expected 0 or more")
    width = math.prod(shape[1:])
    end = width if end is None else min(end, width)
    return builder.add_all(AddBias(start, end) if start < end else AddBias(0, 0), *builder.inputs)


def dense(builder: FrontEnd, request: requests.Dense) -> Sequence[Value]:
    bias = dense_bias(builder, request.weight, request.bias)
    x, weight = builder.inputs[:2]
    return [add_dense(builder, x, weight, bias, request.activation)]


def softmax(builder: FrontEnd, request: requests.Softmax) -> Sequence[Value]:
    return builder.add_all(Softmax(request.axis), *builder.inputs)


def _gate_bias(builder: FrontEnd, bias: Array | None) -> Value:
    """Paddle stores it as one row."""
    value = builder.tensor(bias)
    return builder.reshape(value, value.shape[1:]) if value.shape[:-1] == (1,) else value


def gru_step(builder: FrontEnd, request: requests.GruStep) -> Sequence[Value]:
    step = GruStep(
        request.origin_mode, Activation(request.gate_activation), Activation(request.activation)
    )
    tensors = request.gates, request.hidden, request.gate_weight, request.state_weight
    outputs = builder.add_all(
        step, *map(builder.tensor, tensors), _gate_bias(builder, request.bias)
    )
    return outputs if request.return_gates else outputs[:1]


def lstm_step(builder: FrontEnd, request: requests.LstmStep) -> Sequence[Value]:
    inputs = map(builder.tensor, (request.gates, request.hidden, request.cell, request.weight))
    extras = _gate_bias(builder, request.bias), builder.tensor(request.peepholes)
    return builder.add_all(LstmStep(clip_limit(request.cell_clip)), *inputs, *extras)


def interpolate(builder: FrontEnd, request: requests.Interpolate) -> Sequence[Value]:
    (x,), resize = builder.inputs, request.resize
    check_layer(resize)
    return [add_resize(builder, x, height_axis(resize.layout, x.shape), resize)]


def winograd_weights(builder: FrontEnd, request: requests.WinogradWeights) -> Sequence[Value]:
    strides = request.row_stride, request.matrix_stride
    return builder.add_all(WinogradWeights(request.tile, request.layout, *strides), *builder.inputs)


# Each is named after the client's method.
KERNELS: dict[type, Callable[[FrontEnd, Any], Sequence[Value]]] = {
    requests.Elementwise: elementwise,
    requests.Evaluate: evaluate,
    requests.AddBias: add_bias,
    requests.Dense: dense,
    requests.Softmax: softmax,
    requests.GruStep: gru_step,
    requests.LstmStep: lstm_step,
    requests.Interpolate: interpolate,
    requests.WinogradWeights: winograd_weights,
}


def split(request: Kernel) -> tuple[Hashable, tuple[Array, ...]]:
    """All that the call's program depends on, and the program's inputs."""
    if type(request) is requests.Elementwise:
        operands = request.operands
        if len(operands) == 1:
            return (request.function, operands[0].shape), operands
        if len(operands) == 2:
            return (request.function, operands[0].shape, operands[1].shape), operands
        return (request.function, *[operand.shape for operand in operands]), operands
    if type(request) is requests.Evaluate:
        named = request.variables
        key = (requests.Evaluate, request.text, *[(each.name, each.value.shape) for each in named])
        return key, tuple([each.value for each in named])
    if type(request) is requests.Softmax:
        return (requests.Softmax, request.x.shape, request.axis), (request.x,)
    parts: list[Any] = [type(request)]
    inputs = []
    for name in request.__slots__:
        value = getattr(request, name)
        if type(value) is np.ndarray:
            inputs.append(value)
            value = value.shape, value.itemsize
        parts.append(value)
    return tuple(parts), tuple(inputs)


def graph_of(request: Kernel, target: Target, cache: ConstantCache) -> Graph:
    # One array may be given twice in this call, and not in the next that shares its program.
    distinct, builder = with_tensors(request, np.ndarray.view), FrontEnd(target, cache)
    for tensor in split(distinct)[1]:
        builder.bind(tensor)
    outputs = KERNELS[type(request)](builder, distinct)
    return Graph(builder.inputs, builder.nodes, outputs)
