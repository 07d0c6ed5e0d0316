"""Sends one call, by whichever RPC suits the sizes of its request and its reply."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from .._contract.errors import Error, ReplyTooLarge
from .._contract.requests import Call
from .._contract.results import Result
from .._contract.transport import Cancellation, Settings
from .._wire import chunks
from .._wire.methods import CALLS, INLINE_BYTES
from .._wire.schema import REPLY_LIMIT_FIELD, TRANSFER
from .._wire.writer import Writer, field_head, varints
from .connection import Connection
from .link import Link
from .replies import note_timing, read_reply, read_result

_UNARY_REPLY_BYTES = 2 * INLINE_BYTES
_REPLY_LIMIT = varints(REPLY_LIMIT_FIELD << 3, _UNARY_REPLY_BYTES)
_CHEAP_BYTES = 4 << 10  # a request that costs less to repeat than a transfer costs to start
_REMEMBERED = 256


class Calls:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # Whether the replies to requests of a kind and a length have all suited a unary call. A
        # unary call whose reply is too large must be repeated, and a transfer never.
        self._small_replies: dict[tuple[type, int], bool] = {}

    def send(self, settings: Settings, started: float, request: Call) -> Result:
        part, writer = TRANSFER.members[type(request)], Writer()
        body = writer.write(part.message, request)
        key, result = (type(request), len(body)), None
        if writer.deferred:
            writer = Writer(inline=64 << 10)  # a small header is refused or admitted sooner
            body = writer.write(part.message, request)
        elif self._small_replies.get(key, len(body) <= _CHEAP_BYTES):
            with suppress(ReplyTooLarge):
                rpc = CALLS[part.name][0]
                result = read_result(self.unary(settings, started, rpc, body + _REPLY_LIMIT))
        if result is None:
            header = field_head(part.number, len(body)) + body
            result = self._transfer(settings, started, header, writer)
            if len(self._small_replies) >= _REMEMBERED:
                self._small_replies.clear()
            is_small = sum(output.nbytes for output in result.outputs) <= _UNARY_REPLY_BYTES
            self._small_replies[key] = is_small and self._small_replies.get(key, True)
        note_timing(settings, result, started)
        return result

    def refuse_if_lacking(self, missing: Sequence[str]) -> None:
        if missing:
            raise Error(
                f"the server at {self.connection.endpoint.name} is too old for this model: it "
                f"lacks {', '.join(missing)}; upgrade it"
            )

    def unary(self, settings: Settings, started: float, rpc: str, request: bytes) -> bytes:
        metadata = self.connection.endpoint.metadata_for(request)

        def call(link: Link, timeout: float | None, cancellations: list[Cancellation]) -> Any:
            if not cancellations:
                return link.stubs[rpc](request, timeout, metadata)
            future = link.stubs[rpc].future(request, timeout, metadata)
            for cancellation in cancellations:
                cancellation.watch(future)
            return future.result()

        reply: bytes = self.connection.attempt(settings, started, call)
        return reply

    def _transfer(
        self, settings: Settings, started: float, header: bytes, writer: Writer
    ) -> Result:
        def call(link: Link, timeout: float | None, cancellations: list[Cancellation]) -> Result:
            frames = link.stubs["Transfer"](
                chain([header], chunks.split(writer.deferred)),
                timeout,
                self.connection.endpoint.metadata_for(header),
            )
            try:
                for cancellation in cancellations:
                    cancellation.watch(frames)
                reply = read_reply(frames)
                next(frames, None)  # the status
                return reply
            finally:
                frames.cancel()

        return self.connection.attempt(settings, started, call)
