"""Compiles a call that brings its own weights."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from neonrpc._contract import requests
from neonrpc._contract.contents import with_tensors
from neonrpc._contract.requests import Kernel
from neonrpc._contract.tensors import Array

from ..operators.add_bias import add_bias
from ..operators.dense import dense
from ..operators.elementwise import elementwise, evaluate
from ..operators.interpolate import interpolate
from ..operators.recurrent_step import gru_step, lstm_step
from ..operators.softmax import softmax
from ..operators.winograd import winograd_weights
from ..program.builder import Builder
from ..program.compiled import Compiled
from ..program.tensor import Tensor

# Each is named after the client's method.
KERNELS: dict[type, Callable[[Builder, Any], list[Tensor]]] = {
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


def compile_kernel(threads: int, request: Kernel) -> Compiled:
    # One array may be given twice in this call, and not in the next that shares its program.
    distinct, builder = with_tensors(request, np.ndarray.view), Builder(threads)
    for array in split(distinct)[1]:
        builder.bind(array)
    return builder.finish(KERNELS[type(request)](builder, distinct))
