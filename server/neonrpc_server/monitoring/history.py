"""The last minutes, so that the live page has something to show when it opens."""

import socket
import time
from collections import defaultdict, deque
from dataclasses import asdict
from typing import Any

from ..engine.budget import Budget
from ..engine.engine import Engine
from ..engine.outcome import Outcome
from .ledger import Ledger
from .tally import Tally

_PERIOD_SECONDS = 2
_KEPT, _IN_A_MINUTE = 300 // _PERIOD_SECONDS, 60 // _PERIOD_SECONDS
# They are slow by nature, and would hide every other call in the overall figures.
_SLOW_BY_NATURE = {("", "load"), ("", "bench")}

_Row = tuple[str, str]  # a model's name, or else a kernel's


def _worst(tally: Tally) -> dict[str, Any]:
    return {"worst": tally.worst._asdict()} if tally.worst else {}


def _overall(rows: dict[_Row, Tally]) -> Tally:
    """Counts every call, and times the usual ones."""
    usual = Tally(tally for row, tally in rows.items() if row not in _SLOW_BY_NATURE)
    usual.calls = sum(tally.calls for tally in rows.values())
    usual.errors = sum(tally.errors for tally in rows.values())
    return usual


class History:
    def __init__(self, engine: Engine, budget: Budget, ledger: Ledger) -> None:
        self._sensors, self._budget, self._ledger = engine.sensors, budget, ledger
        self.about: dict[str, Any] = {"info": asdict(engine.info()), "host": socket.gethostname()}
        self._started = self._opened = time.monotonic()
        self._open: defaultdict[_Row, Tally] = defaultdict(Tally)
        self._closed: deque[dict[_Row, Tally]] = deque(maxlen=_KEPT)
        self._points: deque[dict[str, Any]] = deque(maxlen=_KEPT)
        self._rates: dict[_Row, float] = {}
        self._faults: dict[tuple[str, str, str, str], tuple[int, float]] = {}
        ledger.books.append(self)

    def enter(self, outcome: Outcome) -> None:
        now, model, kernel = time.monotonic(), outcome.model, outcome.kernel
        row = (model, "") if model and kernel in ("model", "stream") else ("", kernel)
        self._open[row].enter(outcome, now)
        if outcome.code != "OK" or not outcome.is_finite:
            kind = model, kernel, outcome.code, outcome.reason
            self._faults[kind] = self._faults.get(kind, (0, 0))[0] + 1, now

    def forget(self, model: str) -> None:
        self._faults = {kind: seen for kind, seen in self._faults.items() if kind[0] != model}

    def sample_if_due(self) -> None:
        now, budget = time.monotonic(), self._budget
        if now < self._opened + _PERIOD_SECONDS:
            return
        self._ledger.settle()
        with self._ledger.lock:
            rows, seconds = dict(self._open), now - self._opened
            self._open, self._opened = defaultdict(Tally), now
            self._closed.append(rows)
            self._rates = {row: tally.calls / seconds for row, tally in rows.items()}
            if len(self._closed) > _IN_A_MINUTE:  # only the last minute has percentiles
                for tally in self._closed[-_IN_A_MINUTE - 1].values():
                    tally.buckets.clear()
        total = _overall(rows)
        point = {
            "time": now,
            "rate": total.calls / seconds,
            "errors": total.errors / seconds,
            "memory": budget.used,
            "models": budget.store.bytes,
            "running": budget.calls,
            "waiting": budget.waiting,
            "streams": budget.streams,
        }
        conditions = asdict(self._sensors.conditions())
        self._points.append(point | total.latencies() | _worst(total) | conditions)

    def as_dict(self) -> dict[str, Any]:
        self._ledger.settle()
        with self._ledger.lock:
            latest = {row: Tally([tally]) for row, tally in self._open.items()}
            periods, rates, faults = [*self._closed, latest], self._rates, dict(self._faults)
        kept, minute = _by_row(periods), _by_row(periods[-_IN_A_MINUTE:])

        def figures(rate: float, recent: Tally, whole: Tally) -> dict[str, Any]:
            counts = {"calls": whole.calls, "errors": whole.errors, "nonFinite": whole.non_finite}
            return {"rate": rate} | counts | recent.latencies() | _worst(whole)

        return self.about | {
            "now": time.monotonic(),
            "started": self._started,
            "stopping": self._budget.stopping,
            "points": list(self._points),
            "overall": figures(sum(rates.values()), _overall(minute), _overall(kept)),
            "rows": [
                {"model": row[0], "kernel": row[1]}
                | figures(rates.get(row, 0), minute.get(row, Tally()), tally)
                for row, tally in kept.items()
            ],
            "faults": [
                dict(
                    zip(
                        ("model", "kernel", "code", "reason", "count", "time"),
                        kind + seen,
                        strict=True,
                    )
                )
                for kind, seen in faults.items()
            ],
        }


def _by_row(periods: list[dict[_Row, Tally]]) -> dict[_Row, Tally]:
    rows = dict.fromkeys(row for period in periods for row in period)
    return {row: Tally(period[row] for period in periods if row in period) for row in rows}
