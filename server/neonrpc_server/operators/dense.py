"""activation(x @ weight + bias), with the weight sent along or resident."""

import math

from neonrpc._tensors import Array

from ..backend import Context, native
from .plan import Layer, Plan, Shape, Stage, float_bytes, packed_bytes
from .shapes import as_bias, wrong_shape


def _checked_bias(weight: Array, bias: Array | None) -> Array | None:
    if weight.ndim != 2:
        raise wrong_shape("weight", weight.shape, "[in, out]")
    return as_bias("bias", bias, weight.shape[1])


def _output_shape(x: Shape, weight: Shape) -> Shape:
    if x[-1:] != weight[:1]:
        raise wrong_shape("x", x, f"a last axis of {weight[0]}, to match the weight {weight}")
    return (*x[:-1], weight[1])


def dense(
    threads: int, x: Array, weight: Array, bias: Array | None = None, activation: str = "identity"
) -> Plan:
    bias = _checked_bias(weight, bias)
    return Plan(
        [float_bytes(*_output_shape(x.shape, weight.shape))],
        packed_bytes(*weight.shape) if x.size > len(weight) else 0,
        lambda context: [native.dense(context, x, weight, bias, activation)],
        2 * x.size * weight.shape[1],
    )


class Dense(Layer):
    def __init__(
        self, weight: Array, bias: Array | None = None, activation: str = "identity"
    ) -> None:
        self._source = (weight, _checked_bias(weight, bias), activation)
        self._shape = weight.shape
        self.resident_bytes = packed_bytes(len(weight) + 1, weight.shape[1])

    def pack(self, context: Context) -> None:
        self._native = native.Dense(*self._source)
        del self._source

    def plan(self, threads: int, shape: Shape) -> Stage:
        output = _output_shape(shape, self._shape)
        return Stage(
            output,
            0,
            lambda context, x: self._native.run(context, x),
            len(shape) == 1,
            2 * math.prod(shape) * output[-1],
        )
