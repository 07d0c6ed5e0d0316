"""Writes the contract's classes as protobuf. Tensors are framed here, and so copied only once."""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

from .._contract.contents import Reference
from .._contract.errors import LimitExceeded
from .._contract.requests import Feed
from .._contract.results import Result, ServerTiming
from .._contract.tensors import Array, DType, Shape
from .methods import INLINE_BYTES, messages
from .schema import DELIMITED, DTYPES, REPLY, RESULT, STREAM, VARINT, Field, Message

_DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
_RESULT, _OUTPUTS = REPLY.members[Result].number, RESULT.fields[1]
_FEED = STREAM.members[Feed]
_DOUBLE = struct.Struct("<d")
# Result.timing with its three fields, zero or not, so that like results have like layouts.
TIMING = struct.Struct("<3sdcdcd")


@lru_cache(maxsize=1024)
def varints(*values: int) -> bytes:
    data = bytearray()
    for value in values:
        value &= 2**64 - 1
        while value > 0x7F:
            data.append(value & 0x7F | 0x80)
            value >>= 7
        data.append(value)
    return bytes(data)


def field_head(number: int, length: int) -> bytes:
    """What comes before a field of bytes, or a nested message, of that length."""
    return varints(number << 3 | DELIMITED, length)


@lru_cache(maxsize=256)
def _tensor_head(number: int, dtype: DType, shape: Shape, inline_bytes: int) -> bytes:
    head: bytes = messages.Tensor(dtype=_DTYPE_NUMBERS[dtype], shape=shape).SerializeToString()
    head += field_head(messages.Tensor.DATA_FIELD_NUMBER, inline_bytes)
    return field_head(number, len(head) + inline_bytes) + head


@lru_cache(maxsize=64)
def feed_head(dtype: DType, shape: Shape, size: int, series: int) -> bytes:
    """With the data of its one input, this makes a StreamRequest."""
    head = varints(_FEED.message.fields[3].number << 3 | VARINT, series) if series else b""
    head += _tensor_head(_FEED.message.fields[1].number, dtype, shape, size)
    return field_head(_FEED.number, len(head) + size) + head


def timing_bytes(timing: ServerTiming) -> bytes:
    return TIMING.pack(
        b"\x12\x1b\x09", timing.queue, b"\x11", timing.compute, b"\x19", timing.server
    )


def _number(field: Field, value: Any) -> bytes:
    if field.wire_type != VARINT:
        return _DOUBLE.pack(value)
    return varints(field.numbers[value] if field.numbers else value)


class Writer:
    """Tensors beyond the first `inline` bytes are left in `deferred`, for chunks."""

    def __init__(self, inline: float = INLINE_BYTES) -> None:
        self._room = inline
        self.deferred: list[Array] = []

    def write(self, message: Message, value: Any) -> bytes:
        parts: list[Any] = []
        if message.make is None:
            self._add(parts, message.members[type(value)], value)
        for field in message.written:
            item = getattr(value, field.attribute)
            if item is None or (field.wire_type != DELIMITED and item == field.default):
                continue
            if field.attribute != field.name:
                self._add(parts, message.members[type(item)], item)
            elif field.most:
                self._add_all(parts, field, item)
            elif field.kind != "text" or item:
                self._add(parts, field, item)
        return b"".join(parts)

    def write_result(self, message: Message, result: Result) -> bytes:
        """As `write`, but quicker for the usual one, of outputs and their timing."""
        if result.model_id or result.benchmark or result.shape or not result.timing:
            return self.write(message, result)
        parts: list[Any] = []
        for output in result.outputs:
            self._add(parts, _OUTPUTS, output)
        parts.append(timing_bytes(result.timing))
        body = b"".join(parts)
        return body if message is RESULT else field_head(_RESULT, len(body)) + body

    def _add_all(self, parts: list[Any], field: Field, items: Any) -> None:
        if len(items) > field.most:
            raise LimitExceeded(f"{field.name} has {len(items)} entries; the limit is {field.most}")
        if not items:
            return
        if field.wire_type == DELIMITED:
            for item in items:
                self._add(parts, field, item)
        else:
            body = b"".join([_number(field, item) for item in items])
            parts += field_head(field.number, len(body)), body

    def _add(self, parts: list[Any], field: Field, item: Any) -> None:
        if type(item) is Reference:
            tensor = messages.Tensor(
                dtype=_DTYPE_NUMBERS[item.dtype], shape=item.shape, digest=item.digest
            )
            body = tensor.SerializeToString()
            parts += field_head(field.number, len(body)), body
        elif field.kind == "tensor":
            size = item.nbytes
            if size > self._room:
                self.deferred.append(item)
                parts.append(_tensor_head(field.number, item.dtype, item.shape, 0))
            else:
                self._room -= size
                head = _tensor_head(field.number, item.dtype, item.shape, size)
                parts += head, np.ascontiguousarray(item)
        elif field.wire_type == DELIMITED:
            body = item.encode() if field.kind == "text" else self.write(field.message, item)
            parts += field_head(field.number, len(body)), body
        else:
            parts += varints(field.number << 3 | field.wire_type), _number(field, item)
