"""One request's share of the budget: its memory, its compute slot, and what compiling takes."""

from collections.abc import Callable, Collection
from time import perf_counter
from typing import Protocol

from ..backend import native
from ..compiler.constants import Constant
from .budget import Budget, Grant
from .outcome import Outcome
from .store import Resident


class Caller(Protocol):
    context: native.Context

    def has_ended(self) -> bool: ...

    def connection(self) -> str | None:
        """None for the folder, whose models no client holds."""


class Reservations:
    """The compiler's Payer. A stream's own grant outlasts it."""

    __slots__ = (
        "_budget",
        "_caller",
        "_compiling",
        "_constants",
        "_grants",
        "_outcome",
        "_paid",
        "_slot",
        "_used",
        "context",
        "model_id",
        "waits_for_streams",
    )

    def __init__(self, budget: Budget, caller: Caller, outcome: Outcome) -> None:
        self._budget, self._caller, self._outcome, self.context = (
            budget,
            caller,
            outcome,
            caller.context,
        )
        self.model_id: str | None = None  # of the resident model that it may compile a shape for
        self.waits_for_streams = True  # to close, if only that would make its room
        self._slot: Grant | None = None
        self._grants: list[Grant] = []
        self._compiling: list[Grant] = []
        self._constants: list[Collection[Constant]] = []
        self._paid = 0  # towards compiling
        self._used: Resident | None = None

    def keep(self, resident: Resident) -> None:
        """Takes over a use of a model, to end it with the rest."""
        self._used = resident

    def admit(self, grant: Grant) -> None:
        self._grants.append(grant)
        self._admit(grant)

    def extend(self, size: int) -> None:
        """Adds to a call that has been admitted."""
        if size > 0:
            self.admit(Grant(size, holding=self._holding()))

    def take_slot(self) -> None:
        # An upload that has arrived is not thrown away for a full queue.
        self._slot = self._slot or (self._grants[0] if self._grants else Grant(0))
        if not self._slot.has_slot:
            self._wait_for(self._budget.take_slot, self._slot)

    def start_compiling(self, paid: int) -> None:
        self._paid = paid
        self.take_slot()

    def reserve(self, size: int) -> None:
        holding = self._holding()
        # The meter has found that it can fit. Only the copies of its message could be in the way.
        more = min(size - self._paid, self._budget.limits.memory_budget_bytes - holding)
        if more > 0:
            if self._slot:
                self._budget.return_slot(self._slot)
            self._compiling.append(Grant(more, self.model_id, holding=holding))
            self._admit(self._compiling[-1])
            self._paid = size
        self.take_slot()

    def hold(self, constants: Collection[Constant]) -> None:
        if constants:
            self._budget.hold(constants)
            self._constants.append(constants)

    def end_computing(self) -> None:
        """Returns the slot, and what compiling took. What the model keeps is counted as its own."""
        if self._slot:
            self._budget.return_slot(self._slot)
        while self._compiling:
            self._budget.release(self._compiling.pop())
        while self._constants:
            self._budget.let_go(self._constants.pop())
        self._slot, self._paid = None, 0

    def release(self) -> None:
        self.end_computing()
        for grant in self._grants:
            if not grant.is_stream:
                self._budget.release(grant)
        used, self._used = self._used, None
        if used:
            self._budget.leave(used)

    def _admit(self, grant: Grant) -> None:
        if not self.waits_for_streams:
            self._budget.check_beside_streams(grant)
        self._wait_for(self._budget.admit, grant)

    def _holding(self) -> int:
        return sum(grant.size for grant in self._grants + self._compiling)

    def _wait_for(self, wait: Callable[[Grant, Callable[[], bool]], None], grant: Grant) -> None:
        began = perf_counter()
        try:
            wait(grant, self._caller.has_ended)
        finally:
            self._outcome.queue += perf_counter() - began
