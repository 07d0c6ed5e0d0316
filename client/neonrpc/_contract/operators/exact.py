"""Operators on integers and masks. Integers wrap round when they overflow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..tensors import (
    BOOL,
    DTYPES,
    FLOAT32,
    INT16,
    INTEGERS,
    DType,
    TensorType,
    broadcast,
    expect_dtype,
    resolve_axis,
)
from .rules import Arithmetic, Shapes, Types, counted, one_of

_NUMBERS = (FLOAT32, *INTEGERS)
COMPARISONS = ("equal", "less", "less_equal")
# The types that each function of two operands takes.
EXACT_FUNCTIONS: dict[str, Sequence[DType]] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "mod", "pow", "minimum", "maximum"), INTEGERS),
    **dict.fromkeys(("and", "or", "xor"), (*INTEGERS, BOOL)),
    **dict.fromkeys(("shift_left", "shift_right"), INTEGERS),
    **dict.fromkeys(COMPARISONS, (*_NUMBERS, BOOL)),
    "fmod": _NUMBERS,
}


@dataclass(frozen=True, slots=True)
class Cast:
    dtype: str = "float32"

    def types(self, inputs: Types) -> Types:
        (x,) = counted(inputs, 1)
        one_of(x, (*DTYPES, INT16) if self.dtype == "float32" else DTYPES)
        return [TensorType(np.dtype(self.dtype), x.shape)]


@dataclass(frozen=True, slots=True)
class Exact:
    function: str

    def types(self, inputs: Types) -> Types:
        a, b = counted(inputs, 2)
        expect_dtype([b], one_of(a, EXACT_FUNCTIONS[self.function]))
        dtype = BOOL if self.function in COMPARISONS else a.dtype
        return [TensorType(dtype, broadcast([a.shape, b.shape]))]


@dataclass(frozen=True, slots=True)
class Where:
    def types(self, inputs: Types) -> Types:
        mask, a, b = counted(inputs, 3)
        expect_dtype([mask], BOOL)
        expect_dtype([b], one_of(a, DTYPES))
        return [TensorType(a.dtype, broadcast([mask.shape, a.shape, b.shape]))]


@dataclass(frozen=True, slots=True)
class Reduce(Arithmetic):
    kind: str
    axes: tuple[int, ...] = ()

    def dtype(self, inputs: Types) -> DType:
        return FLOAT32 if self.kind == "mean" else one_of(inputs[0], _NUMBERS)

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = counted(inputs, 1)
        axes = {resolve_axis("one of the axes", axis, x) for axis in self.axes}
        return [tuple(1 if axis in axes else extent for axis, extent in enumerate(x))]


@dataclass(frozen=True, slots=True)
class CumSum(Arithmetic):
    axis: int = 0

    def dtype(self, inputs: Types) -> DType:
        return one_of(inputs[0], _NUMBERS)

    def shapes(self, inputs: Shapes) -> Shapes:
        resolve_axis("axis", self.axis, counted(inputs, 1)[0])
        return inputs


@dataclass(frozen=True, slots=True)
class Require:
    fault: str = ""

    def types(self, inputs: Types) -> Types:
        expect_dtype(counted(inputs, 1), BOOL)
        return inputs
