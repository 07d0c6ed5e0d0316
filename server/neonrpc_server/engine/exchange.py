"""One request's way through a server: plan, admit, receive, run, account."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from neonrpc._contract import requests
from neonrpc._contract.contents import content_id
from neonrpc._contract.errors import (
    Error,
    InvalidArgument,
    ModelMissing,
    OutlineChanged,
    ReplyTooLarge,
    refuse,
)
from neonrpc._contract.requests import MAX_NAME, Request
from neonrpc._contract.results import Result, ServerTiming
from neonrpc._contract.sizes import format_size

from ..backend import native
from ..compiler.front_end.kernels import KERNELS
from .budget import Grant
from .catalogue import Version
from .engine import FEATURES
from .job import Job
from .model import Model, data_bytes
from .outcome import Outcome
from .reservations import Caller, Reservations
from .served_stream import STEP_ALLOWANCE, ServedStream
from .service import Service
from .store import default_name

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


def _source(request: Any) -> Any:
    """The part of a request that names or carries a model, if it has one."""
    call = request.call if type(request) is requests.Bench else request
    return (
        call
        if type(call) in (requests.Run, requests.Open) or type(request) is requests.Load
        else None
    )


class Exchange:
    """Call `serve`, or `join` and `step`. Then `account`, and `release` once the reply has left."""

    __slots__ = ("_caller", "_service", "_started", "_stream", "_uploading", "outcome", "reserved")

    def __init__(self, service: Service, caller: Caller, kernel: str = "unknown") -> None:
        self._service, self._caller = service, caller
        self.outcome = Outcome(kernel)
        self.reserved = Reservations(service.budget, caller, self.outcome)
        self._started, self._uploading = perf_counter(), 0.0
        self._stream: ServedStream | None = None

    def join(self, stream: ServedStream) -> None:
        """The request is one of this stream's, which is busy until `release`."""
        self._stream, stream.grant.is_busy, outcome = stream, True, self.outcome
        outcome.kernel, outcome.model, outcome.precision = "stream", stream.name, stream.precision
        outcome.stream = stream.number

    def take(self, name: str) -> Version:
        """The latest version of a named model. It stays resident until `release`."""
        version = self._service.catalogue.take(name, self._caller.has_ended)
        self.reserved.keep(version.resident)
        self.outcome.model, self.outcome.precision = version.name, version.layers.precision
        return version

    def start_clock(self) -> None:
        """Call when the request's first message has come."""
        self._started = perf_counter()

    def serve(
        self, arrival: Arrival, stream: ServedStream | None = None, version: Version | None = None
    ) -> Result:
        """A call, or the opening of a stream. A `version` is from `take`, and names its model."""
        header, source, outcome = arrival.header, _source(arrival.header), self.outcome
        if type(header) is requests.Elementwise:
            outcome.kernel = header.function
        else:
            outcome.kernel = _LABELS.get(type(header), outcome.kernel)
        if stream:
            self._stream, grant, stream.grant.is_busy = stream, stream.grant, True
        else:
            grant = Grant(0, is_call=True, is_transfer=arrival.reply_limit is None)
        model = None
        if source:
            lanes = source.lanes if type(source) is requests.Open else 0
            if type(source) is not requests.Load and source.model_name:
                version = self._take_for(source)
            if version and lanes:
                source.model = replace(version.layers, lanes=lanes)
                return self._serve_attached(arrival, grant, None, stream, version)
            if version:
                model_id, model = version.resident.model_id, version.resident.model
            else:
                if lanes:
                    raise InvalidArgument("lanes needs model_name; an attached model has its own")
                if len(source.name) > MAX_NAME:
                    raise refuse("name", source.name, f"at most {MAX_NAME} characters")
                outcome.model, holder = source.name, source.holder or self._caller.connection()
                if source.model:
                    return self._serve_attached(arrival, grant, holder, stream)
                if not (model_id := source.model_id):
                    raise InvalidArgument("model_id is missing, and no model is attached")
                is_call = type(header) is not requests.Load
                model = self._service.budget.peek(model_id, holder, source.name, is_call)
                outcome.model = source.name or default_name(model, model_id)
                outcome.precision = model.precision
                if not is_call:
                    return Result(model_id=model_id, features=FEATURES)
            grant.model_id = self.reserved.model_id = model_id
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
        self.reserved.model_id, request = resident.model_id, arrival.header
        takes_jpeg, file = resident.model.chain.takes_jpeg, None
        try:
            if takes_jpeg and arrival.receive:
                file = Grant(self._room_to_receive(arrival))
                request = self._admit(arrival, file)
            job = engine.plan(request, self.reserved, resident.model, session)
            self.reserved.end_computing()
            if job.need > STEP_ALLOWANCE:
                # The state is on the budget already, and in the job's need as one of its inputs.
                need = job.need - (session.state_bytes if type(request) is requests.Feed else 0)
                standing = stream.grant.size + resident.model.footprint.total_bytes
                engine.limits.check_memory(need + standing)
                size = self._with_copies(arrival, job, need, standing)
                if file:
                    self.reserved.extend(size - file.size)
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
        is_finite = self.outcome.is_finite = native.all_finite((*result.outputs, *session.state))
        if type(request) is requests.Feed:
            stream.is_finite = is_finite
        elif type(request) is requests.Reset and is_finite:
            stream.recover()
        return result

    def account(self, received: int, sent: int, code: str = "OK", reason: str = "") -> None:
        outcome = self.outcome
        outcome.received, outcome.sent, outcome.code, outcome.reason = received, sent, code, reason
        self._service.listener.record(outcome)

    def release(self) -> None:
        self.reserved.release()
        stream, self._stream = self._stream, None
        if stream:
            stream.grant.is_busy = False

    def _take_for(self, source: requests.Run | requests.Open) -> Version:
        if source.model or source.model_id:
            raise InvalidArgument("model_name takes the place of model and model_id; give only one")
        version = self.take(source.model_name)
        if source.outline_id not in ("", version.description.outline_id):
            raise OutlineChanged(f"the model {version.name!r} has been replaced; Describe it again")
        return version

    def _plan(
        self, arrival: Arrival, request: Any, model: Model | None, stream: ServedStream | None
    ) -> tuple[Job, int]:
        """With the bytes to ask for."""
        engine = self._service.engine
        job = engine.plan(request, self.reserved, model, stream.session if stream else None)
        self.reserved.end_computing()
        need = job.need + (STEP_ALLOWANCE if stream else 0)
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
        room = self._service.budget.room_beside_folder(self.reserved.model_id) - standing
        return max(need, min(need + copies, room))

    def _room_to_receive(self, arrival: Arrival) -> int:
        """For a request that can be planned only once it has come: with a model, or a JPEG."""
        limits, sent = self._service.engine.limits, data_bytes(arrival.header)
        limits.check_memory(sent)
        room = self._service.budget.room_beside_folder(None)
        return max(sent, min(sent + arrival.held_bytes, room))

    def _admit(self, arrival: Arrival, grant: Grant) -> Any:
        """Gives the whole request."""
        grant.received = arrival.held_bytes
        self.reserved.admit(grant)
        return self._receive(arrival) if arrival.receive else arrival.header

    def _receive(self, arrival: Arrival) -> Any:
        assert arrival.receive
        began = perf_counter()
        request = arrival.receive()
        self._uploading += perf_counter() - began
        return request

    def _serve_attached(
        self,
        arrival: Arrival,
        grant: Grant,
        holder: Hashable,
        stream: ServedStream | None,
        version: Version | None = None,
    ) -> Result:
        budget = self._service.budget
        self.outcome.precision = _source(arrival.header).model.precision
        sent, weights = data_bytes(arrival.header), data_bytes(_source(arrival.header).model)
        standing = self._room_to_receive(arrival)
        # Packing usually takes as much again. With that in hand, loads seldom have to wait midway.
        ahead = weights if standing + weights <= budget.room_for_calls() else 0
        grant.size = standing + ahead
        request = self._admit(arrival, grant)
        self.reserved.start_compiling(ahead)
        try:
            model_id = self._load(_source(request), grant, holder, standing)
        except ModelMissing as missing:
            return Result(missing=missing.args)
        # The weights have been packed, so what came goes before the call takes its own room.
        _source(request).model = _source(arrival.header).model = None
        arrival.held_bytes = 0
        self.reserved.end_computing()
        budget.resize(grant, sent - weights)
        assert grant.resident
        self.outcome.model = self.outcome.model or default_name(grant.resident.model, model_id)
        if version:
            grant.resident.version_id = version.resident.model_id
        self.reserved.model_id = model_id
        result = self._run_admitted(arrival, request, grant, stream)
        result.model_id, result.features = model_id, FEATURES
        return result

    def _run_admitted(
        self, arrival: Arrival, request: Any, grant: Grant, stream: ServedStream | None
    ) -> Result:
        """Plans a request that has come whole, and adds to its grant what else it needs."""
        assert grant.resident
        job, size = self._plan(arrival, request, grant.resident.model, stream)
        self.reserved.extend(size - grant.size)
        return self._run(job, request, grant, stream)

    def _load(self, source: Any, grant: Grant, holder: Hashable, standing: int) -> str:
        budget, began = self._service.budget, perf_counter()
        # The server names what it received by its own hashes, so no client can poison another's.
        model_id = content_id(source.model)
        if not budget.pin(grant, model_id, holder, self.outcome.model):
            model = Model(self._service.engine.shared, source.model, self.reserved, standing)
            budget.pin(grant, model_id, holder, self.outcome.model, model)
        self.outcome.compute += perf_counter() - began
        return model_id

    def _run(self, job: Job, request: Any, grant: Grant, opened: ServedStream | None) -> Result:
        reserved, outcome = self.reserved, self.outcome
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
            opened.name = grant.name = outcome.model
            opened.precision = outcome.precision
            opened.settle()
        elif type(request) is requests.Run:
            assert grant.resident
            outcome.is_finite = native.all_finite(tuple(result.outputs))
        result.timing = ServerTiming(outcome.queue, outcome.compute, ended - self._started)
        return result
