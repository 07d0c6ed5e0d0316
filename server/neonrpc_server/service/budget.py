"""Admission: one budget of bytes for calls, streams and resident models, and a bounded queue."""

import threading
import time
from collections import deque
from collections.abc import Callable

from neonrpc import DeadlineExceeded, Overloaded, Unavailable
from neonrpc._sizes import format_size

from ..limits import Limits
from ..model import Model
from .store import Resident, Store

# A call this small may pass the queue if it fits: it cannot keep a large one waiting for long.
_SMALL_BYTES = 1 << 20
_POLL_SECONDS = 0.05  # how soon a waiting call notices that its client has gone


class Grant:
    """Bytes that one call or stream holds, with the model that it keeps from eviction."""

    def __init__(self, size: int, is_call: bool, resident: Resident | None) -> None:
        self.size = size
        self.is_call = is_call
        self.resident = resident

    @property
    def model(self) -> Model:
        assert self.resident
        return self.resident.model


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.store = Store()
        self.granted = self.calls = self.streams = self.admissions = 0
        self.stopping = False
        self._queue: deque[object] = deque()
        self._queued_bytes = 0
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)

    @property
    def used(self) -> int:
        return self.granted + self.store.bytes

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def admit(
        self,
        size: int,
        model_id: str | None,
        is_call: bool,
        received: int,
        has_ended: Callable[[], bool],
    ) -> Grant:
        """Reserves `size` bytes, waiting if need be. `received` of them are already in memory."""
        with self._lock:
            if not self._queue or size <= _SMALL_BYTES:
                grant = self._try(size, model_id, is_call)
                if grant:
                    return grant
            limits = self.limits
            if (
                len(self._queue) >= limits.max_waiting
                or self._queued_bytes + received > limits.memory_budget_bytes // 4
            ):
                raise self._overloaded(size, "the queue is full")
            place, give_up = object(), time.monotonic() + limits.max_wait_seconds
            self._queue.append(place)
            self._queued_bytes += received
            try:
                while time.monotonic() < give_up:
                    if has_ended():
                        raise DeadlineExceeded("the call ended while it was waiting")
                    if self._queue[0] is place or size <= _SMALL_BYTES or self.stopping:
                        grant = self._try(size, model_id, is_call)
                        if grant:
                            return grant
                    self._changed.wait(_POLL_SECONDS)
                raise self._overloaded(size, f"it has waited {limits.max_wait_seconds} s")
            finally:
                self._queue.remove(place)
                self._queued_bytes -= received
                self._changed.notify_all()

    def _try(self, size: int, model_id: str | None, is_call: bool) -> Grant | None:
        if self.stopping:
            raise Unavailable("the server is stopping")
        # A model is pinned only on admission, so that waiting calls cannot lock each other out.
        resident = None if model_id is None else self.store.find(model_id)
        if is_call and self.calls >= self.limits.max_calls:
            return None
        shortfall = self.granted + self.store.bytes + size - self.limits.memory_budget_bytes
        if shortfall > 0 and not self.store.free(shortfall, resident):
            return None
        if resident:
            resident.users += 1
            self.store.hits += 1
        self.granted += size
        self.calls += is_call
        self.admissions += 1
        return Grant(size, is_call, resident)

    def _overloaded(self, size: int, why: str) -> Overloaded:
        return Overloaded(
            f"the server is busy and {why}: the call needs {format_size(size)}, "
            f"and {self.calls} calls and "
            f"{self.streams} streams are using {format_size(self.used)} of "
            f"{format_size(self.limits.memory_budget_bytes)} (--memory-budget)"
        )

    def release(self, grant: Grant) -> None:
        with self._lock:
            self.granted -= grant.size
            self.calls -= grant.is_call
            if grant.resident:
                grant.resident.users -= 1
            grant.size, grant.is_call, grant.resident = 0, False, None
            if self._queue:
                self._changed.notify_all()

    def resize(self, grant: Grant, size: int) -> None:
        """For a stream's state, whose bytes the step that made it had already reserved."""
        with self._lock:
            self.granted += size - grant.size
            grant.size = size

    def peek(self, model_id: str) -> Model:
        with self._lock:
            return self.store.find(model_id).model

    def pin(self, grant: Grant, model_id: str, packed: Model | None = None) -> bool:
        """Ties a model to the grant. A newly packed one's bytes move from it to the store."""
        with self._lock:
            if model_id not in self.store:
                if packed is None:
                    return False
                self.store.add(model_id, packed)
                grant.size -= packed.resident_bytes
                self.granted -= packed.resident_bytes
            grant.resident = self.store.find(model_id)
            grant.resident.users += 1
            return True

    def open_stream(self) -> None:
        with self._lock:
            if self.streams >= self.limits.max_streams:
                raise Overloaded(
                    f"the server already has its limit of {self.streams} open streams "
                    "(--max-streams)"
                )
            self.streams += 1

    def close_stream(self) -> None:
        with self._lock:
            self.streams -= 1
