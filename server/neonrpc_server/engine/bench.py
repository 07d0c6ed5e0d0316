"""Times a call on this machine, beside the peak of the unit that limits it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import add
from time import perf_counter
from typing import Any, TypeAlias, TypeVar

from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.requests import Bench, Run
from neonrpc._contract.results import Benchmark, Result, Timed
from neonrpc._contract.tensors import Array

from ..backend import native
from ..compiler.front_end.kernels import KERNELS, split
from ..compiler.target import Payer
from ..limits import MAX_BENCH_SECONDS
from ..sensors import Sensors
from .job import Job
from .model import Model
from .peaks import fma_peak, read_peak, read_size
from .plan import Plan

T = TypeVar("T")
MAX_LAPS = 50_000
BYTES_PER_LAP = 128
_SHORTEST = 1e-9  # a coarse clock may not move at all, and a part may have no step
Planner: TypeAlias = Callable[[Payer, Any, Model | None], Plan]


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
    request: Bench,
    payer: Payer,
    model: Model | None,
    planner: Planner,
    most_threads: int,
    sensors: Sensors,
) -> Job:
    seconds, threads = request.seconds, checked_threads(request, most_threads)
    if request.period:
        raise InvalidArgument("period needs profile")

    def run(payer: Payer, request: Bench, model: Model | None) -> Result:
        call: Any = request.call
        plan, context = planner(payer, call, model), native.Context(payer.context, threads)
        names = model.chain.names if model else [KERNELS[type(call)].__name__]
        arguments = plan.arguments(call) if type(call) is Run else split(call)[1]
        before, layers = sensors.conditions(), [origin.layer for origin in plan.origins]
        laps(context, plan, arguments, layers, seconds / 10)  # the warm-up
        times = laps(context, plan, arguments, layers, seconds)
        del arguments
        after, parts = sensors.conditions(), _parts(plan, names, times)
        del times
        products = fma_peak(context, threads) if any(part.flops for part in parts) else 0
        measurements = [
            replace(part, peak=products if part.flops else read_peak(context, threads, part.bytes))
            for part in parts
        ]
        return Result(
            benchmark=Benchmark(
                measurements=tuple(measurements),
                threads=threads,
                before=before,
                after=after,
                arithmetic=plan.program.arithmetic,
            )
        )

    plan = planner(payer, request.call, model)
    running = plan.need + (0 if model else plan.program.table_bytes) + MAX_LAPS * BYTES_PER_LAP
    reading = plan.input_bytes + read_size(sum(plan.facts.moved_bytes), threads)
    return Job(max(running, reading), (), run)


def _parts(plan: Plan, names: Sequence[str], times: Mapping[int, Sequence[float]]) -> list[Timed]:
    """A layer that has no step of its own, being a view or fused into another's, moves nothing."""
    totals = [sum(each) for each in zip(*times.values(), strict=True)] or [0.0]
    parts = []
    for layer, name in enumerate(names):
        flops = sum(
            n for n, origin in zip(plan.flops, plan.origins, strict=True) if origin.layer == layer
        )
        size = plan.facts.moved_bytes[layer] if layer in times else 0
        parts.append(Timed(name, len(totals), *percentiles(times.get(layer, [0.0])), flops, size))
    if parts[1:]:
        flops, size = sum(part.flops for part in parts), sum(part.bytes for part in parts)
        parts.append(Timed("total", len(totals), *percentiles(totals), flops, size))
    return parts


def laps(
    context: native.Context,
    plan: Plan,
    arguments: tuple[Array, ...],
    owners: Sequence[T],
    seconds: float,
) -> dict[T, list[float]]:
    """Given each step's owner, the seconds that each owner's steps took in each run."""
    ends = [end for end, owner in enumerate(owners, 1) if owners[end : end + 1] != [owner]]
    times: dict[T, list[float]] = {owner: [] for owner in owners}
    runs: list[list[float]] = []
    stop = perf_counter() + seconds
    while not runs or (perf_counter() < stop and len(runs) * max(len(ends), 1) < MAX_LAPS):
        context.stop_if_cancelled()
        runs.append(plan.time(context, arguments, ends))
    for end, own in zip(ends, zip(*runs, strict=True), strict=True):
        so_far = times[owners[end - 1]] or [0.0] * len(runs)
        times[owners[end - 1]] = list(map(add, so_far, own))
    return times


def percentiles(times: Sequence[float]) -> tuple[float, float]:
    ordered = sorted(times)
    p50, p99 = (
        max(ordered[math.ceil(share * len(ordered)) - 1], _SHORTEST) for share in (0.5, 0.99)
    )
    return p50, p99
