"""Steps a model frame by frame, at the pace of its source, and times each of its nodes."""

import math
from dataclasses import replace
from time import perf_counter, sleep

import numpy as np

from neonrpc._contract.errors import InvalidArgument, refuse
from neonrpc._contract.requests import Bench, Run
from neonrpc._contract.results import Benchmark, Result, Timed
from neonrpc._contract.tensors import FLOAT32, Array

from ..backend import native
from ..compiler.target import Payer
from ..sensors import Sensors
from .bench import BYTES_PER_LAP, MAX_LAPS, Planner, checked_threads, laps, percentiles
from .job import Job
from .model import Model
from .plan import Plan
from .step_labels import StepLabels

_LISTED_NODES = 1024
_WARM_UP_SECONDS = _NODE_SECONDS = 0.2
_LONGEST_SLEEP = 0.25  # how soon it notices that its client has gone


def plan_profile(
    request: Bench,
    payer: Payer,
    model: Model | None,
    planner: Planner,
    most_threads: int,
    sensors: Sensors,
) -> Job:
    threads = checked_threads(request, most_threads)
    if not (isinstance(request.call, Run) and model):
        raise InvalidArgument("profile needs a run of a model")
    if not 0 <= request.period <= request.seconds:
        raise refuse("period", request.period, f"0 to the {request.seconds:g} seconds that it runs")

    def run(payer: Payer, request: Bench, model: Model) -> Result:
        assert isinstance(request.call, Run)
        plan, context = planner(payer, request.call, model), native.Context(payer.context, threads)
        arguments, before = plan.arguments(request.call), sensors.conditions()
        _frames(context, plan, arguments, min(request.seconds / 10, _WARM_UP_SECONDS), 0)
        times = _frames(context, plan, arguments, request.seconds, request.period)
        after = sensors.conditions()
        seconds = min(request.seconds, _NODE_SECONDS)
        benchmark = Benchmark(
            measurements=_costliest(context, model, plan, arguments, seconds),
            threads=threads,
            before=before,
            after=after,
            resident_bytes=model.footprint.total_bytes,
            working_bytes=plan.need,
            arithmetic=plan.program.arithmetic,
        )
        return Result([np.array(each, FLOAT32) for each in times], benchmark=benchmark)

    plan = planner(payer, request.call, model)
    return Job(plan.need + sum(plan.output_bytes) + MAX_LAPS * BYTES_PER_LAP, (), run)


def _frames(
    context: native.Context, plan: Plan, arguments: tuple[Array, ...], seconds: float, period: float
) -> tuple[list[float], list[float]]:
    """Each frame's seconds of computing, and from when it was due. A late one delays the next."""
    computing: list[float] = []
    since_due: list[float] = []
    run, inputs = plan.run, arguments[: len(arguments) - len(plan.states)]
    most = min(math.floor(seconds / period + 1e-9), MAX_LAPS) if period > 1e-9 else MAX_LAPS
    start = ended = perf_counter()
    for frame in range(1, most + 1):
        due = start + frame * period if period else ended
        context.stop_if_cancelled()
        while (wait := due - perf_counter()) > 0:
            sleep(min(wait, _LONGEST_SLEEP))
            context.stop_if_cancelled()
        began = perf_counter()
        arguments = inputs + run(context, arguments)[plan.results :]
        ended = perf_counter()
        computing.append(ended - began)
        since_due.append(ended - due)
        if ended > start + seconds:
            break
    return computing, since_due


def _costliest(
    context: native.Context, model: Model, plan: Plan, arguments: tuple[Array, ...], seconds: float
) -> tuple[Timed, ...]:
    """A step that does the work of several nodes goes by the name of one."""
    owners = [origin._replace(weights="") for origin in plan.origins]
    labels, timed = StepLabels(model.chain, plan.facts), []
    for owner, own in laps(context, plan, arguments, owners, seconds).items():
        p50, p99 = percentiles(own)
        timed.append(replace(labels.of(owner), runs=len(own), p50=p50, p99=p99))
    timed.sort(key=lambda each: -each.p50)
    runs, p50, p99 = (
        max((t.runs for t in timed), default=1),
        sum(t.p50 for t in timed),
        sum(t.p99 for t in timed),
    )
    return (*timed[:_LISTED_NODES], Timed("total", runs, p50, p99, sum(plan.flops)))
