"""Prometheus metrics. docs/monitoring.md lists them, and their names are public."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..engine.budget import Budget
from ..engine.engine import Engine
from ..engine.outcome import Outcome
from .holdings import Holdings
from .ledger import Ledger

# In seconds, from 10 µs to 30 s.
_BOUNDS = [float(f"{step}e{power}") for power in range(-5, 2) for step in (1, 2, 3, 5)]
_BOUNDS[-1] = math.inf
_BOUND_TEXTS = [floatToGoString(bound) for bound in _BOUNDS]  # type: ignore[no-untyped-call]
_PHASES = ("queue", "compute", "total")


def _new_histograms() -> list[list[float]]:
    """For each phase, the count in each bucket and then the sum."""
    return [[0.0] * (len(_BOUNDS) + 1) for _ in _PHASES]


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    text: str,
    label: str,
    values: dict[str, float],
) -> Metric:
    family = kind(f"neonrpc_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _Traffic:
    """Plain counts by one label: the library's own histograms lock six times a call."""

    def __init__(self) -> None:
        self._histograms: defaultdict[str, list[list[float]]] = defaultdict(_new_histograms)
        self._codes: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def enter(self, key: str, outcome: Outcome) -> None:
        self._codes[key][outcome.code] += 1
        if outcome.total is not None:
            phases = outcome.queue, outcome.compute, outcome.total
            for counts, seconds in zip(self._histograms[key], phases, strict=False):
                counts[bisect_left(_BOUNDS, seconds)] += 1
                counts[-1] += seconds

    def forget(self, key: str) -> None:
        self._histograms.pop(key, None)
        self._codes.pop(key, None)

    def families(self, label: str, durations: str, requests: str) -> list[Metric]:
        timed = HistogramMetricFamily(
            durations, "Time in each phase of a call that ran.", labels=[label, "phase"]
        )
        counted = CounterMetricFamily(
            requests, "Calls and stream steps, by gRPC status.", labels=[label, "code"]
        )
        for key, phases in self._histograms.items():
            for phase, counts in zip(_PHASES, phases, strict=True):
                buckets = list(zip(_BOUND_TEXTS, accumulate(counts), strict=False))
                timed.add_metric([key, phase], buckets, counts[-1])
        for key, codes in self._codes.items():
            for code, count in codes.items():
                counted.add_metric([key, code], count)
        return [timed, counted]


class Metrics(Collector):
    def __init__(self, engine: Engine, budget: Budget, ledger: Ledger, holdings: Holdings) -> None:
        self._info, self._sensors, self._budget = engine.info(), engine.sensors, budget
        self._ledger = ledger
        self._kernels, self._models = _Traffic(), _Traffic()
        self._non_finite: defaultdict[str, float] = defaultdict(float)
        self._moved = {"received": 0.0, "sent": 0.0}
        ledger.books.append(self)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self.registry.register(holdings)
        ProcessCollector(registry=self.registry)

    def enter(self, outcome: Outcome, ended: float) -> None:
        if outcome.is_reset:
            return
        self._kernels.enter(outcome.kernel, outcome)
        self._moved["received"] += outcome.received
        self._moved["sent"] += outcome.sent
        if outcome.model and outcome.kernel in ("model", "stream"):
            self._models.enter(outcome.model, outcome)
            self._non_finite[outcome.model] += not outcome.is_finite

    def forget(self, model: str) -> None:
        self._models.forget(model)
        self._non_finite.pop(model, None)

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._occupancy()
        yield from self._board()

    def _traffic(self) -> list[Metric]:
        self._ledger.settle()
        with self._ledger.lock:
            return [
                *self._kernels.families(
                    "kernel", "neonrpc_request_duration_seconds", "neonrpc_requests"
                ),
                *self._models.families(
                    "model", "neonrpc_model_duration_seconds", "neonrpc_model_requests"
                ),
                _family(
                    CounterMetricFamily,
                    "model_nonfinite_results",
                    "Calls and steps that left a NaN or an infinity in a result or the state.",
                    "model",
                    self._non_finite,
                ),
                _family(
                    CounterMetricFamily,
                    "transferred_bytes",
                    "Bytes of messages.",
                    "direction",
                    self._moved,
                ),
            ]

    def _occupancy(self) -> Iterator[Metric]:
        budget, store = self._budget, self._budget.store
        for name, text, value in (
            ("calls_in_flight", "Calls and stream steps that are under way.", budget.in_flight),
            ("calls_waiting", "Calls in the queue.", budget.waiting),
            ("streams_open", "Open streams.", budget.streams),
            (
                "memory_used_bytes",
                "The part of the budget that is reserved, models included.",
                budget.used,
            ),
            ("memory_budget_bytes", "The whole budget.", budget.limits.memory_budget_bytes),
            ("models_resident", "Models held.", len(store)),
            ("models_resident_bytes", "The part of the budget that models hold.", store.bytes),
        ):
            yield GaugeMetricFamily(f"neonrpc_{name}", text, value)
        for name, text, value in (
            ("model_hits", "Calls that found their model resident.", store.hits),
            ("model_misses", "Calls that had to send their model again.", store.misses),
            ("model_evictions", "Models dropped to make room.", store.evictions),
        ):
            yield CounterMetricFamily(f"neonrpc_{name}", text, value)

    def _board(self) -> Iterator[Metric]:
        labels = ["version", "backend", "machine", "cpu"]
        build = GaugeMetricFamily(
            "neonrpc_build_info", "What is running, and on what.", labels=labels
        )
        build.add_metric([getattr(self._info, label) for label in labels], 1)
        yield build
        for name, text, label, values in (
            (
                "temperature_celsius",
                "Each thermal zone's temperature.",
                "zone",
                self._sensors.temperatures(),
            ),
            (
                "cpu_frequency_hertz",
                "Each group of cores' frequency, absent while a Pi's firmware overrides it.",
                "policy",
                self._sensors.frequencies(),
            ),
            (
                "throttled",
                "1 while this condition slows the board, and absent where it cannot be known.",
                "reason",
                self._sensors.throttling(),
            ),
        ):
            if values:
                yield _family(GaugeMetricFamily, name, text, label, values)
