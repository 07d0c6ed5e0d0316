"""The front door for `neonrpc.local()`: the engine, in the caller's own thread.

The process is the caller's, so nothing queues and nothing is evicted. Each call is held to the
limits by itself. One whose shapes have a plan has passed them, and just runs it.
"""

import os
import threading
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

from neonrpc._contract import layers
from neonrpc._contract.errors import DeadlineExceeded, InvalidArgument, StateLost, Unavailable
from neonrpc._contract.requests import Bench, Feed, Infer, Kernel, Open, Request, Run, StreamStep
from neonrpc._contract.results import Info, Result
from neonrpc._contract.sizes import parse_budget, parse_tensor_limit
from neonrpc._contract.tensors import Array, Shape
from neonrpc._contract.transport import Settings, Transport

from .backend import native
from .compiler.constants import Constant
from .compiler.front_end.kernels import split
from .engine.engine import Engine, explain
from .engine.listing import model_files, normal_name, only_file, unknown_model
from .engine.model import Model, data_bytes
from .engine.plan import Plan, signature
from .engine.session import Session
from .limits import Limits

_VARIABLES = {
    "memory_budget_bytes": ("NEONRPC_MEMORY_BUDGET", parse_budget),
    "max_tensor_bytes": ("NEONRPC_MAX_TENSOR", parse_tensor_limit),
}


@dataclass
class _Alone:
    """A payer that shares the budget with nobody."""

    context: native.Context

    def reserve(self, size: int) -> None:
        pass

    def hold(self, constants: Collection[Constant]) -> None:
        pass


class LocalTransport(Transport):
    def __init__(self, threads: int | None) -> None:
        sizes = {
            limit: parse(name, os.environ[name])
            for limit, (name, parse) in _VARIABLES.items()
            if os.environ.get(name)
        }
        self.engine = Engine(threads, Limits(**sizes))
        self._plans = self.engine.plans
        self._folder = os.environ.get("NEONRPC_MODELS", "").strip()
        self._context: native.Context | None = native.Context(
            self.engine.threads
        )  # None once closed
        self.closed = False

    def __str__(self) -> str:
        return f"local ({native.BACKEND})"

    def info(self, settings: Settings) -> Info:
        return replace(self.engine.info(), models=tuple(sorted(self._model_files())))

    def find(self, settings: Settings, name: str) -> Path:
        files = self._model_files()
        if normal_name(name) not in files:
            raise unknown_model(name, files if self._folder else None)
        return only_file(files[normal_name(name)])

    def _model_files(self) -> dict[str, list[Path]]:
        try:
            return model_files(Path(os.path.expanduser(self._folder))) if self._folder else {}
        except OSError as error:
            raise InvalidArgument(
                f"cannot read the folder {self._folder} (NEONRPC_MODELS): {error.strerror}"
            ) from None

    def call(self, settings: Settings, request: Kernel) -> Sequence[Array]:
        key, tensors = split(request)
        if plan := self._plans.get(key):
            return self.run(settings, plan, tensors)
        return self.serve(settings, request).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        return self.serve(settings, request)

    def infer(self, settings: Settings, request: Infer) -> Shape:
        return self.serve(settings, request).shape

    def load(self, settings: Settings, description: layers.Model, name: str) -> "_LocalModel":
        start, payer, shared = (
            perf_counter(),
            _Alone(self._context_for(settings)),
            self.engine.shared,
        )
        try:
            model = Model(shared, description, payer, data_bytes(description))
        except Exception as failure:
            raise explain(failure) from None
        weakref.finalize(model, shared.arenas.trim, 0)
        seconds = perf_counter() - start
        settings.thread.timing = (0.0, seconds, seconds, seconds)
        return _LocalModel(self, model)

    def close(self) -> None:
        self._context, self.closed = None, True

    def serve(
        self,
        settings: Settings,
        request: Request,
        model: Model | None = None,
        session: Session | None = None,
    ) -> Result:
        start, payer = perf_counter(), _Alone(self._context_for(settings))
        try:
            job = self.engine.plan(request, payer, model, session)
            planned = perf_counter()
            result = job.run(payer, request, model)
        except Exception as failure:
            raise explain(failure) from None
        end = perf_counter()
        settings.thread.timing = (0.0, end - planned, end - start, end - start)
        return result

    def run(self, settings: Settings, plan: Plan, tensors: tuple[Array, ...]) -> tuple[Array, ...]:
        start, context = perf_counter(), self._context
        if context is None or settings.timeout is not None:
            context = self._context_for(settings)
        try:
            outputs = (plan.run_code or plan.run)(context, tensors)
        except native.BeyondRange as fault:
            raise plan.blame(fault) from None
        except Exception as failure:
            raise explain(failure) from None
        seconds = perf_counter() - start
        settings.thread.timing = (0.0, seconds, seconds, seconds)
        return outputs

    def _context_for(self, settings: Settings) -> native.Context:
        if self._context is None:
            raise Unavailable("the device is closed")
        timeout = settings.timeout
        return self._context if timeout is None else native.Context(self.engine.threads, timeout)


class _LocalModel:
    def __init__(self, transport: LocalTransport, model: Model) -> None:
        self._transport, self.model, self._plans = transport, model, model.plans

    def run(self, settings: Settings, request: Run) -> Sequence[Array]:
        if plan := self._plans.get(signature(request)):
            tensors = (request.x,) if plan.takes_only_x else plan.arguments(request)
            return self._transport.run(settings, plan, tensors)
        return self._transport.serve(settings, request, self.model).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        return self._transport.serve(settings, request, self.model)

    def open_stream(self, settings: Settings, request: Open) -> "_LocalStream":
        session = Session(self._transport.engine.limits)
        self._transport.serve(settings, request, self.model, session)
        return _LocalStream(self._transport, self.model, session)

    def close(self, settings: Settings) -> None:
        """Its memory goes with the last reference to it."""


class _LocalStream:
    def __init__(self, transport: LocalTransport, model: Model, session: Session) -> None:
        self._transport = transport
        self._open: tuple[Model, Session] | None = model, session
        self._turn = threading.Lock()

    def send(self, settings: Settings, request: StreamStep) -> Sequence[Array]:
        with self._turn:
            if (opened := self._open) is None or self._transport.closed:
                raise StateLost("the stream is closed, or a step on it timed out")
            model, session = opened
            try:
                if type(request) is Feed:
                    plan = model.plans.get(signature(request))
                    if plan and plan.states is session.fills:
                        tensors = (request.x, *request.more_inputs, *session.state)
                        outputs = self._transport.run(settings, plan, tensors)
                        session.state = outputs[plan.results :]
                        return outputs[: plan.results]
                return self._transport.serve(settings, request, model, session).outputs
            except DeadlineExceeded:
                self.close()  # as over a network, where nobody can tell if the step was taken
                raise

    def close(self) -> None:
        self._open = None
