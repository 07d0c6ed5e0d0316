"""Plans each kind of request as a job that can be admitted and run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from neonrpc import InvalidArgument
from neonrpc._tensors import Array
from neonrpc._transport import Fields

from ..backend import Context
from ..bench import Bench, kernel_subject, model_subject
from ..engine import Engine
from ..model import Model, content_id
from ..operators import KERNELS
from ..operators.plan import Plan
from ..session import Session, check_streamable
from .budget import Budget, Grant

# An open stream holds this much for its steps, so that small ones never wait behind other calls.
STEP_ALLOWANCE = 256 << 10


@dataclass(slots=True)
class Job:
    output_bytes: Sequence[int]
    scratch_bytes: int
    run: Callable[[Context, Grant], Any]  # gives the fields of a Result
    model_id: str | None = None  # of a resident model that must stay while the job runs
    model_bytes: int = 0


def as_job(plan: Plan) -> Job:
    return Job(
        plan.output_bytes, plan.scratch_bytes, lambda context, _: {"outputs": plan.run(context)}
    )


class Jobs:
    def __init__(self, engine: Engine, budget: Budget) -> None:
        self._engine, self._threads = engine, engine.threads
        self._budget = budget

    def plan(self, name: str, fields: Fields) -> Job:
        if name in KERNELS:
            return as_job(KERNELS[name](self._threads, **fields))
        job: Job = getattr(self, f"_{name}")(**fields)
        return job

    def _load(self, model: Fields) -> Job:
        return self._with_model(lambda _: Job((), 0, lambda *_: {}), model=model)

    def _run(
        self,
        x: Array,
        state: Sequence[Array] = (),
        lengths: Sequence[int] | None = None,
        **source: Any,
    ) -> Job:
        def run(context: Context, grant: Grant) -> Fields:
            return {"outputs": grant.model.schedule(x).run(context, x, state, lengths)}

        def plan(model: Model) -> Job:
            schedule = model.schedule(x)
            schedule.check(state, lengths)
            return Job(schedule.output_bytes, schedule.scratch_bytes, run)

        return self._with_model(plan, **source)

    def _bench(self, call: Fields, **settings: Any) -> Job:
        bench, name = Bench(self._engine, **settings), next(iter(call), "")
        if name not in KERNELS and name != "run":
            raise InvalidArgument(f"call is {name or 'empty'}; expected a kernel's call, or run")
        fields = call[name]
        fields.pop("reply_limit", None)
        if name in KERNELS:
            subject = kernel_subject(self._threads, name, fields)
            return Job(
                (),
                bench.scratch_bytes(subject),
                lambda context, _: {"benchmark": bench.run(context, subject)},
            )
        source = {key: fields.pop(key) for key in ("model_id", "model") if key in fields}

        def run(context: Context, grant: Grant) -> Fields:
            return {"benchmark": bench.run(context, model_subject(grant.model, **fields))}

        return self._with_model(
            lambda model: Job((), bench.scratch_bytes(model_subject(model, **fields)), run),
            **source,
        )

    def _open(self, state: Sequence[Array] = (), **source: Any) -> Job:
        def plan(model: Model) -> Job:
            check_streamable(model, state)
            scratch = STEP_ALLOWANCE + sum(array.nbytes for array in state)
            return Job((), scratch, lambda _, grant: {"session": Session(grant.model, state)})

        return self._with_model(plan, **source)

    def _with_model(
        self, plan: Callable[[Model], Job], model_id: str = "", model: Fields | None = None
    ) -> Job:
        """`plan` must not keep the model that it is shown: a waiting job would defeat eviction."""
        if model is None:
            if not model_id:
                raise InvalidArgument("model_id is missing, and no model is attached")
            resident = self._budget.peek(model_id)
            job = plan(resident)
            job.model_id, job.model_bytes = model_id, resident.resident_bytes
            return job

        attached = Model(self._threads, **model)
        job = plan(attached)

        def run(context: Context, grant: Grant) -> Any:
            # The server names the model by what it received, so no client can poison another's.
            name = content_id(model)
            if not self._budget.pin(grant, name):
                attached.pack(context)
                self._budget.pin(grant, name, attached)
            return job.run(context, grant) | {"model_id": name}

        return Job(
            job.output_bytes,
            job.scratch_bytes + attached.resident_bytes + attached.packing_bytes,
            run,
        )
