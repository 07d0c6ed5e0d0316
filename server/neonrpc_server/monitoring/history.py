"""The last minutes, so that the live page has something to show when it opens."""

import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ..engine.budget import Budget
from ..engine.engine import Engine
from ..engine.outcome import Outcome
from .holdings import Holdings
from .ledger import Ledger
from .pace import Pace
from .spoiled import Spoiled
from .tally import Tally

_PERIOD_SECONDS = 2
_RECENT_SECONDS = 10  # an error is shown as happening for so long, and then only counted
_KEPT, _IN_A_MINUTE = 300 // _PERIOD_SECONDS, 60 // _PERIOD_SECONDS


class _Row(NamedTuple):
    """A model, or else a kernel."""

    model: str = ""
    precision: str = ""
    kernel: str = ""


class _Fault(NamedTuple):
    model: str
    precision: str
    kernel: str
    code: str
    reason: str


# They are slow by nature, and would hide every other call in the overall figures.
_SLOW_BY_NATURE = {_Row(kernel="load"), _Row(kernel="bench")}


def _worst(tally: Tally) -> dict[str, Any]:
    return {"worst": tally.worst._asdict()} if tally.worst else {}


def _overall(rows: dict[_Row, Tally]) -> Tally:
    """Counts every call, and times the usual ones."""
    usual = Tally(tally for row, tally in rows.items() if row not in _SLOW_BY_NATURE)
    usual.calls = sum(tally.calls for tally in rows.values())
    usual.errors = sum(tally.errors for tally in rows.values())
    return usual


def _enter_pace(paces: dict[_Row, Pace], row: _Row, ended: float) -> None:
    if row in paces:
        paces[row].enter(ended)
    else:
        paces[row] = Pace(ended)


def _summed_rates(paces: Iterable[Pace], edges: list[float]) -> list[float]:
    rates: list[float] = sum((p.rates(edges) for p in paces), np.zeros(len(edges) - 1)).tolist()
    return rates


def _overall_rate(rates: Iterable[float | None]) -> float | None:
    each = list(rates)
    total = sum(filter(None, each))
    return None if not total and None in each else total


class History:
    def __init__(self, engine: Engine, budget: Budget, ledger: Ledger, holdings: Holdings) -> None:
        self._sensors, self._budget = engine.sensors, budget
        self._ledger, self._holdings = ledger, holdings
        self.about: dict[str, Any] = {"info": asdict(engine.info()), "host": socket.gethostname()}
        self._started = self._opened = time.monotonic()
        self._open: defaultdict[_Row, Tally] = defaultdict(Tally)
        self._closed: deque[dict[_Row, Tally]] = deque(maxlen=_KEPT)
        self._points: deque[dict[str, Any]] = deque(maxlen=_KEPT)
        self._edges = deque([self._started], maxlen=_KEPT + 1)  # of the points' periods
        self._call_paces: dict[_Row, Pace] = {}
        self._error_paces: dict[_Row, Pace] = {}
        self._faults: dict[_Fault, tuple[int, float]] = {}  # the count, and the latest time
        self._spoiled = Spoiled(budget)
        self._conditions = asdict(self._sensors.conditions())
        ledger.books.append(self)

    def enter(self, outcome: Outcome, ended: float) -> None:
        model, precision, kernel = outcome.model, outcome.precision, outcome.kernel
        if model and kernel in ("model", "stream"):
            row = _Row(model, precision)
            self._spoiled.enter(outcome, ended)
        else:
            row = _Row(kernel=kernel)
        if outcome.is_reset:
            return
        self._open[row].enter(outcome, ended)
        _enter_pace(self._call_paces, row, ended)
        if outcome.code != "OK":
            _enter_pace(self._error_paces, row, ended)
        if outcome.code != "OK" or not outcome.is_finite:
            fault = _Fault(model, precision, kernel, outcome.code, outcome.reason)
            self._faults[fault] = self._faults.get(fault, (0, 0))[0] + 1, ended

    def forget(self, model: str) -> None:
        self._faults = {fault: seen for fault, seen in self._faults.items() if fault.model != model}

    def sample_if_due(self) -> None:
        now, budget = time.monotonic(), self._budget
        if now < self._opened + _PERIOD_SECONDS:
            return
        self._conditions = asdict(self._sensors.conditions())
        point = {"time": now, "memory": budget.used, "models": budget.store.bytes}
        self._ledger.settle()
        with self._ledger.lock:
            rows = dict(self._open)
            self._open, self._opened = defaultdict(Tally), now
            self._closed.append(rows)
            total = _overall(rows)
            self._points.append(point | self._conditions | total.latencies() | _worst(total))
            self._edges.append(now)
            self._spoiled.expire(now)
            if len(self._closed) > _IN_A_MINUTE:  # only the last minute has percentiles
                for tally in self._closed[-_IN_A_MINUTE - 1].values():
                    tally.buckets.clear()
            for paces in (self._call_paces, self._error_paces):
                for row in [row for row, pace in paces.items() if pace.latest < self._edges[0]]:
                    del paces[row]

    def as_dict(self) -> dict[str, Any]:
        self._ledger.settle()
        with self._ledger.lock:
            now, edges, points = time.monotonic(), list(self._edges), list(self._points)
            latest = {row: Tally([tally]) for row, tally in self._open.items()}
            periods, faults = [*self._closed, latest], dict(self._faults)
            rates = {row: pace.rate(now) for row, pace in self._call_paces.items()}
            # A call that comes late changes the rates of the points before it.
            calls = _summed_rates(self._call_paces.values(), edges)
            errors = _summed_rates(self._error_paces.values(), edges)
            failing = {r for r, p in self._error_paces.items() if now - p.latest < _RECENT_SECONDS}
            spoiled = {_Row(*model) for model in self._spoiled.models()}
        kept, minute = _by_row(periods), _by_row(periods[-_IN_A_MINUTE:])

        def figures(rate: float | None, recent: Tally, whole: Tally) -> dict[str, Any]:
            counts = {"calls": whole.calls, "errors": whole.errors, "nonFinite": whole.non_finite}
            return {"rate": rate} | counts | recent.latencies() | _worst(whole)

        budget = self._budget
        return self.about | {
            "now": now,
            "started": self._started,
            "stopping": budget.stopping,
            "running": budget.in_flight,
            "waiting": budget.waiting,
            "streams": budget.streams,
            "memory": budget.used,
            "conditions": self._conditions,
            "holdings": self._holdings.as_dict(),
            "spoiled": sorted({row.model for row in spoiled}),
            "failing": bool(failing),
            "points": [
                point | {"rate": rate, "errors": error_rate}
                for point, rate, error_rate in zip(points, calls, errors, strict=True)
            ],
            "overall": figures(_overall_rate(rates.values()), _overall(minute), _overall(kept)),
            "rows": [
                row._asdict()
                | {"failing": row in failing or row in spoiled}
                | figures(rates.get(row, 0), minute.get(row, Tally()), tally)
                for row, tally in kept.items()
            ],
            "faults": [
                fault._asdict() | {"count": count, "time": ended}
                for fault, (count, ended) in faults.items()
            ],
        }


def _by_row(periods: list[dict[_Row, Tally]]) -> dict[_Row, Tally]:
    rows = dict.fromkeys(row for period in periods for row in period)
    return {row: Tally(period[row] for period in periods if row in period) for row in rows}
