"""The same API for asyncio: `async with neonrpc.aio.connect(...) as device`, then await calls.

Calls run on the blocking client in the device's own threads, so retries, chunks and streams are
written once. Cancelling a task cancels its call on the server.
"""

import asyncio
import inspect
import os
import sys
import time
import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from . import _device, _model, _stream
from ._arguments import options
from ._contract.errors import DeadlineExceeded, StateLost, Unavailable
from ._contract.requests import Kernel
from ._contract.results import Info, Timing
from ._contract.tensors import Array
from ._contract.transport import Cancellation
from ._kernels import Kernels
from ._layers.layer import Layer
from ._report import Report
from ._runtime.pipeline import FORKED, Pipeline
from ._runtime.ports import Inputs

__all__ = ["Device", "Model", "Stream", "connect"]

_T = TypeVar("_T")
_CALLS_AT_ONCE, _STEPS_AT_ONCE = 64, 1024
_END = object()


class _Pools:
    """What a device shares with those made by its `with_options`."""

    def __init__(self) -> None:
        self.timings: weakref.WeakKeyDictionary[Any, Timing] = weakref.WeakKeyDictionary()
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._calls = ThreadPoolExecutor(_CALLS_AT_ONCE, "neonrpc-aio")
        # A step never queues behind calls. Threads start only as they are needed.
        self._streams = ThreadPoolExecutor(_STEPS_AT_ONCE, "neonrpc-aio-stream")

    def threads(self, for_streams: bool) -> ThreadPoolExecutor:
        if self._process != os.getpid():  # a forked child has none of its parent's threads
            self._start()
        return self._streams if for_streams else self._calls


class _Runner:
    """Runs blocking calls in a pool of threads. Time in its queue counts towards their timeout."""

    def __init__(self, device: _device.Device, pools: _Pools, for_streams: bool = False) -> None:
        self._device, self.pools, self._for_streams = device, pools, for_streams

    def for_streams(self) -> "_Runner":
        return _Runner(self._device, self.pools, for_streams=True)

    async def __call__(self, function: Callable[..., _T], *arguments: Any) -> _T:
        cancellation, settings, queued = Cancellation(), self._device._settings, time.perf_counter()

        def run() -> tuple[_T, Timing | None]:
            thread = settings.thread
            thread.cancellation, thread.timing = cancellation, None
            thread.waited = time.perf_counter() - queued
            try:
                return function(*arguments), self._device.last_timing
            finally:
                thread.cancellation, thread.waited = None, 0.0

        try:
            job = self.pools.threads(self._for_streams).submit(run)
        except RuntimeError:
            raise Unavailable("the device is closed") from None
        pending = asyncio.wrap_future(job)
        try:
            await asyncio.wait([pending], timeout=settings.timeout)
            if not pending.done() and job.cancel():  # it has not started
                raise DeadlineExceeded(
                    f"the call waited behind this device's other calls for all of its timeout of "
                    f"{settings.timeout} s"
                )
            result, timing = await pending
        except asyncio.CancelledError:
            pending.cancel()
            cancellation.cancel()
            raise
        if timing is not None:
            self.pools.timings[asyncio.current_task()] = timing
        return result


def _blocking(
    frames: AsyncIterator[Any], loop: asyncio.AbstractEventLoop, pulls: set[Future[Any]]
) -> Iterator[Any]:
    """For another thread. `pulls` holds the wait for a frame, while it lasts."""

    async def pull() -> Any:
        return await anext(frames, _END)

    while True:
        pulls.add(waiting := asyncio.run_coroutine_threadsafe(pull(), loop))
        waiting.add_done_callback(pulls.discard)
        if (frame := waiting.result()) is _END:
            return
        yield frame


class _Abandonable(AsyncIterator[Any]):
    def __init__(self, results: AsyncGenerator[Any, None], abandon: Callable[[], object]) -> None:
        self._results, self.aclose = results, results.aclose
        weakref.finalize(self, abandon)

    async def __anext__(self) -> Any:
        return await anext(self._results)


class Stream:
    """`neonrpc.Stream`, awaited. Open it with `async with`, or by awaiting it."""

    def __init__(self, run: _Runner, open_stream: Callable[[], _stream.Stream]) -> None:
        self._run = run
        self._open_stream = open_stream
        self._stream: _stream.Stream | None = None
        self._closed = False
        self._process = os.getpid()
        self._pulls: set[Future[Any]] = set()
        self._turn = asyncio.Lock()  # keeps gathered steps in the order that they were started

    async def step(self, frame: Inputs) -> Any:
        return await self._use(lambda stream: stream.step(frame))

    async def feed(self, frames: Inputs) -> Any:
        return await self._use(lambda stream: stream.feed(frames))

    def map(
        self, frames: Iterable[Inputs] | AsyncIterable[Inputs], window: int = 8
    ) -> AsyncIterator[Any]:
        """Use it in `async for`. The frames may come from an asynchronous iterable too."""
        pipelines: list[Pipeline] = []
        results = self._map(frames, window, pipelines)
        # Python closes an abandoned asynchronous generator only later, while it still sends frames.
        return _Abandonable(results, lambda: pipelines[0].stop() if pipelines else None)

    @property
    def state(self) -> Coroutine[Any, Any, Any]:
        return self._use(lambda stream: stream.state)

    async def reset(self, state: Any = None, *, lanes: Sequence[int] | None = None) -> None:
        await self._use(lambda stream: stream.reset(state, lanes=lanes))

    async def close(self) -> None:
        self._closed = True
        if self._stream is not None and self._process == os.getpid():
            self._release_sources()
            await asyncio.to_thread(self._stream.close)

    async def __aenter__(self) -> "Stream":
        await self._use(lambda stream: None)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, "Stream"]:
        return self.__aenter__().__await__()

    async def _map(
        self, frames: Any, window: int, pipelines: list[Pipeline]
    ) -> AsyncGenerator[Any, None]:
        if isinstance(frames, AsyncIterable):
            frames = _blocking(aiter(frames), asyncio.get_running_loop(), self._pulls)
        pipeline = await self._use(lambda stream: stream._pipeline(frames, window))
        pipelines.append(pipeline)
        results = pipeline.results()
        try:
            while (result := await self._run(next, results, _END)) is not _END:
                yield result
        except asyncio.CancelledError:
            self._closed = True
            raise
        finally:
            pipeline.stop()
            await asyncio.to_thread(pipeline.close)
            if self._closed or pipeline.has_failed:
                self._release_sources()

    def _release_sources(self) -> None:
        """Stops waiting for frames that will not be stepped."""
        for pull in self._pulls.copy():
            pull.cancel()

    async def _use(self, action: Callable[[_stream.Stream], _T]) -> _T:
        if self._process != os.getpid():
            raise StateLost(FORKED)
        async with self._turn:
            if self._closed:
                raise StateLost("the stream is closed, or a step on it was cancelled")
            if self._stream is None:
                self._stream = await self._run(self._open_stream)
            try:
                return await self._run(action, self._stream)
            except asyncio.CancelledError:
                # Nobody can tell whether the step was taken.
                self._closed, self._stream = True, None
                self._release_sources()
                raise
            except StateLost:
                self._release_sources()
                raise


class Model:
    """`neonrpc.Model`, awaited."""

    def __init__(self, run: _Runner, model: _model.Model) -> None:
        self._run = run
        self._model = model

    async def __call__(
        self, x: Inputs, state: Any = None, lengths: Sequence[int] | None = None
    ) -> Any:
        return await self._run(self._model, x, state, lengths)

    async def bench(self, x: Inputs, *, seconds: float = 1.0, threads: int | None = None) -> Report:
        return await self._run(lambda: self._model.bench(x, seconds=seconds, threads=threads))

    def stream(self, state: Any = None, *, lanes: int | None = None) -> Stream:
        return Stream(self._run.for_streams(), lambda: self._model.stream(state, lanes=lanes))

    async def close(self) -> None:
        with suppress(Unavailable):  # the device has closed first
            await self._run(self._model.close)

    async def __aenter__(self) -> "Model":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Device(Kernels[Coroutine[Any, Any, Array], Coroutine[Any, Any, tuple[Array, ...]]]):
    """`neonrpc.Device`, awaited. `last_timing` is that of the current task."""

    def __init__(self, device: _device.Device, pools: _Pools) -> None:
        self._run = _Runner(device, pools)
        self._device = device

    async def info(self) -> Info:
        return await self._run(self._device.info)

    async def load(
        self,
        layer: Layer | str | os.PathLike[str],
        *,
        name: str | None = None,
        precision: str = options.FLOAT32_UNLESS_SAVED,
        arithmetic: str = options.FLOAT32_UNLESS_SAVED,
    ) -> Model:
        model = await self._run(
            lambda: self._device.load(layer, name=name, precision=precision, arithmetic=arithmetic)
        )
        return Model(self._run, model)

    async def model(self, name: str) -> Model:
        return Model(self._run, await self._run(self._device.model, name))

    def with_options(self, *, timeout: float | None) -> "Device":
        return Device(self._device.with_options(timeout=timeout), self._run.pools)

    @property
    def last_timing(self) -> Timing | None:
        return self._run.pools.timings.get(asyncio.current_task())

    async def close(self) -> None:
        await asyncio.to_thread(self._device.close)
        for for_streams in (False, True):
            self._run.pools.threads(for_streams).shutdown(wait=False)

    async def __aenter__(self) -> "Device":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _one(self, request: Kernel) -> Array:
        return await self._run(self._device._one, request)

    async def _several(self, request: Kernel) -> tuple[Array, ...]:
        return await self._run(self._device._several, request)


class _Connecting(Coroutine[Any, Any, Device]):
    """A coroutine that `async with` takes too."""

    def __init__(self, connecting: Coroutine[Any, Any, Device]) -> None:
        self._connecting = connecting

    def send(self, value: Any) -> Any:
        return self._connecting.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._connecting.throw(*exception)

    def close(self) -> None:
        self._connecting.close()

    def __await__(self) -> Generator[Any, None, Device]:
        return self._connecting.__await__()

    async def __aenter__(self) -> Device:
        self._device = await self._connecting
        return self._device

    async def __aexit__(self, *exception: object) -> None:
        await self._device.close()


def connect(
    target: str | Sequence[str],
    timeout: float | None = 30.0,
    tls: _device.Tls = None,
    token: str | None = None,
) -> _Connecting:
    """See `neonrpc.connect`. Await it, or use it in `async with`."""

    async def connecting() -> Device:
        return Device(_device.connect(target, timeout, tls, token), _Pools())

    return _Connecting(connecting())


# Mocks and frameworks ask whether it is a coroutine function.
if sys.version_info >= (3, 12):
    inspect.markcoroutinefunction(connect)
else:
    vars(connect)["_is_coroutine"] = vars(asyncio.coroutines)["_is_coroutine"]
