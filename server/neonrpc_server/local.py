"""The transport behind `neonrpc.local()`: operators called directly, in the caller's thread."""

import os
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, TypeVar

from neonrpc import DeadlineExceeded, Info, StateLost, Unavailable
from neonrpc._sizes import parse_size
from neonrpc._tensors import Array
from neonrpc._transport import Fields, Settings, Transport

from .backend import native
from .bench import Bench, Subject, kernel_subject, model_subject
from .engine import NATIVE_FAILURES, Engine, explain, tensor_bytes
from .limits import Limits
from .model import Model, Schedule
from .operators import KERNELS
from .operators.elementwise import PROGRAMS
from .operators.plan import Plan
from .session import Session

T = TypeVar("T")
_VARIABLES = {
    "memory_budget_bytes": "NEONRPC_MEMORY_BUDGET",
    "max_tensor_bytes": "NEONRPC_MAX_TENSOR",
}


class LocalTransport(Transport):
    def __init__(self, threads: int | None) -> None:
        sizes = {
            limit: parse_size(name, os.environ[name])
            for limit, name in _VARIABLES.items()
            if os.environ.get(name)
        }
        limits = Limits(**sizes)
        self.engine = Engine(threads, limits)
        self._surely_fits = min(limits.max_tensor_bytes, limits.memory_budget_bytes)
        self._context = native.Context(self.engine.threads)
        self.closed = False

    def __str__(self) -> str:
        return f"local ({native.BACKEND})"

    def info(self, settings: Settings) -> Info:
        return self.engine.info()

    def call(self, settings: Settings, kernel: str, fields: Fields) -> Sequence[Array]:
        start = perf_counter()
        return self.run_plan(
            settings, start, fields, KERNELS[kernel](self.engine.threads, **fields)
        )

    def unary(self, settings: Settings, function: str, x: Array) -> Array:
        if 2 * x.nbytes > self._surely_fits:
            return super().unary(settings, function, x)
        return self.execute(settings, perf_counter(), PROGRAMS[function].run, (x,))  # type: ignore[no-any-return]

    def bench(
        self, settings: Settings, call: Fields, seconds: float, threads: int | None
    ) -> Fields:
        ((kernel, fields),) = call.items()
        subject = kernel_subject(self.engine.threads, kernel, fields)
        return self.measure(settings, subject, self.input_bytes(fields), seconds, threads)

    def measure(
        self, settings: Settings, subject: Subject, held: int, seconds: float, threads: int | None
    ) -> Fields:
        bench = Bench(self.engine, seconds, threads)
        self.engine.memory_for(held, (), bench.scratch_bytes(subject))
        return self.execute(settings, perf_counter(), bench.run, subject)

    def load(self, settings: Settings, model: Fields) -> "_LocalModel":
        start = perf_counter()
        resident = Model(self.engine.threads, **model)
        self.engine.memory_for(
            self.input_bytes(model), (), resident.resident_bytes + resident.packing_bytes
        )
        self.execute(settings, start, resident.pack)
        return _LocalModel(self, resident)

    def close(self) -> None:
        self.closed = True

    def input_bytes(self, fields: Fields) -> int:
        """Adds up a request's tensors, and holds each to the limit."""
        return tensor_bytes(fields, self.engine.limits.check_tensor)

    def run_plan(
        self, settings: Settings, start: float, fields: Fields, plan: Plan
    ) -> Sequence[Array]:
        if tensor_bytes(fields) + sum(plan.output_bytes) + plan.scratch_bytes > self._surely_fits:
            self.engine.memory_for(self.input_bytes(fields), plan.output_bytes, plan.scratch_bytes)
        return self.execute(settings, start, plan.run)

    def execute(
        self, settings: Settings, start: float, run: Callable[..., T], *arguments: Any
    ) -> T:
        if self.closed:
            raise Unavailable("the device is closed")
        timeout = settings.timeout
        context = self._context if timeout is None else native.Context(self.engine.threads, timeout)
        planned = perf_counter()
        try:
            outputs = run(context, *arguments)
        except NATIVE_FAILURES as failure:
            raise explain(failure) from None
        end = perf_counter()
        settings.thread.timing = (0.0, end - planned, end - start, end - start)
        return outputs


class _LocalModel:
    def __init__(self, transport: LocalTransport, model: Model) -> None:
        self._transport = transport
        self._model = model
        self._within_limits: Schedule | None = None

    def run(
        self, settings: Settings, x: Array, state: Sequence[Array], lengths: list[int] | None
    ) -> Any:
        start = perf_counter()
        schedule = self._model.schedule(x)
        if schedule is not self._within_limits:
            held = self._transport.input_bytes({"x": x}) + self._model.resident_bytes
            self._transport.engine.memory_for(held, schedule.output_bytes, schedule.scratch_bytes)
            self._within_limits = schedule
        if state or lengths is not None:
            schedule.check(state, lengths)
        return self._transport.execute(settings, start, schedule.run, x, state, lengths)

    def bench(self, settings: Settings, x: Array, seconds: float, threads: int | None) -> Fields:
        held = self._transport.input_bytes({"x": x}) + self._model.resident_bytes
        return self._transport.measure(
            settings, model_subject(self._model, x), held, seconds, threads
        )

    def open_stream(self, settings: Settings, state: Sequence[Array]) -> "_LocalStream":
        return _LocalStream(self._transport, Session(self._model, state))


class _LocalStream:
    def __init__(self, transport: LocalTransport, session: Session) -> None:
        self._transport = transport
        self._session: Session | None = session
        self._turn = threading.Lock()

    def send(self, settings: Settings, action: str, fields: Fields) -> Any:
        start = perf_counter()
        with self._turn:
            session = self._session
            if session is None or self._transport.closed:
                raise StateLost("the stream is closed, or a step on it timed out")
            plan = getattr(session, action)(**fields)
            try:
                return self._transport.run_plan(settings, start, fields, plan)
            except DeadlineExceeded:
                self.close()  # as over a network, where nobody can tell if the step was taken
                raise

    def close(self) -> None:
        self._session = None
