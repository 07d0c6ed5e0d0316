"""Reads protobuf from a peer that is not trusted, straight into the contract's classes.

The library's parser builds a whole message before anything can be counted, so 16 MiB on the wire
can take hundreds in memory. This stops at the first limit that is passed.
"""

import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._contract.contents import stand_in
from .._contract.errors import InvalidArgument, LimitExceeded
from .._contract.layers import Model
from .._contract.parts import check_counts, check_text
from .._contract.tensors import MAX_RANK, Array, check_rank, check_shape
from .schema import DELIMITED, DTYPES, FIXED32, FIXED64, VARINT, Field, Message

# What wraps a model on the wire, and what names it, is not held against the limits on its parts.
_SPARE_PARTS = _SPARE_NUMBERS = 1024
_MAX_FIELDS = 1 << 19  # only a message that repeats its fields can have so many, within its parts
_MAX_DEPTH = 16
_ZERO_DOUBLE = bytes(8)
_DOUBLE = struct.Struct("<d")


class _Malformed(Exception):
    pass


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """An int64, and where it ends."""
    value = shift = 0
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if shift > 63:
            raise _Malformed
    value |= byte << shift
    return (value if shift < 63 else (value + 2**63) % 2**64 - 2**63), at + 1


def _next_field(data: memoryview, at: int) -> tuple[int, int, Any, int]:
    """Its number, its wire type, its integer or bytes, and where it ends."""
    tag, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
    wire_type = tag & 7
    if not 8 <= tag < 2**32:
        raise _Malformed
    if wire_type in (VARINT, DELIMITED):
        value, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
        if wire_type == VARINT:
            return tag >> 3, wire_type, value, at
    else:
        value = 8 if wire_type == FIXED64 else 4 if wire_type == FIXED32 else -1
    if not 0 <= value <= len(data) - at:
        raise _Malformed
    return tag >> 3, wire_type, data[at : at + value], at + value


def fields_of(data: memoryview, name: str) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes."""
    at = 0
    while at < len(data):
        try:
            number, _, raw, at = _next_field(data, at)
        except (_Malformed, IndexError):
            raise InvalidArgument(f"the message is not a valid {name}") from None
        yield number, raw


def _packed(data: memoryview, wire_type: int, most: int) -> list[Any]:
    """The entries of a packed list, up to one more than `most`."""
    if wire_type == FIXED64:
        return [data[at : at + 8] for at in range(0, min(len(data), 8 * most + 8), 8)]
    values: list[int] = []
    at = 0
    while at < len(data) and len(values) <= most:
        value, at = _varint(data, at)
        values.append(value)
    return values


def _int32(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _is_zero(field: Field, raw: Any) -> bool:
    if field.kind == "real":
        return bool(raw == _ZERO_DOUBLE)
    if field.kind in ("enum", "uint32"):
        return _int32(raw) == 0
    return not raw


def _unknown(owner: str, number: int) -> InvalidArgument:
    return InvalidArgument(
        f"{owner} has field {number}, which this release of neonrpc does not know"
    )


class Reader:
    """Reads one message.

    As protobuf has it, the last value of a field or a oneof wins, lists are joined, and a message
    that comes in several pieces is merged.

    With `defers`, a tensor may lack its data. It then stands as an array with no memory, and is
    listed in `deferred`, in the order of its chunks. `check_size` gets each tensor's name and
    bytes. Unless it is `strict`, it passes over fields that it does not know. Unless it `copies`,
    tensors are views of the message.
    """

    __slots__ = (
        "_check_size",
        "_copies",
        "_defers",
        "_fields",
        "_is_in_model",
        "_numbers",
        "_parts",
        "_strict",
        "deferred",
        "inline_bytes",
        "reply_limit",
    )

    def __init__(
        self,
        defers: bool,
        strict: bool = True,
        check_size: Callable[[str, int], None] | None = None,
        copies: bool = True,
    ) -> None:
        self._copies, self._is_in_model = copies, False
        self._defers, self._strict, self._check_size = defers, strict, check_size
        self._parts = self._numbers = self._fields = self.inline_bytes = self.reply_limit = 0
        self.deferred: list[Array] = []

    @property
    def object_bytes(self) -> int:
        """Roughly what was read takes, besides its tensors' data."""
        return 400 * self._parts + 48 * (self._numbers + self._fields)

    def read(self, message: Message, data: bytes) -> Any:
        """A message that is nothing but a oneof gives its member, or None."""
        try:
            return self._message(message, [memoryview(data)], 0)
        except (_Malformed, IndexError, UnicodeDecodeError, struct.error):
            raise InvalidArgument(f"the message is not a valid {message.name}") from None

    def _count(self, parts: int, numbers: int) -> None:
        self._parts += parts
        self._numbers += numbers
        check_counts(self._parts - _SPARE_PARTS, self._numbers - _SPARE_NUMBERS)

    def _count_field(self) -> None:
        self._fields += 1
        if self._fields > _MAX_FIELDS:
            raise LimitExceeded(f"the request has too many fields; the limit is {_MAX_FIELDS}")

    def _message(self, message: Message, pieces: list[memoryview], depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise InvalidArgument(f"{message.name} is nested more than {_MAX_DEPTH} deep")
        latest: dict[str, tuple[Field, Any]] = {}  # of each attribute that is not a list
        lists: dict[str, list[Any]] = {}
        deferred: list[tuple[int, Array]] = []
        before = len(self.deferred)
        for data in pieces:
            at, end = 0, len(data)
            while at < end:
                number, wire_type, raw, at = _next_field(data, at)
                field = message.fields.get(number)
                if field and field.most:
                    self._extend(lists.setdefault(field.name, []), field, wire_type, raw, depth)
                    if len(self.deferred) > before:
                        deferred += self._take_deferred(number, before)
                    continue
                self._count_field()
                if field is None:
                    if self._strict:
                        raise _unknown(message.name, number)
                elif wire_type != field.wire_type:
                    raise _Malformed
                elif field.kind in ("message", "tensor"):
                    self._count(1, 0)
                    earlier = latest.get(field.attribute)
                    if earlier and earlier[0] is field:
                        earlier[1].append(raw)
                    else:
                        latest[field.attribute] = field, [raw]
                else:
                    latest[field.attribute] = field, raw
        found: dict[str, Any] = {}
        for attribute, (field, raw) in latest.items():
            if attribute == "reply_limit":
                if depth == 0:
                    self.reply_limit = self._value(field, raw, depth)
            elif not (field.zero_is_absent and _is_zero(field, raw)):
                found[attribute] = self._value(field, raw, depth)
                if len(self.deferred) > before:
                    deferred += self._take_deferred(field.number, before)
        if deferred:  # fields may come in any order
            self.deferred += [array for _, array in sorted(deferred, key=lambda pair: pair[0])]
        if message.make is None:
            if depth > 0 and not found:
                raise InvalidArgument(f"a {message.name} is empty")
            return next(iter(found.values()), None)
        for name, entries in lists.items():
            if entries:
                found[name] = tuple(entries)
        for name in message.required:
            if name not in found:
                raise InvalidArgument(f"{name} is missing")
        return message.make(**found)

    def _take_deferred(self, number: int, start: int) -> list[tuple[int, Array]]:
        taken = [(number, array) for array in self.deferred[start:]]
        del self.deferred[start:]
        return taken

    def _extend(
        self, entries: list[Any], field: Field, wire_type: int, raw: Any, depth: int
    ) -> None:
        if wire_type == field.wire_type != DELIMITED:
            self._count(0, 1)
            entries.append(self._value(field, raw, depth))
        elif wire_type != DELIMITED:
            raise _Malformed
        elif field.wire_type == DELIMITED:
            self._count_field()
            self._count(1, 0)
            entries.append(self._value(field, raw if field.kind == "text" else [raw], depth))
        else:
            self._count_field()
            items = _packed(raw, field.wire_type, field.most)
            self._count(0, len(items))
            entries += (
                items
                if field.kind == "integer"
                else [self._value(field, item, depth) for item in items]
            )
        if len(entries) > field.most:
            raise LimitExceeded(f"{field.name} has too many entries; the limit is {field.most}")

    def _value(self, field: Field, raw: Any, depth: int) -> Any:
        """For a message or a tensor, `raw` is the list of its pieces."""
        kind = field.kind
        if kind == "tensor":
            return self._tensor(field, raw)
        if kind == "message" and field.message.make is Model:
            self._is_in_model = True
            model, self._is_in_model = self._message(field.message, raw, depth + 1), False
            return model
        if kind == "message":
            return self._message(field.message, raw, depth + 1)
        if kind == "real":
            return _DOUBLE.unpack(raw)[0]
        if kind == "enum":
            if (number := _int32(raw)) not in field.names:
                raise InvalidArgument(
                    f"{field.name} is {number}, which this release of neonrpc does not know"
                )
            return field.names[number]
        if kind == "text":
            if self._strict:  # a reply may join several names
                check_text(field.name, len(raw))
            return str(raw, "utf-8")
        if kind == "uint32":
            return raw % 2**32
        if kind == "uint64":
            return raw % 2**64
        return bool(raw) if kind == "flag" else raw

    def _tensor(self, field: Field, pieces: list[memoryview]) -> Array:
        name, code, data, digest = field.name, 0, pieces[0][:0], ""
        extents: list[int] = []
        for piece in pieces:
            at, end = 0, len(piece)
            while at < end:
                number, wire_type, raw, at = _next_field(piece, at)
                if number == 2 and wire_type == VARINT:
                    extents.append(raw)
                    check_rank(name, len(extents))
                    continue
                self._count_field()
                if number == 1 and wire_type == VARINT:
                    code = _int32(raw)
                elif number == 2 and wire_type == DELIMITED:
                    extents += _packed(raw, VARINT, MAX_RANK)
                    check_rank(name, len(extents))
                elif number == 3 and wire_type == DELIMITED:
                    data = raw
                elif number == 4 and wire_type == DELIMITED:
                    digest = str(raw[:65], "utf-8")
                elif self._strict:
                    raise _unknown("Tensor", number)
        self._count(0, len(extents))
        dtype, shape = DTYPES.get(code), tuple(extents)
        if dtype is None or dtype not in field.dtypes:
            expected = " or ".join(map(str, field.dtypes))
            raise InvalidArgument(
                f"{name} has dtype {code if dtype is None else dtype}; expected {expected}"
            )
        check_shape(name, shape)
        size = math.prod(shape) * dtype.itemsize
        if digest and (data or len(digest) != 64 or not self._is_in_model):
            raise InvalidArgument(
                f"{name} has a digest; only a model's tensor may, of 64 digits and no data"
            )
        if len(data) != size and not digest and (data or not self._defers):
            raise InvalidArgument(
                f"{name} has {len(data)} bytes of data; {dtype} of shape {shape} needs {size}"
            )
        if self._check_size:
            self._check_size(name, size)
        if digest:
            return stand_in(dtype, shape, digest)
        if len(data) != size:
            self.deferred.append(stand_in(dtype, shape))
            return self.deferred[-1]
        self.inline_bytes += size
        # A copy is aligned, and lets the message go.
        return np.ndarray(shape, dtype, bytearray(data) if self._copies else data)
