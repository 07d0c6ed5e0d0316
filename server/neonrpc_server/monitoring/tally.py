"""Sums up calls finely enough for the live page: Prometheus's buckets are too coarse for it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..engine.outcome import Outcome

_BUCKETS_PER_E = 50  # each is 2% wide, so its middle is within 1% of any time in it


class Worst(NamedTuple):
    seconds: float
    time: float
    bytes: int  # of its request and its reply
    name: str


class Tally:
    __slots__ = ("buckets", "calls", "compute", "errors", "non_finite", "queue", "worst")

    def __init__(self, parts: Iterable["Tally"] = ()) -> None:
        self.buckets: Counter[int] = Counter()  # of the calls that ran
        self.calls = self.errors = self.non_finite = 0
        self.queue = self.compute = 0.0
        self.worst: Worst | None = None
        for part in parts:
            self.buckets.update(part.buckets)
            self.calls += part.calls
            self.errors += part.errors
            self.non_finite += part.non_finite
            self.queue += part.queue
            self.compute += part.compute
            self.worst = max(filter(None, (self.worst, part.worst)), default=None)

    def enter(self, outcome: Outcome, now: float) -> None:
        self.calls += 1
        if outcome.code != "OK":
            self.errors += 1
        elif not outcome.is_finite:
            self.non_finite += 1
        if seconds := outcome.total:
            self.buckets[math.floor(math.log(seconds) * _BUCKETS_PER_E)] += 1
            self.queue += outcome.queue
            self.compute += outcome.compute
            if self.worst is None or seconds > self.worst.seconds:
                size = outcome.received + outcome.sent
                self.worst = Worst(seconds, now, size, outcome.model or outcome.kernel)

    def latencies(self) -> dict[str, float]:
        """Percentiles by nearest rank, and means."""
        ran, seen = self.buckets.total(), 0
        if not (ran and self.worst):
            return {}
        found = {"queue": self.queue / ran, "compute": self.compute / ran}
        wanted = [99, 95, 50]
        for bucket, count in sorted(self.buckets.items()):
            seen += count
            while wanted and 100 * seen >= wanted[-1] * ran:
                middle = math.exp((bucket + 0.5) / _BUCKETS_PER_E)
                found[f"p{wanted.pop()}"] = min(middle, self.worst.seconds)
        return found
