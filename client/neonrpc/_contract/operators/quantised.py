"""Operators on quantised values, each of which stands for (q - zero) * scale."""

from dataclasses import dataclass

from ..tensors import (
    BYTES,
    FLOAT32,
    INT32,
    TensorType,
    broadcast,
    expect_dtype,
    wrong_shape,
)
from .floats import Convolve, MatMul
from .rules import Arithmetic, Types, counted, one_of


def _expect_within(x: TensorType, *parameters: TensorType) -> None:
    for each in parameters:
        if broadcast([x.shape, each.shape], ["x", "its scale or zero point"]) != x.shape:
            raise wrong_shape("a scale or zero point", each.shape, f"one within {x.shape}")


@dataclass(frozen=True, slots=True)
class Quantize:
    def types(self, inputs: Types) -> Types:
        x, scale, zero = counted(inputs, 3)
        expect_dtype([x, scale], FLOAT32)
        _expect_within(x, scale, zero)
        return [TensorType(one_of(zero, BYTES), x.shape)]


@dataclass(frozen=True, slots=True)
class Dequantize:
    def types(self, inputs: Types) -> Types:
        x, scale, zero = counted(inputs, 3)
        expect_dtype([scale], FLOAT32)
        expect_dtype([zero], one_of(x, (*BYTES, INT32)))
        _expect_within(x, scale, zero)
        return [TensorType(FLOAT32, x.shape)]


def _sums(rule: Arithmetic, inputs: Types) -> Types:
    a, b, a_zero, b_zero = counted(inputs, 4)
    for x, zero in (a, a_zero), (b, b_zero):
        expect_dtype([zero], one_of(x, BYTES))
        _expect_within(x, zero)
    return [TensorType(INT32, rule.shapes([a.shape, b.shape])[0])]


@dataclass(frozen=True, slots=True)
class IntegerMatMul:
    def types(self, inputs: Types) -> Types:
        return _sums(MatMul(), inputs)


@dataclass(frozen=True, slots=True)
class IntegerConvolve:
    rule: Convolve

    def types(self, inputs: Types) -> Types:
        return _sums(self.rule, inputs)
