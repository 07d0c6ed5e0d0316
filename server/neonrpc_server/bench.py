"""Times a call on this machine, beside the peak of the unit that limits it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from neonrpc import InvalidArgument, LimitExceeded
from neonrpc._tensors import Array
from neonrpc._transport import Fields

from .backend import Context, native
from .engine import Engine, tensor_bytes
from .limits import MAX_BENCH_SECONDS
from .model import Model
from .operators import KERNELS

_MAX_LAPS = 50_000
_BYTES_PER_LAP = 128
# The read peak is taken on as many bytes as the work touches, so that it sees the same caches.
_LEAST_READ, _MOST_READ = 16 << 10, 32 << 20
_PEAK_TRIES, _PEAK_SECONDS = 5, 0.002


class _Part(NamedTuple):
    name: str
    flops: float
    bytes: int


class Subject(NamedTuple):
    """What is timed. A chain has a part for each layer, and calls `lap` after each."""

    parts: list[_Part]
    output_bytes: Sequence[int]
    scratch_bytes: int
    run: Callable[[Context, Callable[[], None]], Any]


def kernel_subject(threads: int, kernel: str, fields: Fields) -> Subject:
    plan = KERNELS[kernel](threads, **fields)
    moved = tensor_bytes(fields) + sum(plan.output_bytes)

    def run(context: Context, lap: Callable[[], None]) -> None:
        plan.run(context)
        lap()

    return Subject([_Part(kernel, plan.flops, moved)], plan.output_bytes, plan.scratch_bytes, run)


def model_subject(
    model: Model, x: Array, state: Sequence[Array] = (), lengths: Sequence[int] | None = None
) -> Subject:
    schedule = model.schedule(x)
    schedule.check(state, lengths)
    parts = [
        _Part(getattr(layer, "name", name), stage.flops, sum(sizes))
        for name, layer, stage, sizes in zip(
            model.names, model.layers, schedule.stages, pairwise(schedule.tensor_bytes), strict=True
        )
    ]
    return Subject(
        parts,
        schedule.output_bytes,
        schedule.scratch_bytes,
        lambda context, lap: schedule.run(context, x, state, lengths, lap),
    )


class Bench:
    def __init__(self, engine: Engine, seconds: float = 1.0, threads: int | None = None) -> None:
        if not seconds > 0:
            raise InvalidArgument(f"seconds is {seconds}; expected a positive number")
        if seconds > MAX_BENCH_SECONDS:
            raise LimitExceeded(f"seconds is {seconds:g}; the limit is {MAX_BENCH_SECONDS}")
        if threads is not None and not 1 <= threads <= engine.threads:
            raise InvalidArgument(
                f"threads is {threads}; expected 1 to the device's {engine.threads} (--threads)"
            )
        self._engine, self._seconds, self._threads = engine, seconds, threads or engine.threads

    def scratch_bytes(self, subject: Subject) -> int:
        self._engine.limits.check_tensor("the result", max(subject.output_bytes, default=0))
        running = sum(subject.output_bytes) + subject.scratch_bytes + _MAX_LAPS * _BYTES_PER_LAP
        return max(running, self._read_size(sum(part.bytes for part in subject.parts)))

    def run(self, context: Context, subject: Subject) -> Fields:
        """The fields of a Benchmark message."""
        context = native.Context(context, self._threads)
        before = self._engine.sensors.conditions()
        _laps(context, subject, self._seconds / 10)  # the warm-up
        runs = _laps(context, subject, self._seconds)
        parts, times = list(subject.parts), list(zip(*runs, strict=True))
        if len(parts) > 1:
            flops, moved = sum(part.flops for part in parts), sum(part.bytes for part in parts)
            parts.append(_Part("total", flops, moved))
            times.append(tuple(map(sum, runs)))
        measurements = [
            part._asdict() | _percentiles(own) for part, own in zip(parts, times, strict=True)
        ]
        del runs, times
        after = self._engine.sensors.conditions()
        fma_peak = self._fma_peak(context) if any(part.flops for part in parts) else 0
        for measurement, part in zip(measurements, parts, strict=True):
            measurement["peak"] = fma_peak if part.flops else self._read_peak(context, part.bytes)
        return {
            "measurements": measurements,
            "threads": self._threads,
            "before": before,
            "after": after,
        }

    def _fma_peak(self, context: Context) -> float:
        return _best_rate(lambda repeats: native.spin_fma(context, 1e6 * repeats))

    def _read_size(self, size: int) -> int:
        return min(max(size, _LEAST_READ * self._threads), _MOST_READ)

    def _read_peak(self, context: Context, size: int) -> float:
        values = np.ones(self._read_size(size) // 4, np.float32)
        return _best_rate(partial(native.stream_read, context, values))


def _laps(context: Context, subject: Subject, seconds: float) -> list[list[float]]:
    """For each run, the seconds that each part took. There is at least one run."""
    runs: list[list[float]] = []
    stamps: list[float] = []
    end = perf_counter() + seconds

    def lap() -> None:
        stamps.append(perf_counter())

    while not runs or (stamps[-1] < end and len(runs) * len(subject.parts) < _MAX_LAPS):
        context.stop_if_cancelled()
        stamps.clear()
        lap()
        subject.run(context, lap)
        runs.append([after - before for before, after in pairwise(stamps)])
    return runs


def _percentiles(times: Sequence[float]) -> Fields:
    ordered = sorted(times)
    p50, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
    return {"runs": len(ordered), "p50": p50, "p99": p99}


def _best_rate(work: Callable[[int], float]) -> float:
    """work(repeats) tells how much it did. It is repeated until it is long enough to time."""
    rates: list[float] = []
    repeats = 1
    while len(rates) < _PEAK_TRIES:
        start = perf_counter()
        amount = work(repeats)
        seconds = perf_counter() - start
        if seconds < _PEAK_SECONDS:
            repeats *= 2
        else:
            rates.append(amount / seconds)
    return max(rates)
