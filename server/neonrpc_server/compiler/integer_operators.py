"""The operators of quantised graphs. An input in brackets may be ABSENT.

Their tensors hold levels: int8 values, each of which stands for (level - zero) * scale. A result's
limits are three levels: its zero point, and the two between which it is held.
"""

from dataclasses import dataclass

from neonrpc._contract.operators import Activation, Convolve, MatMul, Types, one_of
from neonrpc._contract.tensors import (
    BYTES,
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    Shape,
    TensorType,
    expect_dtype,
)

from .operators import ABSENT_TYPE, IDENTITY, expect


@dataclass(frozen=True, slots=True)
class Flip:
    """Between int8 and the uint8 that is 128 more."""

    def types(self, inputs: Types) -> Types:
        return [inputs[0]._replace(dtype=INT8 if one_of(inputs[0], BYTES) == UINT8 else UINT8)]


@dataclass(frozen=True, slots=True)
class Table:
    """x, and 256 results: entry i is for the level whose bits are i."""

    def types(self, inputs: Types) -> Types:
        expect_dtype(inputs, INT8)
        expect("the table", inputs[1], (256,), INT8)
        return inputs[:1]


@dataclass(frozen=True, slots=True)
class IntegerAdd:
    """a and b, each with its scale and zero point; the result's scale, and its limits"""

    def types(self, inputs: Types) -> Types:
        a, b = inputs[0], inputs[3]
        expect_dtype([a], INT8)
        expect("b", b, a.shape, INT8)
        expect("the limits", inputs[7], (3,), INT8)
        return [a]


@dataclass(frozen=True, slots=True)
class PackIntegers:
    """Weights and their zero points. The layouts are those of Pack."""

    layout: str
    groups: int = 1

    def types(self, inputs: Types) -> Types:
        expect_dtype(inputs, INT8)
        return [inputs[0]._replace(layout=self.layout)]


def _results(inputs: Types, shape: Shape, outputs: int) -> Types:
    x, _, bias, residual, zero, scales, limits, table = inputs
    expect_dtype([x, zero], INT8)
    expect("bias", bias, (outputs,))
    expect("the residual", residual, shape)
    expect("the scales", scales, (outputs,))
    expect("the limits", limits, (3,), INT8)
    expect("the table", table, (256,), INT8)
    if scales is ABSENT_TYPE:
        return [TensorType(INT32, shape)]
    return [TensorType(FLOAT32 if limits is ABSENT_TYPE else INT8, shape)]


@dataclass(frozen=True, slots=True)
class IntegerProduct:
    """x, packed weights, [bias], [residual], x's zero point, [scales], [limits], [table]

    Without scales it gives the int32 sums. With them it gives activation(sums * scales + bias +
    residual), or with limits too the levels table[round(sums * scales + bias)].
    """

    activation: Activation = IDENTITY

    def types(self, inputs: Types) -> Types:
        (shape,) = MatMul().shapes([inputs[0].shape, inputs[1].shape])
        return _results(inputs, shape, shape[-1])


@dataclass(frozen=True, slots=True)
class IntegerConv:
    """As IntegerProduct."""

    rule: Convolve
    activation: Activation = IDENTITY

    def types(self, inputs: Types) -> Types:
        (shape,) = self.rule.shapes([inputs[0].shape, inputs[1].shape])
        return _results(inputs, shape, shape[1])
