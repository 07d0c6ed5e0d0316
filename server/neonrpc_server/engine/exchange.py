"""One request's way through a server: plan, admit, receive, run, account."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from neonrpc._contract import requests
from neonrpc._contract.contents import content_id
from neonrpc._contract.errors import Error, InvalidArgument, ModelMissing, ReplyTooLarge, refuse
from neonrpc._contract.requests import MAX_NAME, Request
from neonrpc._contract.results import Result, ServerTiming
from neonrpc._contract.sizes import format_size

from ..backend import native
from ..compiler.front_end.kernels import KERNELS
from .budget import Budget, Grant
from .engine import FEATURES, Engine
from .job import Job
from .model import Model, data_bytes
from .outcome import Listener, Outcome
from .reservations import Caller, Reservations
from .session import Session

# An open stream holds this much for its steps, so that small ones never wait behind other calls.
_STEP_ALLOWANCE = 256 << 10
_LABELS = {
    **{kind: operator.__name__ for kind, operator in KERNELS.items()},
    requests.Load: "load",
    requests.Infer: "load",
    requests.Run: "model",
    requests.Bench: "bench",
}


@dataclass(slots=True)
class Arrival:
    """A request as a front door has it at first. Tensors yet to come have only shapes."""

    header: Request
    held_bytes: int  # that it takes already
    receive: Callable[[], Any] | None = None  # waits for the rest, and gives the whole request
    reply_limit: int | None = None  # if the reply must be one message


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
        self.session, self.name = Session(budget.limits), ""
        self.grant = Grant(0, is_stream=True)

    def settle(self) -> None:
        grant, size = self.grant, _STEP_ALLOWANCE + self.session.state_bytes
        assert grant.resident
        if grant.size != size or grant.resident.counted is not grant.resident.model.footprint:
            self._budget.resize(grant, size)

    def close(self) -> None:
        self.session.state = ()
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


class Exchange:
    """Call `serve` or `step` once, then `account`, and `release` once the reply has left."""

    __slots__ = ("_caller", "_reserved", "_service", "_started", "_uploading", "outcome")

    def __init__(
        self, service: Service, caller: Caller, kernel: str = "unknown", model: str = ""
    ) -> None:
        self._service, self._caller = service, caller
        self.outcome = Outcome(kernel, model)
        self._reserved = Reservations(service.budget, caller, self.outcome)
        self._started, self._uploading = perf_counter(), 0.0

    def start_clock(self) -> None:
        """Call when the request's first message has come."""
        self._started = perf_counter()

    def serve(self, arrival: Arrival, stream: ServedStream | None = None) -> Result:
        """A call, or the opening of a stream."""
        header, source, outcome = arrival.header, _source(arrival.header), self.outcome
        if type(header) is requests.Elementwise:
            outcome.kernel = header.function
        else:
            outcome.kernel = _LABELS.get(type(header), outcome.kernel)
        grant = (
            stream.grant
            if stream
            else Grant(0, is_call=True, is_transfer=arrival.reply_limit is None)
        )
        model = None
        if source:
            if len(source.name) > MAX_NAME:
                raise refuse("name", source.name, f"at most {MAX_NAME} characters")
            outcome.model, holder = source.name, source.holder or self._caller.connection()
            if source.model:
                return self._serve_attached(arrival, grant, holder, stream)
            if not source.model_id:
                raise InvalidArgument("model_id is missing, and no model is attached")
            is_call = type(header) is not requests.Load
            model = self._service.budget.peek(source.model_id, holder, is_call)
            outcome.model = source.name or f"{model.kind}-{source.model_id[:6]}"
            if not is_call:
                return Result(model_id=source.model_id, features=FEATURES)
            grant.model_id = self._reserved.model_id = source.model_id
            if model.chain.takes_jpeg and arrival.receive:
                del model
                grant.size = self._room_to_receive(arrival)
                return self._run_admitted(arrival, self._admit(arrival, grant), grant, stream)
        job, grant.size = self._plan(arrival, header, model, stream)
        del model  # waiting must not keep it from eviction
        return self._run(job, self._admit(arrival, grant), grant, stream)

    def step(self, arrival: Arrival, stream: ServedStream) -> Result:
        engine, resident, session = self._service.engine, stream.grant.resident, stream.session
        assert resident
        self._reserved.model_id, request = resident.model_id, arrival.header
        takes_jpeg, file = resident.model.chain.takes_jpeg, None
        try:
            if takes_jpeg and arrival.receive:
                file = Grant(self._room_to_receive(arrival))
                request = self._admit(arrival, file)
            job = engine.plan(request, self._reserved, resident.model, session)
            self._reserved.end_computing()
            if job.need > _STEP_ALLOWANCE:
                # The state is on the budget already, and in the job's need as one of its inputs.
                need = job.need - (session.state_bytes if type(request) is requests.Feed else 0)
                standing = stream.grant.size + resident.model.footprint.total_bytes
                engine.limits.check_memory(need + standing)
                size = self._with_copies(arrival, job, need, standing)
                if file:
                    self._reserved.extend(size - file.size)
                else:
                    request = self._admit(arrival, Grant(size))
            elif arrival.receive and not file:
                request = self._receive(arrival)
            result = self._run(job, request, stream.grant, None)
        except Error:
            # A client cannot tell from a file's shape that it will be refused, and so cannot wait.
            if takes_jpeg and type(request) is requests.Feed:
                session.refuse_series(request)
            raise
        finally:
            stream.settle()
        self.outcome.is_finite = native.all_finite((*result.outputs, *session.state))
        return result

    def account(self, received: int, sent: int, code: str = "OK", reason: str = "") -> None:
        outcome = self.outcome
        outcome.received, outcome.sent, outcome.code, outcome.reason = received, sent, code, reason
        self._service.listener.record(outcome)

    def release(self) -> None:
        self._reserved.release()

    def _plan(
        self, arrival: Arrival, request: Any, model: Model | None, stream: ServedStream | None
    ) -> tuple[Job, int]:
        """With the bytes to ask for."""
        engine = self._service.engine
        job = engine.plan(request, self._reserved, model, stream.session if stream else None)
        self._reserved.end_computing()
        need = job.need + (_STEP_ALLOWANCE if stream else 0)
        standing = model.footprint.total_bytes if model else 0
        engine.limits.check_memory(need + standing)
        return job, self._with_copies(arrival, job, need, standing)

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

    def _room_to_receive(self, arrival: Arrival) -> int:
        """For a request that can be planned only once it has come: with a model, or a JPEG."""
        limits, sent = self._service.engine.limits, data_bytes(arrival.header)
        limits.check_memory(sent)
        return min(sent + arrival.held_bytes, limits.memory_budget_bytes)

    def _admit(self, arrival: Arrival, grant: Grant) -> Any:
        """Gives the whole request."""
        grant.received = arrival.held_bytes
        self._reserved.admit(grant)
        return self._receive(arrival) if arrival.receive else arrival.header

    def _receive(self, arrival: Arrival) -> Any:
        assert arrival.receive
        began = perf_counter()
        request = arrival.receive()
        self._uploading += perf_counter() - began
        return request

    def _serve_attached(
        self, arrival: Arrival, grant: Grant, holder: Hashable, stream: ServedStream | None
    ) -> Result:
        budget = self._service.budget
        sent, weights = data_bytes(arrival.header), data_bytes(_source(arrival.header).model)
        standing = self._room_to_receive(arrival)
        # Packing usually takes as much again. With that in hand, loads seldom have to wait midway.
        ahead = weights if standing + weights <= budget.room_for_calls() else 0
        grant.size = standing + ahead
        request = self._admit(arrival, grant)
        self._reserved.start_compiling(ahead)
        try:
            model_id = self._load(_source(request), grant, holder, standing)
        except ModelMissing as missing:
            return Result(missing=missing.args)
        # The weights have been packed, so what came goes before the call takes its own room.
        _source(request).model = _source(arrival.header).model = None
        arrival.held_bytes = 0
        self._reserved.end_computing()
        budget.resize(grant, sent - weights)
        assert grant.resident
        self.outcome.model = self.outcome.model or f"{grant.resident.model.kind}-{model_id[:6]}"
        self._reserved.model_id = model_id
        result = self._run_admitted(arrival, request, grant, stream)
        result.model_id, result.features = model_id, FEATURES
        return result

    def _run_admitted(
        self, arrival: Arrival, request: Any, grant: Grant, stream: ServedStream | None
    ) -> Result:
        """Plans a request that has come whole, and adds to its grant what else it needs."""
        assert grant.resident
        job, size = self._plan(arrival, request, grant.resident.model, stream)
        self._reserved.extend(size - grant.size)
        return self._run(job, request, grant, stream)

    def _load(self, source: Any, grant: Grant, holder: Hashable, standing: int) -> str:
        budget, began = self._service.budget, perf_counter()
        # The server names what it received by its own hashes, so no client can poison another's.
        model_id = content_id(source.model)
        if not budget.pin(grant, model_id, holder):
            model = Model(self._service.engine.shared, source.model, self._reserved, standing)
            budget.pin(grant, model_id, holder, model)
        self.outcome.compute += perf_counter() - began
        return model_id

    def _run(self, job: Job, request: Any, grant: Grant, opened: ServedStream | None) -> Result:
        reserved, outcome = self._reserved, self.outcome
        if grant.is_call:
            reserved.take_slot()
        begun = perf_counter()
        try:
            result = job.run(reserved, request, grant.resident and grant.resident.model)
        finally:
            ended = perf_counter()
            outcome.compute += ended - begun
            outcome.total = ended - self._started - self._uploading
            reserved.end_computing()
        if opened:
            opened.name = outcome.model
            opened.settle()
        elif type(request) is requests.Run:
            assert grant.resident
            outcome.is_finite = native.all_finite(tuple(result.outputs))
        result.timing = ServerTiming(outcome.queue, outcome.compute, ended - self._started)
        return result
