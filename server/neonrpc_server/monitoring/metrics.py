"""Prometheus metrics. docs/monitoring.md lists them, and their names are public."""

import math
import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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

# In seconds, from 10 µs to 30 s.
BOUNDS = [float(f"{step}e{power}") for power in range(-5, 2) for step in (1, 2, 3, 5)]
BOUNDS[-1] = math.inf
_PHASES = ("queue", "compute", "total")


def _new_histograms() -> list[list[float]]:
    """For each phase, the count in each bucket and then the sum."""
    return [[0.0] * (len(BOUNDS) + 1) for _ in _PHASES]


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


class Metrics(Collector):
    """Keeps plain counts under one lock: the library's own histograms lock six times a call."""

    def __init__(self, engine: Engine, budget: Budget) -> None:
        self._info, self._sensors, self._budget = engine.info(), engine.sensors, budget
        self._lock = threading.Lock()
        self._histograms: defaultdict[str, list[list[float]]] = defaultdict(_new_histograms)
        self._outcomes: Counter[tuple[str, str]] = Counter()
        self._received = self._sent = 0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def record(
        self, kernel: str, code: str, seconds: Sequence[float], received: int, sent: int
    ) -> None:
        with self._lock:
            self._outcomes[kernel, code] += 1
            self._received += received
            self._sent += sent
            for counts, phase in zip(self._histograms[kernel], seconds, strict=False):
                counts[bisect_left(BOUNDS, phase)] += 1
                counts[-1] += phase

    def snapshot(self) -> tuple[dict[str, list[list[float]]], dict[tuple[str, str], int]]:
        """Each kernel's histograms, and the calls by kernel and status."""
        with self._lock:
            histograms = {
                kernel: [list(counts) for counts in phases]
                for kernel, phases in self._histograms.items()
            }
            return histograms, dict(self._outcomes)

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._occupancy()
        yield from self._board()

    def _traffic(self) -> list[Metric]:
        durations = HistogramMetricFamily(
            "neonrpc_request_duration_seconds",
            "Time in each phase of a call.",
            labels=["kernel", "phase"],
        )
        outcomes = CounterMetricFamily(
            "neonrpc_requests", "Calls and stream steps, by gRPC status.", labels=["kernel", "code"]
        )
        bounds = [floatToGoString(bound) for bound in BOUNDS]  # type: ignore[no-untyped-call]
        histograms, counted = self.snapshot()
        for kernel, phases in histograms.items():
            for phase, counts in zip(_PHASES, phases, strict=True):
                durations.add_metric(
                    [kernel, phase], list(zip(bounds, accumulate(counts), strict=False)), counts[-1]
                )
        for labels, count in counted.items():
            outcomes.add_metric(labels, count)
        moved: dict[str, float] = {"received": self._received, "sent": self._sent}
        return [
            durations,
            outcomes,
            _family(
                CounterMetricFamily, "transferred_bytes", "Bytes of messages.", "direction", moved
            ),
        ]

    def _occupancy(self) -> Iterator[Metric]:
        budget, store = self._budget, self._budget.store
        for name, text, value in (
            ("calls_in_flight", "Calls that have been admitted and not finished.", budget.calls),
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
                "Each group of cores' current frequency.",
                "policy",
                self._sensors.frequencies(),
            ),
            (
                "throttled",
                "1 while a Raspberry Pi's firmware reports this condition.",
                "reason",
                self._sensors.throttling(),
            ),
        ):
            if values:
                yield _family(GaugeMetricFamily, name, text, label, values)
