"""What the board holds, as the page lists it and as the metrics count it."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Protocol

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..engine.budget import Budget
from .names import FolderNames, Names

_MOST_LISTED = 200  # of clients' models, which may be tiny and countless


class Folder(Protocol):
    """The models that the server loads by itself."""

    @property
    def is_ready(self) -> bool: ...

    @property
    def names(self) -> FolderNames: ...

    def problems(self) -> dict[str, str]:
        """Why each file that failed to load did so."""


class Holdings(Collector):
    def __init__(self, budget: Budget, folder: Folder) -> None:
        self._budget, self._folder = budget, folder
        self._names, self._lock = Names(folder.names), threading.Lock()

    def as_dict(self) -> dict[str, Any]:
        held, evictions = self._budget.inventory(), self._budget.evictions()
        clients = sorted((e for e in held if e.source == "client"), key=lambda e: -e.nbytes)
        listed = [each for each in held if each.source != "client"] + clients[:_MOST_LISTED]
        resident = {(each.name, each.precision) for each in clients}
        return {
            "ready": self._folder.is_ready,
            "held": [
                asdict(each)
                | {
                    "model_id": each.model_id[:12],  # the whole id is enough to call it
                    "evictions": evictions.get((each.name, each.precision), 0)
                    if each.source == "client"
                    else 0,
                }
                for each in listed
            ],
            "unlisted": len(held) - len(listed),
            "evicted": [
                {"name": name, "precision": precision, "evictions": count}
                for (name, precision), count in evictions.items()
                if (name, precision) not in resident
            ],
            "problems": [
                {"file": file, "reason": reason} for file, reason in self._folder.problems().items()
            ],
        }

    def collect(self) -> Iterator[Metric]:
        memory, streams = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        with self._lock:
            now = time.monotonic()
            for each in self._budget.inventory():
                key = self._names.label(each.name, now), each.source, each.precision
                memory[key] += each.nbytes
                streams[key] += each.streams
        for name, text, values in (
            ("memory_bytes", "What a resident model takes, shared weights included.", memory),
            ("streams_open", "A resident model's open streams.", streams),
        ):
            gauge = GaugeMetricFamily(
                f"neonrpc_model_{name}", text, labels=["model", "source", "precision"]
            )
            for labels, value in values.items():
                gauge.add_metric(labels, value)
            yield gauge

        evicted = CounterMetricFamily(
            "neonrpc_model_evicted",
            "Times that a model was dropped to make room.",
            labels=["model", "precision"],
        )
        for labels, count in self._budget.evictions().items():
            evicted.add_metric(labels, count)
        yield evicted

        failed = GaugeMetricFamily(
            "neonrpc_model_file_failed",
            "1 for each file in the folder that failed to load.",
            labels=["file"],
        )
        for file in self._folder.problems():
            failed.add_metric([file], 1)
        yield failed
