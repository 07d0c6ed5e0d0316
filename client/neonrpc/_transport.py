"""What a device needs from whatever runs its calls: a server, or this process.

A request is a dict shaped like its protobuf message, with arrays for tensors, lower-case names for
enums, and None for what is absent.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from ._tensors import Array

Fields: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Info:
    """What a device is. docs/limits.md explains the keys of `limits`."""

    version: str
    machine: str
    cpu: str
    backend: str
    threads: int
    limits: dict[str, int]


@dataclass(frozen=True)
class Timing:
    """Where a call's time went, in seconds."""

    queue: float
    compute: float
    server: float
    round_trip: float


class ThreadState(threading.local):
    # A bare tuple, since most calls' timings are never read.
    timing: tuple[float, float, float, float] | None = None
    # Set by neonrpc.aio, so that cancelling a task cancels its call.
    cancellation: "Cancellation | None" = None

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


class StreamTransport(Protocol):
    def send(self, settings: Settings, action: str, fields: Fields) -> Sequence[Array]: ...

    def close(self) -> None: ...


class ModelTransport(Protocol):
    def run(
        self, settings: Settings, x: Array, state: Sequence[Array], lengths: list[int] | None
    ) -> Sequence[Array]: ...

    def bench(
        self, settings: Settings, x: Array, seconds: float, threads: int | None
    ) -> Fields: ...

    def open_stream(self, settings: Settings, state: Sequence[Array]) -> StreamTransport: ...


class Transport(Protocol):
    def info(self, settings: Settings) -> Info: ...

    def call(self, settings: Settings, kernel: str, fields: Fields) -> Sequence[Array]: ...

    def unary(self, settings: Settings, function: str, x: Array) -> Array:
        """A shorter way to `call` these, since planning one can take as long as running it."""
        return self.call(settings, "elementwise", {"function": function, "operands": [x]})[0]

    def bench(
        self, settings: Settings, call: Fields, seconds: float, threads: int | None
    ) -> Fields:
        """`call` is a kernel's name with its fields. The result is those of a Benchmark message."""

    def load(self, settings: Settings, model: Fields) -> ModelTransport: ...

    def close(self) -> None: ...
