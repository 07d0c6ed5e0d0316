"""The last minutes of the metrics, so that the live page has something to show when it opens."""

import time
from collections import deque
from dataclasses import asdict
from itertools import accumulate
from typing import Any

from ..engine.budget import Budget
from ..engine.engine import Engine
from .metrics import BOUNDS, Metrics

PERIOD_SECONDS = 2
_KEPT_SECONDS, _SUMMARY_SECONDS = 300, 60

Counts = list[float]  # the calls in each bucket, their total seconds, queue, compute and errors
_QUEUE, _COMPUTE, _ERRORS = -3, -2, -1


def _quantile(counts: Counts, share: float) -> float:
    """Interpolated within its bucket, as Prometheus does it."""
    totals = list(accumulate(counts[: len(BOUNDS)]))
    rank = share * totals[-1]
    index = next(index for index, total in enumerate(totals) if total >= rank)
    if index == len(BOUNDS) - 1:
        return BOUNDS[-2]
    low = BOUNDS[index - 1] if index else 0
    return BOUNDS[index] - (BOUNDS[index] - low) * (totals[index] - rank) / counts[index]


def _summary(parts: list[Counts], seconds: float) -> dict[str, float]:
    counts = [sum(column) for column in zip(*parts, strict=True)]
    calls = sum(counts[: len(BOUNDS)])
    if not calls:
        return {"rate": 0, "errors": 0}
    return {f"p{percent}": _quantile(counts, percent / 100) for percent in (50, 95, 99)} | {
        "rate": calls / seconds,
        "errors": counts[_ERRORS] / seconds,
        "queue": counts[_QUEUE] / calls,
        "compute": counts[_COMPUTE] / calls,
    }


def _overall(changes: dict[str, Counts], seconds: float) -> dict[str, float]:
    """Loads and benchmarks are slow by nature, and would flatten every other call in a chart."""
    usual = [counts for kernel, counts in changes.items() if kernel not in ("load", "bench")]
    return _summary(usual, seconds)


class History:
    def __init__(self, engine: Engine, budget: Budget, metrics: Metrics) -> None:
        self._info, self._sensors = asdict(engine.info()), engine.sensors
        self._budget, self._metrics = budget, metrics
        self._points: deque[dict[str, Any]] = deque(maxlen=_KEPT_SECONDS // PERIOD_SECONDS)
        self._recent: deque[tuple[float, dict[str, Counts]]] = deque(
            [(time.monotonic(), {})], _SUMMARY_SECONDS // PERIOD_SECONDS + 1
        )

    def _totals(self) -> dict[str, Counts]:
        histograms, outcomes = self._metrics.snapshot()
        totals = {
            kernel: [*total, queue[-1], compute[-1], 0]
            for kernel, (queue, compute, total) in histograms.items()
        }
        for (kernel, code), count in outcomes.items():
            totals[kernel][_ERRORS] += count * (code != "OK")
        return totals

    def _since(self, index: int) -> tuple[dict[str, Counts], float]:
        """What each kernel did between that sample and the latest, and the seconds between."""
        recent = list(self._recent)
        (then, old), (now, new) = recent[index], recent[-1]
        changes = {
            kernel: [a - b for a, b in zip(counts, old.get(kernel, [0] * len(counts)), strict=True)]
            for kernel, counts in new.items()
            if counts != old.get(kernel)
        }
        return changes, now - then

    def sample_if_due(self) -> None:
        now, budget = time.monotonic(), self._budget
        if now < self._recent[-1][0] + PERIOD_SECONDS:
            return
        self._recent.append((now, self._totals()))
        changes, seconds = self._since(-2)
        occupancy = {
            "time": now,
            "memory": budget.used,
            "models": budget.store.bytes,
            "running": budget.calls,
            "waiting": budget.waiting,
            "streams": budget.streams,
        }
        traffic = _overall(changes, seconds)
        self._points.append(occupancy | traffic | asdict(self._sensors.conditions()))

    def as_dict(self) -> dict[str, Any]:
        changes, seconds = self._since(0)
        return {
            "info": self._info,
            "now": time.monotonic(),
            "points": list(self._points),
            "overall": _overall(changes, seconds),
            "kernels": {kernel: _summary([counts], seconds) for kernel, counts in changes.items()},
        }
