"""Timing, and the verdict on each target."""

import ctypes
import platform
import statistics
import time
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, NamedTuple


def spare_everyone_page_faults() -> None:
    """Keeps freed memory in the process, so that no library pays the kernel for its results."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def take_turns(
    runs: dict[str, Callable[[], Any]], rounds: int = 9, seconds: float = 0.02
) -> dict[str, float]:
    """Each one's median time, over rounds in which all take turns, so that drift hits all alike."""
    medians: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            run()  # brings its data back into the cache
            stamps = [time.perf_counter()]
            while stamps[-1] - stamps[0] < seconds:
                run()
                stamps.append(time.perf_counter())
            medians[name].append(
                statistics.median(after - before for before, after in pairwise(stamps))
            )
    return {name: statistics.median(times) for name, times in medians.items()}


class Goal(NamedTuple):
    """For speed-ups over the best peer."""

    mean: float
    least: float | None = None


class Targets:
    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, what: str, value: float, target: float) -> None:
        self._report(what, value, f"at least {target:g}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._report(what, value, f"at most {target:g}", value <= target)

    def speed_ups(self, what: str, ratios: Collection[float], goal: Goal | None) -> None:
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        if goal:
            self.at_least(f"{what}: geometric mean", mean, goal.mean)
            if goal.least:
                self.at_least(f"{what}: least", least, goal.least)
        else:
            print(f"       {what}: geometric mean {mean:.3g}, least {least:.3g}")

    def _report(self, what: str, value: float, target: str, met: bool) -> None:
        self.missed += not met
        print(f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} ({target})", flush=True)
