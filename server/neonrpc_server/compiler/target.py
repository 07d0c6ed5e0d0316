"""What a graph is compiled for, and who pays for compiling it."""

import gc
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from ..backend import native, processor
from ..limits import Limits
from .constants import Constant

_UNRESERVED_BYTES = 256 << 10  # that any call may take, outside the budget


class Payer(Protocol):
    """The call that a compilation is for."""

    context: native.Context

    def reserve(self, size: int) -> None:
        """Waits until the compilation may take this many bytes in all."""

    def hold(self, constants: Collection[Constant]) -> None:
        """Keeps other models' constants on the budget, now that the compilation uses them too."""


class Meter:
    """Holds a compilation to its call's deadline, and reserves its memory before it is taken."""

    def __init__(self, payer: Payer, limits: Limits, standing: int = 0) -> None:
        """`standing` is what the call needs meanwhile, such as its model."""
        self.payer, self._limits, self._standing = payer, limits, standing
        self._spent, self._reserved = 0, _UNRESERVED_BYTES

    def spend(self, size: int) -> None:
        self.payer.context.stop_if_cancelled()
        self._spent += size
        if self._spent > self._reserved:
            self._limits.check_memory(self._standing + self._spent, "compiling the model")
            ahead = min(max(self._reserved // 8, _UNRESERVED_BYTES), 4 << 20)
            room = self._limits.memory_budget_bytes - self._standing
            self._reserved = min(self._spent + ahead, room)
            self.payer.reserve(self._reserved)


@dataclass(frozen=True)
class Target:
    meter: Meter
    threads: int = 1
    precision: str = "float32"  # of weights
    lanes: int = 0
    cache_bytes: int = processor.second_cache
    arithmetic: str = "float32"  # "float16" only on a processor that has it


@contextmanager
def without_collections() -> Iterator[None]:
    """Compiling makes many objects and no cycles. Looking for those would hold up every thread."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
