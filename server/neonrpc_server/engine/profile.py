"""Steps a graph frame by frame, at the pace of its source, and times each of its nodes."""

import math
from collections.abc import Sequence
from time import perf_counter, sleep

import numpy as np

from neonrpc._contract.errors import InvalidArgument, refuse
from neonrpc._contract.requests import Bench, Run
from neonrpc._contract.results import Benchmark, Result, Timed
from neonrpc._contract.tensors import FLOAT32, Array

from ..backend import Context, native
from ..compiler.chain import Chain, Schedule
from ..compiler.graph import Graph
from ..sensors import Sensors
from .bench import BYTES_PER_LAP, MAX_LAPS, checked_threads, laps, percentiles
from .job import Job
from .runs import checked_schedule, run_schedule

_LISTED_NODES = 32
_WARM_UP_SECONDS = _NODE_SECONDS = 0.2
_LONGEST_SLEEP = 0.25  # how soon it notices that its client has gone


def plan_profile(
    request: Bench, model: Chain | None, most_threads: int, sensors: Sensors
) -> tuple[Job, Sequence[int]]:
    """The job, and the sizes of the results that it throws away."""
    threads, call = checked_threads(request, most_threads), request.call
    if not (isinstance(call, Run) and model and model.kind == Graph.name):
        raise InvalidArgument("profile needs a run of a model that is one graph")
    if not 0 <= request.period <= request.seconds:
        raise refuse("period", request.period, f"0 to the {request.seconds:g} seconds that it runs")

    def run(context: Context, request: Bench, model: Chain) -> Result:
        return _profile(native.Context(context, threads), request, model, threads, sensors)

    schedule = checked_schedule(call, model)
    compiled = schedule.compiled
    held = 4 * sum(compiled.input_bytes) + sum(compiled.output_bytes)  # as floats, and a last state
    job = Job(model.need(schedule) + held + MAX_LAPS * BYTES_PER_LAP, (), run)
    return job, compiled.output_bytes


def _profile(
    context: Context, request: Bench, model: Chain, threads: int, sensors: Sensors
) -> Result:
    call, (graph,) = request.call, model.layers
    assert isinstance(call, Run)
    assert isinstance(graph, Graph)
    schedule, before = checked_schedule(call, model), sensors.conditions()
    arguments = schedule.arguments((call.x, *call.more_inputs), call.state)
    run_schedule(context, model, schedule, arguments)
    _frames(context, schedule, arguments, min(request.seconds / 10, _WARM_UP_SECONDS), 0)
    times = _frames(context, schedule, arguments, request.seconds, request.period)
    after = sensors.conditions()
    floats = tuple(array.astype(FLOAT32, copy=False) for array in arguments)
    benchmark = Benchmark(
        measurements=_costliest(context, graph, floats, min(request.seconds, _NODE_SECONDS)),
        threads=threads,
        before=before,
        after=after,
        resident_bytes=model.resident_bytes,
        working_bytes=schedule.compiled.need,
    )
    return Result([np.array(each, FLOAT32) for each in times], benchmark=benchmark)


def _frames(
    context: Context,
    schedule: Schedule,
    arguments: tuple[Array, ...],
    seconds: float,
    period: float,
) -> tuple[list[float], list[float]]:
    """Each frame's seconds of computing, and from when it was due. A late one delays the next."""
    computing: list[float] = []
    since_due: list[float] = []
    run, inputs = schedule.compiled.run, arguments[: len(arguments) - len(schedule.slots)]
    most = min(math.floor(seconds / period + 1e-9), MAX_LAPS) if period > 1e-9 else MAX_LAPS
    start = ended = perf_counter()
    for frame in range(1, most + 1):
        due = start + frame * period if period else ended
        context.stop_if_cancelled()
        while (wait := due - perf_counter()) > 0:
            sleep(min(wait, _LONGEST_SLEEP))
            context.stop_if_cancelled()
        began = perf_counter()
        arguments = inputs + run(context, arguments)[schedule.results :]
        ended = perf_counter()
        computing.append(ended - began)
        since_due.append(ended - due)
        if ended > start + seconds:
            break
    return computing, since_due


def _costliest(
    context: Context, graph: Graph, arguments: tuple[Array, ...], seconds: float
) -> tuple[Timed, ...]:
    """A step that does the work of several nodes goes by the name of one."""
    nodes = graph.step_nodes
    runs = laps(context, graph.compiled, arguments, range(1, len(nodes) + 1), seconds)
    times = {name: [0.0] * len(runs) for name in nodes}
    for index, steps in enumerate(runs):
        for name, step in zip(nodes, steps, strict=True):
            times[name][index] += step
    timed = [Timed(name, len(runs), *percentiles(own)) for name, own in times.items()]
    timed.sort(key=lambda each: -each.p50)
    total = Timed(
        "total",
        len(runs),
        sum(t.p50 for t in timed),
        sum(t.p99 for t in timed),
        graph.compiled.flops,
    )
    return (*timed[:_LISTED_NODES], total)
