"""What this machine can do at best, for a benchmark's rates to be set against."""

from collections.abc import Callable
from functools import lru_cache, partial
from time import perf_counter

import numpy as np

from ..backend import native

# The read peak is taken on as many bytes as the work touches, so that it sees the same caches.
_LEAST_READ, _MOST_READ = 16 << 10, 32 << 20
_TRY_SECONDS, _FIRST_TRIES, _LATER_TRIES = 0.002, 60, 5


def read_size(size: int, threads: int) -> int:
    return min(max(size, _LEAST_READ * threads), _MOST_READ)


def fma_peak(context: native.Context, threads: int) -> float:
    return _peak(_record(threads, 0), lambda repeats: native.spin_fma(context, 1e6 * repeats))


def read_peak(context: native.Context, threads: int, size: int) -> float:
    values = np.ones(read_size(size, threads) // 4, np.float32)
    return _peak(_record(threads, values.size), partial(native.stream_read, context, values))


@lru_cache(maxsize=256)
def _record(threads: int, values: int) -> list[float]:
    """Holds the best rate so far. Noise only ever lowers a rate, so the best is steady."""
    return [0.0]


def _peak(record: list[float], work: Callable[[int], float]) -> float:
    """work(repeats) tells how much it did. It is repeated until it is long enough to time."""
    repeats, tries = 1, _LATER_TRIES if record[0] else _FIRST_TRIES
    while tries:
        start = perf_counter()
        amount = work(repeats)
        seconds = perf_counter() - start
        record[0] = max(record[0], amount / seconds)
        if seconds < _TRY_SECONDS:
            repeats *= 2
        else:
            tries -= 1
    return record[0]
