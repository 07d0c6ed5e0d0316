"""The far end of one RPC, and how long it may take."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from neonrpc._contract.errors import DeadlineExceeded, InvalidArgument, Overloaded
from neonrpc._wire.methods import MAX_MESSAGE_BYTES, SMALL_BYTES, SMALL_KEY

from ..backend import native
from ..engine.outcome import Listener
from ..limits import Limits

_POLL_SECONDS = 0.05


class Caller:
    """Iterating gives the RPC's raw messages. Each must move before `patience_ends`."""

    def __init__(self, requests: Iterator[bytes], rpc: Any, callers: "Callers") -> None:
        self.rpc = rpc
        self.context = native.Context(callers.threads)
        self.ended = False
        self.is_idle_stream = self.is_dropped = False
        self.patience_ends = math.inf
        self.bytes_received = 0
        self.check_reply: Callable[[], None] | None = None  # while a large one is on its way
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

    def was_cancelled(self) -> bool:
        """Once it has ended. gRPC tells only whoever tries to read from it."""
        try:
            next(self._requests, None)
        except grpc.RpcError:
            return True
        return False

    def expect_progress(self, seconds: float | None = None, pieces: float = 1) -> None:
        self.patience_ends = time.monotonic() + (seconds or self._callers.stall_seconds) * pieces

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

    def connection(self) -> str:
        return str(self.rpc.peer())

    def first_message(self) -> "_Turn":
        """Its size shows only once it is in memory, so few are received and parsed at once."""
        try:
            turns = self._callers.turns
            turns.get_nowait()
        except Empty:
            turns = self._wait_for_turn()
        return _Turn(self, turns, turns is self._callers.small_turn)

    def _wait_for_turn(self) -> SimpleQueue[None]:
        """A caller's word that its message is small is not trusted: it only opens one more turn."""
        callers = self._callers
        choices = [callers.turns]
        if SMALL_KEY in dict(self.rpc.invocation_metadata()):
            choices.append(callers.small_turn)
        if len(callers.waiting) >= callers.most_waiting:
            raise Overloaded("the server is busy receiving other calls")
        callers.waiting.add(self)
        try:
            for turns in cycle(choices):
                with suppress(Empty):
                    turns.get(timeout=_POLL_SECONDS if turns is choices[-1] else 0)
                    return turns
                if self.has_ended():
                    break
            raise DeadlineExceeded("the call ended while it was waiting")
        finally:
            callers.waiting.discard(self)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, None)


class _Turn:
    def __init__(self, caller: Caller, turns: SimpleQueue[None], is_small: bool) -> None:
        self._caller, self._turns, self._is_small = caller, turns, is_small

    def __enter__(self) -> bytes:
        try:
            message = self._caller.read() or b""
            if self._is_small and len(message) > SMALL_BYTES:
                raise InvalidArgument(
                    f"{SMALL_KEY} is set, but the message has {len(message)} bytes"
                )
        except BaseException:
            self.__exit__()
            raise
        return message

    def __exit__(self, *exception: object) -> None:
        self._turns.put(None)


class Callers:
    def __init__(self, threads: int, limits: Limits, listener: Listener) -> None:
        self.threads, self.listener, self.stall_seconds = threads, listener, limits.stall_seconds
        # Semaphores, but faster.
        self.turns, self.small_turn = SimpleQueue[None](), SimpleQueue[None]()
        turns = limits.memory_budget_bytes // (8 * MAX_MESSAGE_BYTES)
        for _ in range(min(max(turns, 2), limits.max_waiting)):
            self.turns.put(None)
        self.small_turn.put(None)
        self.waiting: set[Caller] = set()
        self.most_waiting = limits.max_waiting + limits.max_transfers
        self.active: set[Caller] = set()

    def check_replies(self) -> None:
        for caller in self.active.copy():
            if check := caller.check_reply:
                check()

    def end_idle_streams(self) -> None:
        for caller in self.active.copy():
            if caller.is_idle_stream:
                caller.rpc.cancel()
