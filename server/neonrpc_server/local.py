"""The front door for `neonrpc.local()`: the engine, in the caller's own thread.

The process is the caller's, so nothing queues and nothing is evicted. Each call is held to the
limits by itself. A call with the shapes of one before it has passed them, and just runs.
"""

import os
import threading
from collections.abc import Sequence
from time import perf_counter

from neonrpc._contract import layers
from neonrpc._contract.errors import DeadlineExceeded, StateLost, Unavailable
from neonrpc._contract.requests import Bench, Feed, Kernel, Open, Request, Run, StreamStep
from neonrpc._contract.results import Info, Result
from neonrpc._contract.sizes import parse_budget, parse_tensor_limit
from neonrpc._contract.tensors import Array
from neonrpc._contract.transport import Settings, Transport

from .backend import Context, native
from .compiler.chain import Chain
from .compiler.kernels import split
from .engine import runs
from .engine.engine import Engine, explain
from .engine.job import Again
from .engine.session import Session
from .limits import Limits

_VARIABLES = {
    "memory_budget_bytes": ("NEONRPC_MEMORY_BUDGET", parse_budget),
    "max_tensor_bytes": ("NEONRPC_MAX_TENSOR", parse_tensor_limit),
}


class LocalTransport(Transport):
    def __init__(self, threads: int | None) -> None:
        sizes = {
            limit: parse(name, os.environ[name])
            for limit, (name, parse) in _VARIABLES.items()
            if os.environ.get(name)
        }
        self._engine = Engine(threads, Limits(**sizes))
        self._context: Context | None = native.Context(self._engine.threads)  # None once closed
        self.closed = False

    def __str__(self) -> str:
        return f"local ({native.BACKEND})"

    def info(self, settings: Settings) -> Info:
        return self._engine.info()

    def call(self, settings: Settings, request: Kernel) -> Sequence[Array]:
        key, tensors = split(request)
        job = self._engine.planned(key)
        if job and job.program:
            return self.repeat(settings, job.program.run, tensors)
        return self.serve(settings, request).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        return self.serve(settings, request)

    def load(self, settings: Settings, model: layers.Model, name: str) -> "_LocalModel":
        start, context = perf_counter(), self._context_for(settings)
        try:
            chain, _ = self._engine.compile(model)
            planned = perf_counter()
            chain.fill(context, model, model)
        except Exception as failure:
            raise explain(failure) from None
        end = perf_counter()
        settings.thread.timing = (0.0, end - planned, end - start, end - start)
        return _LocalModel(self, chain)

    def close(self) -> None:
        self._context, self.closed = None, True

    def serve(
        self,
        settings: Settings,
        request: Request,
        model: Chain | None = None,
        session: Session | None = None,
    ) -> Result:
        start, context = perf_counter(), self._context
        if context is None or settings.timeout is not None:
            context = self._context_for(settings)
        try:
            job = self._engine.plan(request, model, session)
            planned = perf_counter()
            result = job.run(context, request, model)
        except Exception as failure:
            raise explain(failure) from None
        end = perf_counter()
        settings.thread.timing = (0.0, end - planned, end - start, end - start)
        return result

    def repeat(
        self, settings: Settings, again: Again, tensors: tuple[Array, ...]
    ) -> Sequence[Array]:
        start, context = perf_counter(), self._context
        if context is None or settings.timeout is not None:
            context = self._context_for(settings)
        try:
            outputs = again(context, tensors)
        except Exception as failure:
            raise explain(failure) from None
        seconds = perf_counter() - start
        settings.thread.timing = (0.0, seconds, seconds, seconds)
        return outputs

    def _context_for(self, settings: Settings) -> Context:
        if self._context is None:
            raise Unavailable("the device is closed")
        timeout = settings.timeout
        return self._context if timeout is None else native.Context(self._engine.threads, timeout)


class _LocalModel:
    def __init__(self, transport: LocalTransport, model: Chain) -> None:
        self._transport, self.model = transport, model
        self._last: tuple[object, Again | None] = None, None

    def run(self, settings: Settings, request: Run) -> Sequence[Array]:
        x, (last, again) = request.x, self._last
        tensors: tuple[Array, ...] = (x,)
        form: object = x.shape, x.itemsize
        if request.state or request.more_inputs:
            tensors = (x, *request.more_inputs, *request.state)
            form = [(each.shape, each.itemsize) for each in tensors]
        if request.lengths:
            return self._transport.serve(settings, request, self.model).outputs
        if again and form == last:
            return self._transport.repeat(settings, again, tensors)
        outputs = self._transport.serve(settings, request, self.model).outputs
        self._last = form, runs.again(request, self.model)
        return outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        return self._transport.serve(settings, request, self.model)

    def open_stream(self, settings: Settings, request: Open) -> "_LocalStream":
        session = Session()
        self._transport.serve(settings, request, self.model, session)
        return _LocalStream(self._transport, self.model, session)

    def close(self, settings: Settings) -> None:
        """Its memory goes with the last reference to it."""


class _LocalStream:
    def __init__(self, transport: LocalTransport, model: Chain, session: Session) -> None:
        self._transport = transport
        self._open: tuple[Chain, Session] | None = model, session
        self._turn = threading.Lock()
        self._last: tuple[object, Again | None] = None, None

    def send(self, settings: Settings, request: StreamStep) -> Sequence[Array]:
        with self._turn:
            opened, (last, again) = self._open, self._last
            if opened is None or self._transport.closed:
                raise StateLost("the stream is closed, or a step on it timed out")
            try:
                if type(request) is not Feed:
                    self._last = None, None
                    return self._transport.serve(settings, request, *opened).outputs
                x = request.x
                tensors: tuple[Array, ...] = (x,)
                form: object = x.shape, x.itemsize
                if request.more_inputs:
                    tensors = (x, *request.more_inputs)
                    form = [(each.shape, each.itemsize) for each in tensors]
                if again and form == last:
                    return self._transport.repeat(settings, again, tensors)
                outputs = self._transport.serve(settings, request, *opened).outputs
                self._last = form, opened[1].again(request, opened[0])
                return outputs
            except DeadlineExceeded:
                self.close()  # as over a network, where nobody can tell if the step was taken
                raise

    def close(self) -> None:
        self._open, self._last = None, (None, None)
