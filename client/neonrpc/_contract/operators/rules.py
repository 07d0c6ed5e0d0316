"""What the operators' rules share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from ..errors import InvalidArgument
from ..tensors import (
    FLOAT32,
    DType,
    Shape,
    TensorType,
    expect_dtype,
)

Shapes: TypeAlias = Sequence[Shape]
Types: TypeAlias = Sequence[TensorType]
_Input = TypeVar("_Input")


class Arithmetic(ABC):
    """An operator whose inputs and outputs have one element type."""

    __slots__ = ()

    @abstractmethod
    def shapes(self, inputs: Shapes) -> Shapes: ...

    def dtype(self, inputs: Types) -> DType:
        return FLOAT32

    def types(self, inputs: Types) -> Types:
        shapes, dtype = self.shapes([each.shape for each in inputs]), self.dtype(inputs)
        expect_dtype(inputs, dtype)
        return [TensorType(dtype, shape) for shape in shapes]


class Movement(Arithmetic):
    """One that works on any element type."""

    __slots__ = ()

    def dtype(self, inputs: Types) -> DType:
        return inputs[0].dtype


def counted(inputs: Sequence[_Input], *counts: int) -> Sequence[_Input]:
    if len(inputs) not in counts:
        raise InvalidArgument(
            f"it has {len(inputs)} inputs; expected {' or '.join(map(str, counts))}"
        )
    return inputs


def one_of(given: TensorType, dtypes: Sequence[DType]) -> DType:
    if given.dtype not in dtypes or given.layout:
        expected = " or ".join(map(str, dtypes))
        raise InvalidArgument(f"it has an input of {given}; expected {expected}")
    return given.dtype
