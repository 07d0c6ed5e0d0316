"""Moves large tensors as chunk messages, framed by hand to spare protobuf's copies."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._errors import InvalidArgument
from .._tensors import Array
from .codec import field_head, parse

CHUNK_BYTES = 1 << 20
_CHUNK_FIELD = 15  # in every streamed message
_FULL_HEAD = field_head(_CHUNK_FIELD, CHUNK_BYTES)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def split(arrays: Iterable[Array]) -> Iterator[bytes]:
    for array in arrays:
        data = _bytes_of(array)
        for start in range(0, len(data), CHUNK_BYTES):
            piece = data[start : start + CHUNK_BYTES]
            yield field_head(_CHUNK_FIELD, len(piece)) + piece


def _payload(frame: bytes, message_class: Any) -> memoryview:
    if len(frame) == len(_FULL_HEAD) + CHUNK_BYTES and frame.startswith(_FULL_HEAD):
        return memoryview(frame)[len(_FULL_HEAD) :]
    return memoryview(parse(message_class, frame).chunk)


def fill(arrays: Iterable[Array], frames: Iterator[bytes], message_class: Any) -> None:
    """Reads each array's chunks, which must add up to exactly its size."""
    for array in arrays:
        target, offset = _bytes_of(array), 0
        while offset < len(target):
            piece = _payload(next(frames, b""), message_class)
            if not piece:
                raise InvalidArgument(
                    f"the chunks ended after {offset} of a tensor's {len(target)} bytes"
                )
            if offset + len(piece) > len(target):
                raise InvalidArgument(
                    f"the chunks run past the end of a tensor of {len(target)} bytes"
                )
            target[offset : offset + len(piece)] = piece
            offset += len(piece)
