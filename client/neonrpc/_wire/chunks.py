"""Moves large tensors as chunk messages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from .._contract.contents import with_tensors
from .._contract.errors import InvalidArgument
from .._contract.tensors import Array
from .reader import Reader
from .schema import CHUNK_FIELD, Message
from .writer import field_head

T = TypeVar("T")
CHUNK_BYTES = 1 << 20


def bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def split(arrays: Iterable[Array]) -> Iterator[bytes]:
    for array in arrays:
        data = bytes_of(array)
        for start in range(0, len(data), CHUNK_BYTES):
            piece = data[start : start + CHUNK_BYTES]
            yield field_head(CHUNK_FIELD, len(piece)) + piece


def _receive(stand_in: Array, frames: Iterator[bytes], message: Message) -> Array:
    array = np.empty(stand_in.shape, stand_in.dtype)
    target, offset = bytes_of(array), 0
    while offset < len(target):
        piece = Reader(defers=True).read(message, next(frames, b""))
        if not isinstance(piece, memoryview) or not piece:
            raise InvalidArgument(
                f"the chunks ended after {offset} of a tensor's {len(target)} bytes"
            )
        if offset + len(piece) > len(target):
            raise InvalidArgument(f"the chunks run past the end of a tensor of {len(target)} bytes")
        target[offset : offset + len(piece)] = piece
        offset += len(piece)
    return array


def complete(header: T, deferred: Sequence[Array], frames: Iterator[bytes], message: Message) -> T:
    """The header with its deferred tensors, whose chunks must add up to exactly their sizes."""
    if not deferred:
        return header
    arrived = {id(stand_in): _receive(stand_in, frames, message) for stand_in in deferred}
    return with_tensors(header, lambda array: arrived.get(id(array), array))
