"""An ONNX node as the rules for lowering it see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument, refuse
from .._contract.tensors import Array
from .._graph.values import Known, Operand, Value, folded


@dataclass(slots=True)
class Node:
    operator: str
    opset: int
    attributes: dict[str, Any]
    inputs: Sequence[Known]
    outputs: Sequence[str]

    def __getitem__(self, position: int) -> Operand:
        operand = self.optional(position)
        if operand is None:
            raise InvalidArgument(f"its input {position} is missing")
        return operand

    def optional(self, position: int) -> Operand | None:
        given = self.inputs[position] if position < len(self.inputs) else None
        if given is None or isinstance(given, (Value, np.ndarray)):
            return given
        raise InvalidArgument(f"its input {position} is not a tensor")

    @property
    def operands(self) -> list[Operand]:
        return [self[position] for position in range(len(self.inputs))]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, *choices: str) -> str:
        """The first is the default."""
        given: str = self.get(attribute) or choices[0]
        if given not in choices:
            raise refuse(attribute, given, f"one of {', '.join(choices)}")
        return given

    def constant(self, position: int, role: str) -> Array | None:
        given = folded(self.optional(position))
        if given is None or isinstance(given, np.ndarray):
            return given
        raise InvalidArgument(f"its {role} must be constant; name that input in constants=")

    def numbers(self, position: int, role: str) -> list[Any]:
        """An input that older opsets have as an attribute. It is empty if it is left out."""
        given = self.constant(position, role)
        found = self.get(role, []) if given is None else given.ravel().tolist()
        return list(found) if isinstance(found, list) else [found]
