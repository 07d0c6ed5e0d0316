"""Times a call on this machine, beside the peak of the unit that limits it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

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
from .peaks import fma_peak, read_peak, read_size
from .runs import checked_schedule

MAX_LAPS = 50_000
BYTES_PER_LAP = 128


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


def checked_threads(request: Bench, most_threads: int) -> int:
    """Checks its seconds too."""
    seconds, threads = request.seconds, most_threads if request.threads is None else request.threads
    if not seconds > 0:
        raise InvalidArgument(f"seconds is {seconds}; expected a positive number")
    if seconds > MAX_BENCH_SECONDS:
        raise LimitExceeded(f"seconds is {seconds:g}; the limit is {MAX_BENCH_SECONDS}")
    if not 1 <= threads <= most_threads:
        raise InvalidArgument(
            f"threads is {threads}; expected 1 to the device's {most_threads} (--threads)"
        )
    return threads


def plan_bench(
    request: Bench, model: Chain | None, most_threads: int, sensors: Sensors
) -> tuple[Job, Sequence[int]]:
    """The job, and the sizes of the results that it throws away."""
    seconds, threads = request.seconds, checked_threads(request, most_threads)
    if request.period:
        raise InvalidArgument("period needs profile")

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
    reading = sum(compiled.input_bytes) + read_size(sum(part.bytes for part in parts), threads)
    return Job(max(need + MAX_LAPS * BYTES_PER_LAP, reading), (), run), compiled.output_bytes


def _measure(
    context: Context, subject: _Subject, seconds: float, threads: int, sensors: Sensors
) -> Benchmark:
    before, parts = sensors.conditions(), list(subject.parts)
    arguments, ends = subject.arguments(), [part.end for part in parts]
    laps(context, subject.compiled, arguments, ends, seconds / 10)  # the warm-up
    runs = laps(context, subject.compiled, arguments, ends, seconds)
    times = list(zip(*runs, strict=True))
    if len(parts) > 1:
        parts.append(Part("total", sum(p.flops for p in parts), sum(p.bytes for p in parts), 0))
        times.append(tuple(map(sum, runs)))
    count, ranked = len(runs), list(map(percentiles, times))
    del runs, times, arguments
    after = sensors.conditions()
    products = fma_peak(context, threads) if any(part.flops for part in parts) else 0
    measurements = [
        Timed(
            name,
            count,
            p50,
            p99,
            flops,
            size,
            products if flops else read_peak(context, threads, size),
        )
        for (name, flops, size, _), (p50, p99) in zip(parts, ranked, strict=True)
    ]
    return Benchmark(measurements=tuple(measurements), threads=threads, before=before, after=after)


def laps(
    context: Context,
    compiled: Compiled,
    arguments: tuple[Array, ...],
    ends: Sequence[int],
    seconds: float,
) -> list[list[float]]:
    """For each run, the seconds that each part took. There is at least one run."""
    runs: list[list[float]] = []
    end = perf_counter() + seconds
    while not runs or (perf_counter() < end and len(runs) * max(len(ends), 1) < MAX_LAPS):
        context.stop_if_cancelled()
        runs.append(compiled.time(context, arguments, ends))
    return runs


def percentiles(times: Sequence[float]) -> tuple[float, float]:
    ordered = sorted(times)
    p50, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
    return p50, p99
