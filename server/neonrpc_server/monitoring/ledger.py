"""Takes outcomes from the engine at once, and enters them in the books a little later."""

import threading
import time
from collections import deque
from typing import Protocol

from ..engine.outcome import Outcome

MOST_NAMES, OTHER = 32, "other"
_LIVE_SECONDS = 300  # a name that has been idle for longer gives way to a new one


class Book(Protocol):
    def enter(self, outcome: Outcome) -> None: ...

    def forget(self, model: str) -> None: ...


class Ledger:
    """Its lock guards the books. Whoever reads one settles first, and so misses no reply."""

    def __init__(self) -> None:
        self.books: list[Book] = []
        self.lock = threading.Lock()
        self._pending: deque[Outcome] = deque()
        self._last_used: dict[str, float] = {}

    def record(self, outcome: Outcome) -> None:
        self._pending.append(outcome)

    def settle(self) -> None:
        with self.lock:
            while self._pending:
                outcome = self._pending.popleft()
                is_of_model = outcome.kernel in ("model", "stream") or outcome.code != "OK"
                outcome.model = self._label(outcome.model) if is_of_model else ""
                for book in self.books:
                    book.enter(outcome)

    def _label(self, name: str) -> str:
        if name in ("", OTHER):
            return name
        now, names = time.monotonic(), self._last_used
        if name not in names and len(names) >= MOST_NAMES:
            idlest = min(names, key=names.__getitem__)
            if now - names[idlest] < _LIVE_SECONDS:
                return OTHER
            del names[idlest]
            for book in self.books:
                book.forget(idlest)
        names[name] = now
        return name
