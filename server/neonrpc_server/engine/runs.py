"""Plans a call of a resident model."""

from typing import Any

from neonrpc._contract.requests import Feed, Run
from neonrpc._contract.results import Result
from neonrpc._contract.tensors import Array

from ..backend import Context
from ..compiler.chain import Chain, Schedule
from .job import Again, Job


def signature(request: Run | Feed, lengths: int = 0, repeats: bool = False) -> Any:
    x = request.x
    if not request.more_inputs:
        return ((x.shape, x.dtype),), lengths, repeats
    return tuple([(each.shape, each.dtype) for each in (x, *request.more_inputs)]), lengths, repeats


def checked_schedule(request: Run, model: Chain) -> Schedule:
    schedule = model.schedule(signature(request, len(request.lengths)))
    if request.state:
        schedule.check_state(request.state, request.x.shape)
    if request.lengths:
        schedule.check_lengths(request.lengths)
    return schedule


def run_schedule(
    context: Context, model: Chain, schedule: Schedule, arguments: tuple[Array, ...]
) -> tuple[Array, ...]:
    compiled = schedule.compiled
    if compiled.has_run:
        return compiled.run(context, arguments)
    try:
        return compiled.run(context, arguments)
    finally:
        model.recount()


def _run(context: Context, request: Run, model: Chain) -> Result:
    schedule = model.schedule(signature(request, len(request.lengths)))
    arguments = schedule.arguments(
        (request.x, *request.more_inputs), request.state, request.lengths
    )
    return Result(run_schedule(context, model, schedule, arguments))


def plan_run(request: Run, model: Chain) -> Job:
    schedule = checked_schedule(request, model)
    return Job(model.need(schedule), schedule.compiled.output_bytes, _run)


def again(request: Run, model: Chain) -> Again | None:
    """For a request that has just run with no lengths. It takes the inputs and the state."""
    schedule = model.kept_schedule(signature(request))
    if schedule is None or not schedule.compiled.has_run:
        return None
    run = schedule.compiled.run
    if request.state or not schedule.slots:
        return run if all(array.size for array in request.state) else None
    return lambda context, inputs: run(context, inputs + schedule.initial_state())
