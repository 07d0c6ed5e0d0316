"""Streams that outlive their RPCs: each request of a sequence names it, and brings one step."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from neonrpc._contract.errors import DeadlineExceeded, InvalidArgument, Overloaded
from neonrpc._contract.requests import Open

from .catalogue import Version
from .exchange import Arrival, Exchange
from .reservations import Caller
from .served_stream import ServedStream
from .service import Service

_POLL_SECONDS = 0.05
_Key = tuple[str, int | str]  # the model's name, and the sequence's id


@dataclass(eq=False)
class Sequence:
    """Only the request that has its turn may touch it."""

    opened: tuple[ServedStream, Version] | None = None
    turn: threading.Lock = field(default_factory=threading.Lock)
    requests: int = 0  # that have its turn, or wait for it
    last_used: float = 0.0

    def start(self, service: Service, caller: Caller, version: Version) -> ServedStream:
        """From the initial state, whether or not it was open."""
        self.end()
        stream, opening = ServedStream(service), Exchange(service, caller)
        self.opened = stream, version
        opening.outcome.model, opening.outcome.precision = version.name, version.layers.precision
        try:
            opening.serve(Arrival(Open(), 0), stream, version)
        finally:
            opening.release()
        return stream

    def end(self) -> None:
        opened, self.opened = self.opened, None
        if opened:
            opened[0].close()


class Sequences:
    def __init__(self, service: Service) -> None:
        self._limits = service.engine.limits
        self._by_key: dict[_Key, Sequence] = {}
        self._lock = threading.Lock()
        self._waiting: dict[Caller, int] = {}  # with the bytes that each has brought

    @contextmanager
    def turn(self, key: _Key, caller: Caller, held_bytes: int) -> Iterator[Sequence]:
        """It may not be open."""
        with self._lock:
            sequence = self._by_key.get(key) or self._by_key.setdefault(key, Sequence())
            sequence.requests += 1
        try:
            if not sequence.turn.acquire(blocking=False):
                self._wait(sequence, caller, held_bytes)
            try:
                yield sequence
            finally:
                sequence.turn.release()
        finally:
            with self._lock:
                sequence.requests -= 1
                sequence.last_used = time.monotonic()
                if not (sequence.requests or sequence.opened):
                    del self._by_key[key]

    def not_open(self, key: _Key) -> InvalidArgument:
        return InvalidArgument(
            f"sequence {key[1]!r} of {key[0]!r:.80} is not open. It needs sequence_start in its "
            "first request, and it ends with sequence_end, a request that times out, "
            f"{self._limits.stream_idle_seconds} s without one, or the server"
        )

    def end_idle(self) -> None:
        oldest = time.monotonic() - self._limits.stream_idle_seconds
        with self._lock:
            idle = [
                self._by_key.pop(key)
                for key, sequence in list(self._by_key.items())
                if not sequence.requests and sequence.last_used < oldest
            ]
        for sequence in idle:
            assert sequence.opened
            sequence.opened[0].report_idle()
            sequence.end()

    def _wait(self, sequence: Sequence, caller: Caller, held_bytes: int) -> None:
        limits = self._limits
        with self._lock:
            held = held_bytes + sum(self._waiting.values())
            if len(self._waiting) >= limits.max_waiting or held > limits.memory_budget_bytes // 4:
                raise Overloaded("too many requests wait for earlier ones of their sequences")
            self._waiting[caller] = held_bytes
        try:
            give_up = time.monotonic() + limits.max_wait_seconds
            while not sequence.turn.acquire(timeout=_POLL_SECONDS):
                if caller.has_ended():
                    raise DeadlineExceeded("the call ended while it was waiting")
                if time.monotonic() > give_up:
                    raise Overloaded(
                        f"it has waited {limits.max_wait_seconds} s for its turn in the sequence"
                    )
        finally:
            with self._lock:
                del self._waiting[caller]
