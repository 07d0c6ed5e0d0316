"""Calls and resident models over gRPC."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from .._errors import LimitExceeded, Overloaded
from .._tensors import Array
from .._transport import Fields, Info, Settings, Transport
from .._wire import chunks
from .._wire.codec import Decoder, Encoder, parse
from .._wire.methods import CALLS, INLINE_BYTES, messages
from .._wire.status import ModelMissing, ReplyTooLarge
from .connection import Connection, Stubs
from .endpoint import Endpoint
from .replies import note_timing, read_outputs, read_reply
from .stream import RemoteStream

T = TypeVar("T")


class RemoteTransport(Transport):
    def __init__(self, target: Any, tls: Any, token: Any) -> None:
        self.connection = Connection(Endpoint(target, tls, token))
        self._metadata = self.connection.endpoint.metadata

    def __str__(self) -> str:
        return self.connection.endpoint.name

    def info(self, settings: Settings) -> Info:
        reply = parse(messages.InfoReply, self._unary(settings, time.perf_counter(), "Info", b""))
        return Info(
            reply.version,
            reply.machine,
            reply.cpu,
            reply.backend,
            reply.threads,
            dict(sorted(reply.limits.items())),
        )

    def call(self, settings: Settings, kernel: str, fields: Fields) -> Sequence[Array]:
        return self.request(settings, time.perf_counter(), kernel, fields)[1]

    def bench(
        self, settings: Settings, call: Fields, seconds: float, threads: int | None
    ) -> Fields:
        fields = {"call": call, "seconds": seconds, "threads": threads}
        result, _ = self.request(settings, time.perf_counter(), "bench", fields)
        return Decoder().decode(result.benchmark)

    def load(self, settings: Settings, model: Fields) -> "_RemoteModel":
        result, _ = self.request(settings, time.perf_counter(), "load", {"model": model})
        return _RemoteModel(self, result.model_id, model)

    def close(self) -> None:
        self.connection.close()

    def request(
        self, settings: Settings, started: float, name: str, fields: Fields
    ) -> tuple[Any, list[Array]]:
        """Small calls are unary. Large requests, and those with large replies, go in chunks."""
        rpc, message_class = CALLS[name]
        fields["reply_limit"] = 2 * INLINE_BYTES
        encoder = Encoder()
        request = encoder.encode(message_class, fields)
        try:
            if encoder.deferred:
                result, outputs = self._transfer(settings, started, name, fields)
            else:
                result = parse(messages.Result, self._unary(settings, started, rpc, request))
                outputs = read_outputs(result, iter(()))
        except ReplyTooLarge:
            result, outputs = self._transfer(settings, started, name, fields)
        note_timing(settings, result, started)
        return result, outputs

    def _unary(self, settings: Settings, started: float, rpc: str, request: bytes) -> bytes:
        def call(stubs: Stubs, timeout: float | None) -> Any:
            cancellation = settings.thread.cancellation
            if cancellation is None:
                return stubs[rpc](request, timeout, self._metadata)
            future = stubs[rpc].future(request, timeout, self._metadata)
            cancellation.watch(future)
            return future.result()

        reply: bytes = self.connection.attempt(settings, started, call)
        return reply

    def _transfer(
        self, settings: Settings, started: float, name: str, fields: Fields
    ) -> tuple[Any, list[Array]]:
        encoder = Encoder(inline=64 << 10)  # a small header is refused or admitted sooner
        header = encoder.encode(messages.TransferRequest, {name: fields})

        def call(stubs: Stubs, timeout: float | None) -> tuple[Any, list[Array]]:
            frames = stubs["Transfer"](
                chain([header], chunks.split(encoder.deferred)), timeout, self._metadata
            )
            try:
                if settings.thread.cancellation:
                    settings.thread.cancellation.watch(frames)
                reply = read_reply(frames)
                next(frames, None)  # the status
                return reply
            finally:
                frames.cancel()

        return self.connection.attempt(settings, started, call)


class _RemoteModel:
    def __init__(self, transport: RemoteTransport, model_id: str, description: Fields) -> None:
        self._transport = transport
        self._id = model_id
        self._description = description

    def _using(self, settings: Settings, started: float, call: Callable[[Fields], T]) -> T:
        # The model goes with the call itself: a separate upload could land on another replica.
        with suppress(ModelMissing):
            return call({"model_id": self._id})
        with suppress(LimitExceeded):
            return call({"model": self._description})
        # The two may fit in memory only one after the other.
        self._transport.request(settings, started, "load", {"model": self._description})
        try:
            return call({"model_id": self._id})
        except ModelMissing:
            raise Overloaded("the model was evicted again before the call could use it") from None

    def run(
        self, settings: Settings, x: Array, state: Sequence[Array], lengths: list[int] | None
    ) -> Sequence[Array]:
        started, fields = time.perf_counter(), {"x": x, "state": state, "lengths": lengths}
        return self._using(
            settings,
            started,
            lambda model: self._transport.request(settings, started, "run", model | fields),
        )[1]

    def bench(self, settings: Settings, x: Array, seconds: float, threads: int | None) -> Fields:
        return self._using(
            settings,
            time.perf_counter(),
            lambda model: self._transport.bench(
                settings, {"run": model | {"x": x}}, seconds, threads
            ),
        )

    def open_stream(self, settings: Settings, state: Sequence[Array]) -> RemoteStream:
        started, connection = time.perf_counter(), self._transport.connection

        def open_with(model: Fields) -> RemoteStream:
            opening = model | {"state": state}
            return connection.attempt(
                settings,
                started,
                lambda stubs, left: RemoteStream(connection, stubs, settings, left, opening),
            )

        return self._using(settings, started, open_with)
