"""Both branches of an If run, so the one that is not taken must raise no error."""

import numpy as np

from .._contract import operators
from .._contract.tensors import type_of
from .builder import GraphBuilder
from .values import Operand


class GuardedBuilder(GraphBuilder):
    guard: Operand | None = None  # a bool: whether the branch being written is taken

    def emit_all(self, operator: operators.Operator, *inputs: Operand) -> list[Operand]:
        if self.guard is not None:
            if (
                isinstance(operator, operators.Lookup | operators.Scatter)
                and 0 in inputs[0].shape[1:-1]
                and 0 not in inputs[1].shape
            ):
                return [self._from_nothing(operator, *inputs)]
            inputs = self._harmless(operator, self.guard, *inputs)
        return super().emit_all(operator, *inputs)

    def _harmless(
        self, operator: operators.Operator, guard: Operand, *inputs: Operand
    ) -> tuple[Operand, ...]:
        match operator:
            case operators.Lookup() | operators.Scatter():
                place, harmless = 1, 0
            case operators.Exact(function="div" | "mod" | "fmod"):
                place, harmless = 1, 1
            case operators.Exact(function="pow") | operators.Require():
                place, harmless = 0, 1
            case _:
                return inputs
        return (*inputs[:place], self.where(guard, inputs[place], harmless), *inputs[place + 1 :])

    def _from_nothing(self, operator: operators.Operator, *inputs: Operand) -> Operand:
        """No index into an empty axis is harmless, so the branch just fails if it is taken."""
        ((dtype, shape, _),) = operator.types([*map(type_of, inputs)])
        fails = self.emit(operators.Require("it indexes an axis that is empty"), np.array(False))
        return self.where(fails, self.expand(np.zeros((), dtype), shape), 0)
