"""Reads results into writable arrays."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import Error, InvalidArgument
from .._tensors import FLOAT32, UINT8, Array
from .._transport import Settings
from .._wire import chunks
from .._wire.codec import parse
from .._wire.methods import messages
from .._wire.status import from_status


def read_outputs(result: Any, frames: Iterator[bytes]) -> list[Array]:
    outputs = []
    for tensor in result.outputs:
        dtype, data = UINT8 if tensor.dtype == messages.DATA_TYPE_UINT8 else FLOAT32, tensor.data
        try:
            if data:
                outputs.append(np.ndarray(tensor.shape[:], dtype, bytearray(data)))
            else:
                outputs.append(np.empty(tensor.shape[:], dtype))
                chunks.fill(outputs[-1:], frames, messages.Reply)
        except (TypeError, ValueError) as error:
            raise Error(f"the server's reply is malformed: {error}") from None
    return outputs


def read_reply(frames: Iterator[bytes]) -> tuple[Any, list[Array]]:
    """The next result of a streaming RPC, with its outputs. Raises what a refusal carries."""
    try:
        reply = parse(messages.Reply, next(frames))
    except (StopIteration, InvalidArgument):
        raise Error("the server's reply is missing or malformed") from None
    if reply.HasField("refusal"):
        raise from_status(reply.refusal.code, reply.refusal.reason, reply.refusal.details)
    result = reply.result
    return result, read_outputs(result, frames)


def note_timing(settings: Settings, result: Any, started: float) -> None:
    timing = result.timing
    settings.thread.timing = (
        timing.queue,
        timing.compute,
        timing.server,
        time.perf_counter() - started,
    )
