"""Reads results."""

import time
from collections.abc import Iterator

from .._contract.errors import Error, InvalidArgument, LimitExceeded
from .._contract.results import Refusal, Result, ServerTiming
from .._contract.transport import Settings
from .._wire import chunks
from .._wire.patterns import Patterns
from .._wire.schema import REPLY, RESULT, Message
from .._wire.status import from_status

_patterns = Patterns(strict=False)


def _read(message: Message, data: bytes, frames: Iterator[bytes] | None) -> Result:
    try:
        reply, reader = _patterns.read(message, data)
        if frames and reader.deferred:
            reply = chunks.complete(reply, reader.deferred, frames, REPLY)
    except (InvalidArgument, LimitExceeded) as error:
        raise Error(f"the server's reply is malformed: {error}") from None
    if isinstance(reply, Result):
        return reply
    raise (
        from_status(reply) if isinstance(reply, Refusal) else Error("the server's reply is missing")
    )


def read_result(data: bytes) -> Result:
    return _read(RESULT, data, None)


def read_reply(frames: Iterator[bytes]) -> Result:
    """The next result of a streaming RPC, with its chunks. Raises what a refusal carries."""
    return _read(REPLY, next(frames, b""), frames)


def note_timing(settings: Settings, result: Result, started: float) -> None:
    timing = result.timing or ServerTiming()
    settings.thread.timing = (
        timing.queue,
        timing.compute,
        timing.server,
        time.perf_counter() - started,
    )
