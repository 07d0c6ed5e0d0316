"""What a device needs from whatever runs its calls: a server, or this process."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from .layers import Model
from .requests import Bench, Infer, Kernel, Open, Run, StreamStep
from .results import Info, Result
from .saved import Description
from .tensors import Array, Shape


class ThreadState(threading.local):
    # A bare tuple, since most calls' timings are never read.
    timing: tuple[float, float, float, float] | None = None
    # Set by neonrpc.aio, so that cancelling a task cancels its call.
    cancellation: "Cancellation | None" = None
    waited = 0.0  # seconds that the call spent in neonrpc.aio's queue

    @property
    def cancelled(self) -> bool:
        return self.cancellation is not None and self.cancellation.cancelled


class Cancellation:
    def __init__(self) -> None:
        self.cancelled = False
        self._call: Any = None

    def watch(self, call: Any) -> None:
        self._call = call
        if self.cancelled:
            call.cancel()

    def cancel(self) -> None:
        self.cancelled = True
        if self._call is not None:
            self._call.cancel()


@dataclass(frozen=True)
class Settings:
    timeout: float | None
    thread: ThreadState = field(default_factory=ThreadState)

    def started(self) -> float:
        """When the call that this thread is beginning was asked for."""
        return time.perf_counter() - self.thread.waited


class StreamTransport(Protocol):
    def send(self, settings: Settings, request: StreamStep) -> Sequence[Array]: ...

    def close(self) -> None: ...


class PipelinedStream(StreamTransport, Protocol):
    def post(self, settings: Settings, request: StreamStep) -> Callable[[], Sequence[Array]]:
        """Sends at once, and gives a function that waits for the reply."""


class ModelTransport(Protocol):
    """It names its own model in each request."""

    def run(self, settings: Settings, request: Run) -> Sequence[Array]: ...

    def bench(self, settings: Settings, request: Bench) -> Result: ...

    def open_stream(self, settings: Settings, request: Open) -> StreamTransport: ...

    def close(self, settings: Settings) -> None: ...


class NamedTransport(Protocol):
    """A model of a server's folder. Its calls raise OutlineChanged once `description` is stale."""

    description: Description

    def with_lanes(self, lanes: int) -> ModelTransport: ...


class Transport(Protocol):
    is_pipelined: bool = False  # its streams are PipelinedStreams

    def info(self, settings: Settings) -> Info: ...

    def call(self, settings: Settings, request: Kernel) -> Sequence[Array]: ...

    def bench(self, settings: Settings, request: Bench) -> Result: ...

    def infer(self, settings: Settings, request: Infer) -> Shape: ...

    def load(self, settings: Settings, description: Model, name: str) -> ModelTransport: ...

    def find(self, settings: Settings, name: str) -> NamedTransport | Path:
        """A device in this process gives the model's file."""

    def close(self) -> None: ...
