"""Operators on quantised values, each of which stands for (q - zero) * scale."""

import math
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


def _expect_one(zero: TensorType, axes: slice) -> None:
    if math.prod(zero.shape[axes]) != 1:
        raise wrong_shape("a zero point", zero.shape, "one that is the same throughout each sum")


@dataclass(frozen=True, slots=True)
class IntegerMatMul:
    def types(self, inputs: Types) -> Types:
        types = _sums(MatMul(), inputs)
        _expect_one(inputs[2], slice(-1, None))
        _expect_one(inputs[3], slice(-2, -1))
        return types


@dataclass(frozen=True, slots=True)
class IntegerConvolve:
    rule: Convolve

    def types(self, inputs: Types) -> Types:
        types = _sums(self.rule, inputs)
        _expect_one(inputs[2], slice(None))
        _expect_one(inputs[3], slice(-3, None))
        return types
