"""What can be known of a tensor."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from .._contract.errors import LimitExceeded
from .._contract.sizes import format_size
from .._contract.tensors import FLOAT32, Array, DType, Shape

MAX_CONSTANT_BYTES = 256 << 20  # that the importer makes; the file's own may be larger


@dataclass(slots=True, eq=False)
class Value:
    """A tensor that the board computes.

    If only constants reach it, `folded` is NumPy's result, which may round otherwise.
    """

    number: int
    shape: Shape
    dtype: DType = FLOAT32
    folded: Array | None = None


@dataclass(frozen=True, slots=True)
class Unknown:
    """It follows an open shape or a refused node. Unless `is_data`, only their shapes reach it."""

    is_data: bool


@dataclass(frozen=True, slots=True, eq=False)
class Length:
    """An extent that depends on data."""

    value: "Operand"  # an int64 scalar
    most: int


@dataclass(frozen=True, slots=True, eq=False)
class Bounded:
    """A tensor that has such an extent. Past it, `padded` holds values that mean nothing."""

    padded: "Operand"
    axis: int
    length: "Operand"  # an int64 scalar

    @property
    def shape(self) -> Shape:
        return self.padded.shape

    @property
    def dtype(self) -> DType:
        return self.padded.dtype


@dataclass(frozen=True, slots=True, eq=False)
class Sizes:
    """Integers that follow from the shape of a Bounded."""

    items: Array  # of objects, each an int or a Length
    dtype: DType

    @property
    def shape(self) -> Shape:
        return self.items.shape


class DataSequence(list[Any]):
    """A sequence that data reaches. Any other holds only arrays."""


Operand: TypeAlias = Value | Array
# A list is a sequence of tensors, and None an input that is left out.
Known: TypeAlias = Operand | Bounded | Sizes | Unknown | list[Any] | None


def is_data(value: Known) -> bool:
    if isinstance(value, Value):
        return value.folded is None
    if isinstance(value, Unknown):
        return value.is_data
    return isinstance(value, (DataSequence, Bounded, Sizes))


def folded(value: Known) -> Known:
    """An array in place of a constant that the board computes."""
    return value.folded if isinstance(value, Value) and value.folded is not None else value


def check_constant(nbytes: int) -> None:
    if nbytes > MAX_CONSTANT_BYTES:
        raise LimitExceeded(
            f"it would make a constant of {format_size(nbytes)}; "
            f"the limit is {format_size(MAX_CONSTANT_BYTES)}"
        )
