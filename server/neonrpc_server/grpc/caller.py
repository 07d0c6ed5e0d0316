"""The far end of one RPC, and how long it may take."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from neonrpc._contract.errors import Overloaded
from neonrpc._wire.methods import MAX_MESSAGE_BYTES, USER_AGENT

from ..backend import native
from ..engine.outcome import Listener
from ..limits import Limits


class Caller:
    """Iterating gives the RPC's raw messages. Each must move before `patience_ends`."""

    def __init__(self, requests: Iterator[bytes], rpc: Any, callers: "Callers") -> None:
        self.rpc = rpc
        self.context = native.Context(callers.threads)
        self.ended = False
        self.is_idle_stream = self.is_dropped = False
        self.patience_ends = math.inf
        self.bytes_received = 0
        self._requests = requests
        self._callers = callers
        callers.active.add(self)
        # gRPC calls back when the RPC ends for any reason, its deadline included.
        if not rpc.add_callback(self._end):
            self._end()

    def _end(self) -> None:
        self.ended = True
        self.context.cancel()
        self._callers.active.discard(self)
        self._callers.listener.settle()

    def has_ended(self) -> bool:
        return self.ended or not self.rpc.is_active()

    def expect_progress(self, seconds: float | None = None) -> None:
        self.patience_ends = time.monotonic() + (seconds or self._callers.stall_seconds)

    def read(self, seconds: float | None = None) -> bytes | None:
        self.expect_progress(seconds)
        try:
            message = next(self._requests)
        except (StopIteration, grpc.RpcError):
            return None
        finally:
            self.patience_ends = math.inf
        self.bytes_received += len(message)
        return message

    def turn_to_read(self) -> AbstractContextManager[object]:
        """A first message's size shows only once it is in memory, so few are received at once."""
        turns = self._callers.turns_to_read
        try:
            return turns.get_nowait()
        except Empty:
            if dict(self.rpc.invocation_metadata()).get("user-agent", "").startswith(USER_AGENT):
                return nullcontext()  # its messages are small
        try:
            return turns.get(timeout=self._callers.wait_seconds)
        except Empty:
            raise Overloaded("the server is busy receiving other calls") from None

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, None)


class _Turn(AbstractContextManager[object]):
    def __init__(self, turns: "SimpleQueue[_Turn]") -> None:
        self._turns = turns

    def __exit__(self, *exception: object) -> None:
        self._turns.put(self)


class Callers:
    def __init__(self, threads: int, limits: Limits, listener: Listener) -> None:
        self.threads, self.listener = threads, listener
        self.stall_seconds, self.wait_seconds = limits.stall_seconds, limits.max_wait_seconds
        self.turns_to_read: SimpleQueue[_Turn] = SimpleQueue()  # a semaphore, but faster
        turns = limits.memory_budget_bytes // (8 * MAX_MESSAGE_BYTES)
        for _ in range(min(max(turns, 2), limits.max_waiting)):
            self.turns_to_read.put(_Turn(self.turns_to_read))
        self.active: set[Caller] = set()

    def end_idle_streams(self) -> None:
        for caller in self.active.copy():
            if caller.is_idle_stream:
                caller.rpc.cancel()
