"""The client's end of the Stream RPC."""

import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import grpc

from .._contract.errors import Error, InvalidArgument, LimitExceeded, Overloaded, StateLost
from .._contract.requests import Feed, Open, StreamStep
from .._contract.results import Result
from .._contract.tensors import Array
from .._contract.transport import Cancellation, Settings
from .._wire import chunks
from .._wire.methods import INLINE_BYTES
from .._wire.schema import STREAM
from .._wire.writer import Writer, feed_head
from .connection import Connection
from .link import Link, Wait
from .replies import note_timing, read_reply

_REFUSALS = (InvalidArgument, LimitExceeded, Overloaded)  # after which the stream carries on


def _frames(request: Open | StreamStep, copy: bool) -> Iterable[bytes]:
    """Unless they are copied, large tensors are read only as they are sent."""
    if type(request) is Feed and not request.more_inputs and (x := request.x).nbytes < INLINE_BYTES:
        return (feed_head(x.dtype, x.shape, x.nbytes, request.series) + x.tobytes(),)
    writer = Writer()
    header = writer.write(STREAM, request)
    if not writer.deferred:
        return (header,)
    frames = chain((header,), chunks.split(writer.deferred))
    return list(frames) if copy else frames


@dataclass(slots=True)
class _Ticket:
    started: float
    outcome: Result | Error | None = None


class RemoteStream:
    """Replies come in the order of the requests. Whoever waits for one reads those before it."""

    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        opening: Open,
        check_opened: Callable[[Result], None],
        link: Link,
        timeout: float | None,
        cancellations: list[Cancellation],
    ) -> None:
        self._connection, self._link, self._wait = connection, link, Wait(math.inf)
        self._process = os.getpid()
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._sending, self._reading = threading.Lock(), threading.Lock()
        self._unanswered: deque[_Ticket] = deque()
        self._ended = threading.Event()
        self._why_lost = "it was closed"
        self._deadline: float | None = None
        self._timed_out = False
        frames = iter(_frames(opening, copy=False))
        header = next(frames)
        self._call = link.stubs["Stream"](
            chain.from_iterable(iter(self._outbox.get, None)),
            metadata=connection.endpoint.metadata_for(header),
        )
        link.waits.add(self._wait)
        try:
            for cancellation in cancellations:
                cancellation.watch(self._call)
            if timeout is not None:
                self._deadline = time.perf_counter() + timeout
                threading.Thread(
                    target=self._enforce_deadlines, args=(settings.timeout,), daemon=True
                ).start()
            self._outbox.put(chain((header,), frames))
            check_opened(self._read(settings))
        except BaseException:
            self._lose("it did not open")
            if self._timed_out:
                raise connection.too_slow(settings) from None
            raise

    def send(self, settings: Settings, request: StreamStep) -> Sequence[Array]:
        return self._collect(settings, self._post(request, copy=False))

    def post(self, settings: Settings, request: StreamStep) -> Callable[[], Sequence[Array]]:
        return partial(self._collect, settings, self._post(request, copy=True))

    def close(self) -> None:
        if self._process == os.getpid():  # a forked child's copy is still its parent's stream
            self._lose("it was closed")

    def _post(self, request: StreamStep, copy: bool) -> _Ticket:
        ticket, frames = _Ticket(time.perf_counter()), _frames(request, copy)
        with self._sending:
            if self._ended.is_set():
                raise self._lost()
            self._unanswered.append(ticket)
            self._outbox.put(frames)
        return ticket

    def _collect(self, settings: Settings, ticket: _Ticket) -> Sequence[Array]:
        try:
            while ticket.outcome is None:
                with self._reading:
                    if ticket.outcome is None:
                        oldest = self._unanswered.popleft()
                        oldest.outcome = self._next_outcome(settings)
        except BaseException:
            self._lose("a step was interrupted")
            raise
        if isinstance(ticket.outcome, Error):
            raise ticket.outcome
        note_timing(settings, ticket.outcome, ticket.started)
        return ticket.outcome.outputs

    def _next_outcome(self, settings: Settings) -> Result | Error:
        if self._ended.is_set():
            return self._lost()
        self._wait.since = now = time.perf_counter()
        if settings.timeout is not None:
            self._deadline = now + settings.timeout
        try:
            return self._read(settings)
        except _REFUSALS as refusal:
            return refusal
        except Error as error:
            self._lose("a step was interrupted")
            return error
        except grpc.RpcError as failure:
            if self._timed_out:
                self._lose("a step timed out")
                return self._connection.too_slow(settings)
            details = self._link.why_closed or self._call.details() or type(failure).__name__
            self._lose(f"the server stopped, went away or found it idle for too long [{details}]")
            return self._lost()

    def _read(self, settings: Settings) -> Result:
        if settings.thread.cancellation:
            settings.thread.cancellation.watch(self._call)
        try:
            return read_reply(self._call)
        finally:
            self._deadline, self._wait.since = None, math.inf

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

    def _lose(self, why: str) -> None:
        if not self._ended.is_set():
            self._why_lost = why
            self._ended.set()
            self._link.waits.discard(self._wait)
            self._outbox.put(None)
            self._call.cancel()

    def _lost(self) -> StateLost:
        return StateLost(
            f"the stream to {self._connection.endpoint.name} has lost its state: {self._why_lost}"
        )
