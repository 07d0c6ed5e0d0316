"""The client's end of the Stream RPC."""

import queue
import threading
import time
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import grpc

from .._errors import InvalidArgument, LimitExceeded, Overloaded, StateLost
from .._tensors import Array
from .._transport import Fields, Settings
from .._wire import chunks
from .._wire.codec import Encoder
from .._wire.methods import messages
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
        opening: Fields,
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
            self._exchange(settings, "open", opening)
        except BaseException:
            self._end("it did not open")
            if self._timed_out:
                raise connection.too_slow(settings) from None
            raise

    def send(self, settings: Settings, action: str, fields: Fields) -> Sequence[Array]:
        with self._turn:
            if self._ended.is_set():
                raise self._lost()
            started = time.perf_counter()
            if settings.timeout is not None:
                self._deadline = started + settings.timeout
            try:
                result, outputs = self._exchange(settings, action, fields)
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
            return outputs

    def close(self) -> None:
        self._end("it was closed")

    def _exchange(self, settings: Settings, action: str, fields: Fields) -> tuple[Any, list[Array]]:
        encoder = Encoder()
        header = encoder.encode(messages.StreamRequest, {action: fields})
        if settings.thread.cancellation:
            settings.thread.cancellation.watch(self._call)
        self._outbox.put(
            chain((header,), chunks.split(encoder.deferred)) if encoder.deferred else (header,)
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
