"""What can be known of a tensor."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from .._contract.errors import LimitExceeded
from .._contract.sizes import format_size
from .._contract.tensors import Array, Shape

MAX_CONSTANT_BYTES = 256 << 20  # that the importer makes; the file's own may be larger


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """It is computed on the board, in float32. `is_bytes` if the file holds it as uint8."""

    number: int
    shape: Shape
    is_bytes: bool = False


@dataclass(frozen=True, slots=True)
class Unknown:
    """It follows an open shape or a refused node. Unless `is_data`, only their shapes reach it."""

    is_data: bool


Operand: TypeAlias = Value | Array
# A list is a sequence of tensors, and None an input that is left out.
Known: TypeAlias = Operand | Unknown | list[Any] | None


def is_data(value: Known) -> bool:
    if isinstance(value, list):
        return any(map(is_data, value))
    return isinstance(value, Value) or (isinstance(value, Unknown) and value.is_data)


def check_constant(nbytes: int) -> None:
    if nbytes > MAX_CONSTANT_BYTES:
        raise LimitExceeded(
            f"it would make a constant of {format_size(nbytes)}; "
            f"the limit is {format_size(MAX_CONSTANT_BYTES)}"
        )
