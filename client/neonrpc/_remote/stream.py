"""The client's end of the Stream RPC."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import grpc

from .._contract.errors import InvalidArgument, LimitExceeded, Overloaded, StateLost
from .._contract.requests import Open, StreamStep
from .._contract.results import Result
from .._contract.tensors import Array
from .._contract.transport import Settings
from .._wire import chunks
from .._wire.schema import STREAM
from .._wire.writer import Writer
from .connection import Connection, Stubs
from .replies import note_timing, read_reply

_REFUSALS = (InvalidArgument, LimitExceeded, Overloaded)  # after which the stream carries on


class RemoteStream:
    def __init__(
        self,
        connection: Connection,
        stubs: Stubs,
        settings: Settings,
        timeout: float | None,
        opening: Open,
        check_opened: Callable[[Result], None],
    ) -> None:
        self._connection = connection
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._turn = threading.Lock()
        self._ended = threading.Event()
        self._why_lost = "it was closed"
        self._deadline: float | None = None
        self._timed_out = False
        self._call = stubs["Stream"](
            chain.from_iterable(iter(self._outbox.get, None)), metadata=connection.endpoint.metadata
        )
        try:
            if timeout is not None:
                self._deadline = time.perf_counter() + timeout
                threading.Thread(
                    target=self._enforce_deadlines, args=(settings.timeout,), daemon=True
                ).start()
            check_opened(self._exchange(settings, opening))
        except BaseException:
            self._end("it did not open")
            if self._timed_out:
                raise connection.too_slow(settings) from None
            raise

    def send(self, settings: Settings, request: StreamStep) -> Sequence[Array]:
        with self._turn:
            if self._ended.is_set():
                raise self._lost()
            started = time.perf_counter()
            if settings.timeout is not None:
                self._deadline = started + settings.timeout
            try:
                result = self._exchange(settings, request)
            except _REFUSALS:
                raise
            except grpc.RpcError as failure:
                if self._timed_out:
                    self._end("a step timed out")
                    raise self._connection.too_slow(settings) from None
                self._end(
                    "the server stopped, went away or found it idle for too long "
                    f"[{self._call.details() or type(failure).__name__}]"
                )
                raise self._lost() from None
            except BaseException:
                self._end("a step was interrupted")
                raise
            note_timing(settings, result, started)
            return result.outputs

    def close(self) -> None:
        self._end("it was closed")

    def _exchange(self, settings: Settings, request: Open | StreamStep) -> Result:
        writer = Writer()
        header = writer.write(STREAM, request)
        if settings.thread.cancellation:
            settings.thread.cancellation.watch(self._call)
        self._outbox.put(
            chain((header,), chunks.split(writer.deferred)) if writer.deferred else (header,)
        )
        try:
            return read_reply(self._call)
        finally:
            self._deadline = None

    def _enforce_deadlines(self, timeout: float) -> None:
        """gRPC has no timeout for one message. Sleeping no longer than the timeout misses none."""
        while True:
            deadline = self._deadline
            wait = timeout if deadline is None else deadline - time.perf_counter()
            if wait <= 0:
                self._timed_out = True
                self._call.cancel()
                return
            if self._ended.wait(wait):
                return

    def _end(self, why: str) -> None:
        if not self._ended.is_set():
            self._why_lost = why
            self._ended.set()
            self._outbox.put(None)
            self._call.cancel()

    def _lost(self) -> StateLost:
        return StateLost(
            f"the stream to {self._connection.endpoint.name} has lost its state: {self._why_lost}"
        )
