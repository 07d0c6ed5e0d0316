"""One request's way through a server: plan, admit, receive, run, account."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

from neonrpc._contract import requests
from neonrpc._contract.contents import content_id, outline_id
from neonrpc._contract.errors import InvalidArgument, ReplyTooLarge, refuse
from neonrpc._contract.features import FEATURES
from neonrpc._contract.requests import MAX_NAME, Request
from neonrpc._contract.results import Result, ServerTiming
from neonrpc._contract.sizes import format_size

from ..backend import Context, native
from ..compiler.chain import Chain
from ..compiler.kernels import KERNELS
from .budget import Budget, Grant
from .engine import Engine
from .job import Again, Job
from .outcome import Listener, Outcome
from .session import Session
from .store import Resident

# An open stream holds this much for its steps, so that small ones never wait behind other calls.
_STEP_ALLOWANCE = 256 << 10
_LABELS = {
    **{kind: operator.__name__ for kind, operator in KERNELS.items()},
    requests.Load: "load",
    requests.Run: "model",
    requests.Bench: "bench",
}


class Caller(Protocol):
    context: Context

    def has_ended(self) -> bool: ...


@dataclass(slots=True)
class Arrival:
    """A request as a front door has it at first. Tensors yet to come have only shapes."""

    header: Request
    held_bytes: int  # that it takes already
    receive: Callable[[], Any] | None = None  # waits for the rest, and gives the whole request
    reply_limit: int | None = None  # if the reply must be one message
    form: object = None  # shared only by requests that differ in nothing but their tensors' data


@dataclass(frozen=True)
class Service:
    """What a server's requests share."""

    engine: Engine
    budget: Budget
    listener: Listener


class ServedStream:
    """A stream's state, and its share of the budget."""

    def __init__(self, budget: Budget) -> None:
        budget.open_stream()
        self._budget = budget
        self.session, self.name = Session(), ""
        self.grant = Grant(0, is_stream=True)
        self.last: tuple[object, Again] | None = None  # if its last step was a small feed

    def settle(self) -> None:
        grant, size = self.grant, _STEP_ALLOWANCE + self.session.state_bytes
        assert grant.resident
        if grant.size != size or grant.resident.bytes != grant.resident.model.resident_bytes:
            self._budget.resize(grant, size)

    def close(self) -> None:
        self._budget.release(self.grant)
        self._budget.close_stream()


def _source(request: Any) -> Any:
    """The part of a request that names or carries a model, if it has one."""
    call = request.call if type(request) is requests.Bench else request
    return (
        call
        if type(call) in (requests.Run, requests.Open) or type(request) is requests.Load
        else None
    )


def _default_name(model: Chain, model_id: str) -> str:
    return f"{model.kind}-{model_id[:6]}"


class Exchange:
    """Call `serve` or `step` once, then `account`, and `release` once the reply has left."""

    __slots__ = ("_caller", "_grants", "_service", "_started", "_uploading", "outcome")

    def __init__(
        self, service: Service, caller: Caller, kernel: str = "unknown", model: str = ""
    ) -> None:
        self._service, self._caller = service, caller
        self.outcome = Outcome(kernel, model)
        self._grants: list[Grant] = []
        self._started, self._uploading = perf_counter(), 0.0

    def start_clock(self) -> None:
        """Call when the request's first message has come."""
        self._started = perf_counter()

    def serve(self, arrival: Arrival, stream: ServedStream | None = None) -> Result:
        """A call, or the opening of a stream."""
        engine, budget = self._service.engine, self._service.budget
        header, source = arrival.header, _source(arrival.header)
        outcome = self.outcome
        outcome.kernel = (
            header.function
            if type(header) is requests.Elementwise
            else _LABELS.get(type(header), outcome.kernel)
        )
        grant = (
            stream.grant
            if stream
            else Grant(0, is_call=True, is_transfer=arrival.reply_limit is None)
        )
        model, loading = None, 0
        if source:
            if len(source.name) > MAX_NAME:
                raise refuse("name", source.name, f"at most {MAX_NAME} characters")
            outcome.model = source.name
        if source and source.model:
            model, loading = engine.compile(source.model)
        elif source:
            if not source.model_id:
                raise InvalidArgument("model_id is missing, and no model is attached")
            is_call = type(header) is not requests.Load
            model = budget.peek(source.model_id, is_call)
            outcome.model = source.name or _default_name(model, source.model_id)
            if not is_call:
                return Result(model_id=source.model_id, features=tuple(FEATURES))
            grant.model_id = source.model_id
        job = engine.plan(header, model, stream.session if stream else None)
        model_bytes = model.resident_bytes if model else 0
        need = job.need + loading + _STEP_ALLOWANCE * bool(stream)
        engine.limits.check_memory(need + model_bytes)
        grant.size = self._with_copies(arrival, job, need, model_bytes)
        if model and source.model:
            return self._serve_attached(arrival, job, grant, model, stream)
        del model  # waiting must not keep it from eviction
        return self._run(job, self._admit(arrival, grant, stream), grant, stream)

    def step(self, arrival: Arrival, stream: ServedStream) -> Result:
        header, outcome = arrival.header, self.outcome
        if stream.last and stream.last[0] is arrival.form and type(header) is requests.Feed:
            begun = perf_counter()
            try:
                outputs = stream.last[1](self._caller.context, (header.x, *header.more_inputs))
            finally:
                ended = perf_counter()
                outcome.compute, outcome.total = ended - begun, ended - self._started
            result = Result(outputs, ServerTiming(0.0, outcome.compute, outcome.total))
        else:
            result = self._plan_step(arrival, stream)
        outcome.is_finite = native.all_finite((*result.outputs, *stream.session.state))
        return result

    def _plan_step(self, arrival: Arrival, stream: ServedStream) -> Result:
        assert stream.grant.resident
        engine, model, stream.last = self._service.engine, stream.grant.resident.model, None
        job = engine.plan(arrival.header, model, stream.session)
        if job.need > _STEP_ALLOWANCE:
            # The state is on the budget already, and in the job's need as one of its inputs.
            need = job.need - stream.session.state_bytes * isinstance(arrival.header, requests.Feed)
            standing = stream.grant.size + model.resident_bytes
            engine.limits.check_memory(need + standing)
            request = self._admit(arrival, Grant(self._with_copies(arrival, job, need, standing)))
        else:
            request = self._receive(arrival) if arrival.receive else arrival.header
        try:
            result = self._run(job, request, stream.grant, None)
        finally:
            stream.settle()
        if type(request) is requests.Feed and job.need <= _STEP_ALLOWANCE and arrival.form:
            again = stream.session.again(request, model)
            stream.last = again and (arrival.form, again)
        return result

    def account(self, received: int, sent: int, code: str = "OK", reason: str = "") -> None:
        outcome = self.outcome
        outcome.received, outcome.sent, outcome.code, outcome.reason = received, sent, code, reason
        self._service.listener.record(outcome)

    def release(self) -> None:
        for grant in self._grants:
            self._service.budget.release(grant)

    def _with_copies(self, arrival: Arrival, job: Job, need: int, standing: int) -> int:
        """Messages are copied on their way. What would fit without that is never refused for it."""
        copies = arrival.held_bytes
        if arrival.reply_limit is not None:
            reply = sum(job.output_bytes)
            if reply > arrival.reply_limit:
                raise ReplyTooLarge(
                    f"the result takes {format_size(reply)}, too much for one message; "
                    "use the Transfer RPC"
                )
            copies += 2 * reply
        return min(need + copies, self._service.engine.limits.memory_budget_bytes - standing)

    def _wait_for(self, wait: Callable[[Grant, Callable[[], bool]], None], grant: Grant) -> None:
        began = perf_counter()
        try:
            wait(grant, self._caller.has_ended)
        finally:
            self.outcome.queue += perf_counter() - began

    def _admit(self, arrival: Arrival, grant: Grant, stream: ServedStream | None = None) -> Any:
        """Gives the whole request."""
        grant.received = arrival.held_bytes
        if not stream:
            self._grants.append(grant)
        self._wait_for(self._service.budget.admit, grant)
        return self._receive(arrival) if arrival.receive else arrival.header

    def _receive(self, arrival: Arrival) -> Any:
        assert arrival.receive
        began = perf_counter()
        request = arrival.receive()
        self._uploading += perf_counter() - began
        return request

    def _serve_attached(
        self, arrival: Arrival, job: Job, grant: Grant, model: Chain, stream: ServedStream | None
    ) -> Result:
        budget, header = self._service.budget, _source(arrival.header).model
        outline = outline_id(header)
        # If the model may be resident already, room for a second copy is asked for only once its
        # data shows that it is not.
        payer = grant
        if budget.is_crowded_by_twin(outline, grant.size + model.base_bytes):
            payer = Grant(model.base_bytes)
        else:
            grant.size += model.base_bytes
        request = self._admit(arrival, grant, stream)
        # The server names the model by what it received, so no client can poison another's.
        description = _source(request).model
        name = content_id(description)
        self.outcome.model = self.outcome.model or _default_name(model, name)
        is_new = not budget.pin(grant, name)
        if is_new and payer is not grant:
            self._admit(Arrival(request, 0), payer)

        def run(context: Context, request: Any, resident: Chain | None) -> Result:
            if is_new:
                model.fill(context, header, description)
                budget.pin(grant, name, Resident(name, outline, model), payer)
            assert grant.resident
            result = job.run(context, request, grant.resident.model)
            result.model_id, result.features = name, tuple(FEATURES)
            return result

        return self._run(Job(job.need, job.output_bytes, run), request, grant, stream)

    def _run(self, job: Job, request: Any, grant: Grant, opened: ServedStream | None) -> Result:
        budget, outcome = self._service.budget, self.outcome
        if grant.is_call:
            self._wait_for(budget.take_slot, grant)
        begun = perf_counter()
        try:
            result = job.run(self._caller.context, request, grant.resident and grant.resident.model)
        finally:
            ended = perf_counter()
            outcome.compute, outcome.total = ended - begun, ended - self._started - self._uploading
            if grant.is_call:
                budget.return_slot(grant)
        if opened:
            opened.name = outcome.model
            opened.settle()
        elif type(request) is requests.Run:
            outcome.is_finite = native.all_finite(result.outputs)
        result.timing = ServerTiming(outcome.queue, outcome.compute, ended - self._started)
        return result
