"""Times a call on this machine, beside the peak of the unit that limits it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.requests import Bench, Load, Run
from neonrpc._contract.results import Benchmark, Result, Timed
from neonrpc._contract.tensors import Array

from ..backend import Context, native
from ..compiler.chain import Chain, Part
from ..compiler.kernels import KERNELS, compile_kernel, split
from ..limits import MAX_BENCH_SECONDS
from ..program.compiled import Compiled
from ..sensors import Sensors
from .job import Job
from .runs import checked_schedule

_MAX_LAPS = 50_000
_BYTES_PER_LAP = 128
# The read peak is taken on as many bytes as the work touches, so that it sees the same caches.
_LEAST_READ, _MOST_READ = 16 << 10, 32 << 20
_PEAK_TRIES, _PEAK_SECONDS = 5, 0.002


class _Subject(NamedTuple):
    """What is timed. A chain has a part for each layer."""

    compiled: Compiled
    parts: Sequence[Part]
    need: int
    arguments: Callable[[], tuple[Array, ...]]


def _subject(request: Bench, model: Chain | None, threads: int) -> _Subject:
    call = request.call
    if isinstance(call, Run):
        assert model
        schedule = checked_schedule(call, model)
        arguments = partial(
            schedule.arguments, (call.x, *call.more_inputs), call.state, call.lengths
        )
        return _Subject(schedule.compiled, schedule.parts, model.need(schedule), arguments)
    if isinstance(call, Load | Bench | memoryview):
        raise InvalidArgument("call must be a kernel's call, or run")
    compiled, inputs = compile_kernel(threads, call), split(call)[1]
    moved = sum(compiled.input_bytes) + sum(compiled.output_bytes)
    part = Part(KERNELS[type(call)].__name__, compiled.flops, moved, len(compiled.program))
    return _Subject(compiled, [part], compiled.need, lambda: inputs)


def plan_bench(
    request: Bench, model: Chain | None, most_threads: int, sensors: Sensors
) -> tuple[Job, Sequence[int]]:
    """The job, and the sizes of the results that it throws away."""
    seconds, threads = request.seconds, most_threads if request.threads is None else request.threads
    if not seconds > 0:
        raise InvalidArgument(f"seconds is {seconds}; expected a positive number")
    if seconds > MAX_BENCH_SECONDS:
        raise LimitExceeded(f"seconds is {seconds:g}; the limit is {MAX_BENCH_SECONDS}")
    if not 1 <= threads <= most_threads:
        raise InvalidArgument(
            f"threads is {threads}; expected 1 to the device's {most_threads} (--threads)"
        )

    def run(context: Context, request: Bench, model: Chain | None) -> Result:
        try:
            subject = _subject(request, model, most_threads)
            return Result(
                benchmark=_measure(
                    native.Context(context, threads), subject, seconds, threads, sensors
                )
            )
        finally:
            if model:
                model.recount()

    compiled, parts, need, _ = _subject(request, model, most_threads)
    reading = sum(compiled.input_bytes) + _read_size(sum(part.bytes for part in parts), threads)
    return Job(max(need + _MAX_LAPS * _BYTES_PER_LAP, reading), (), run), compiled.output_bytes


def _measure(
    context: Context, subject: _Subject, seconds: float, threads: int, sensors: Sensors
) -> Benchmark:
    before, parts = sensors.conditions(), list(subject.parts)
    _laps(context, subject, seconds / 10)  # the warm-up
    runs = _laps(context, subject, seconds)
    times = list(zip(*runs, strict=True))
    if len(parts) > 1:
        parts.append(Part("total", sum(p.flops for p in parts), sum(p.bytes for p in parts), 0))
        times.append(tuple(map(sum, runs)))
    count, percentiles = len(runs), list(map(_percentiles, times))
    del runs, times
    after = sensors.conditions()
    fma_peak = _fma_peak(context) if any(part.flops for part in parts) else 0
    measurements = [
        Timed(
            name,
            count,
            p50,
            p99,
            flops,
            size,
            fma_peak if flops else _read_peak(context, _read_size(size, threads)),
        )
        for (name, flops, size, _), (p50, p99) in zip(parts, percentiles, strict=True)
    ]
    return Benchmark(measurements=tuple(measurements), threads=threads, before=before, after=after)


def _laps(context: Context, subject: _Subject, seconds: float) -> list[list[float]]:
    """For each run, the seconds that each part took. There is at least one run."""
    runs: list[list[float]] = []
    arguments, ends = subject.arguments(), [part.end for part in subject.parts]
    end = perf_counter() + seconds
    while not runs or (perf_counter() < end and len(runs) * len(ends) < _MAX_LAPS):
        context.stop_if_cancelled()
        runs.append(subject.compiled.time(context, arguments, ends))
    return runs


def _percentiles(times: Sequence[float]) -> list[float]:
    ordered = sorted(times)
    return [ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99)]


def _fma_peak(context: Context) -> float:
    return _best_rate(lambda repeats: native.spin_fma(context, 1e6 * repeats))


def _read_size(size: int, threads: int) -> int:
    return min(max(size, _LEAST_READ * threads), _MOST_READ)


def _read_peak(context: Context, size: int) -> float:
    return _best_rate(partial(native.stream_read, context, np.ones(size // 4, np.float32)))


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
