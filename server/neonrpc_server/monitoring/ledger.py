"""Takes outcomes from the engine at once, and enters them in the books a little later."""

import threading
import time
from collections import deque
from typing import Protocol

from ..engine.outcome import Outcome
from .names import OTHER, FolderNames, Names


class Book(Protocol):
    def enter(self, outcome: Outcome, ended: float) -> None: ...

    def forget(self, model: str) -> None: ...


class Ledger:
    """Its lock guards the books. Whoever reads one settles first, and so misses no reply."""

    def __init__(self, folder_names: FolderNames) -> None:
        self.books: list[Book] = []
        self.lock = threading.Lock()
        self._pending: deque[tuple[Outcome, float]] = deque()
        self._names = Names(folder_names, self._forget)

    def record(self, outcome: Outcome) -> None:
        self._pending.append((outcome, time.monotonic()))

    def settle(self) -> None:
        with self.lock:
            while self._pending:
                outcome, ended = self._pending.popleft()
                is_of_model = outcome.kernel in ("model", "stream") or outcome.code != "OK"
                outcome.model = self._names.label(outcome.model, ended) if is_of_model else ""
                if outcome.model in ("", OTHER):
                    outcome.precision = ""
                for book in self.books:
                    book.enter(outcome, ended)

    def _forget(self, model: str) -> None:
        for book in self.books:
            book.forget(model)
