"""Converts between protobuf messages and the dicts that devices and operators use.

It works from the descriptors, so a new field or enum value needs no code here.
"""

import math
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from .._errors import InvalidArgument, LimitExceeded
from .._tensors import FLOAT32, UINT8, Array, check_rank
from .._transport import Fields
from .methods import INLINE_BYTES, messages

_DTYPES: dict[int, np.dtype[Any]] = {
    0: FLOAT32,
    messages.DATA_TYPE_FLOAT32: FLOAT32,
    messages.DATA_TYPE_UINT8: UINT8,
}
_MAY_BE_UINT8 = {"InterpolateRequest.x", "RunRequest.x", "Feed.x", "Result.outputs"}
_MAX_ITEMS = 4096  # in a repeated field of messages, each of which costs Python time
# Every reply has a Timing: its tag and length, then the tag and value of each of three doubles.
_TIMING = struct.Struct("<BBBdBdBd")

# Makes the array for a tensor whose bytes follow in chunks, from its shape and dtype.
Defer = Callable[[tuple[int, ...], np.dtype[Any]], Array]


class _Field(NamedTuple):
    number: int
    name: str
    repeated: bool
    is_tensor: bool
    may_be_uint8: bool
    nested: Any  # the class of a nested message
    numbers: dict[str, int] | None  # of an enum's names
    names: dict[int, str] | None


@cache
def _fields(message_class: Any) -> dict[int, _Field]:
    descriptor, table = message_class.DESCRIPTOR, {}
    for field in sorted(descriptor.fields, key=lambda field: field.number):
        names = None
        if field.enum_type:
            unspecified, *values = field.enum_type.values
            prefix = unspecified.name.removesuffix("UNSPECIFIED")
            names = {value.number: value.name.removeprefix(prefix).lower() for value in values}
        table[field.number] = _Field(
            field.number,
            field.name,
            # `label` is gone from new releases of protobuf, and `is_repeated` absent from old ones.
            field.is_repeated
            if hasattr(field, "is_repeated")
            else field.label == field.LABEL_REPEATED,
            field.message_type is messages.Tensor.DESCRIPTOR,
            f"{descriptor.name}.{field.name}" in _MAY_BE_UINT8,
            field.message_type and GetMessageClass(field.message_type),
            None if names is None else {name: number for number, name in names.items()},
            names,
        )
    return table


@cache
def _required(message_class: Any) -> list[str]:
    return [
        field.name
        for field in message_class.DESCRIPTOR.fields
        if field.message_type
        and not field.containing_oneof
        and not _fields(message_class)[field.number].repeated
    ]


def parse(message_class: Any, data: bytes) -> Any:
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            f"the message is not a valid {message_class.DESCRIPTOR.name}"
        ) from None


def field_head(number: int, length: int) -> bytes:
    """What comes before a field of bytes, or a nested message, of that length."""
    head = bytearray()
    for value in (number << 3 | 2, length):
        while value > 0x7F:
            head.append(value & 0x7F | 0x80)
            value >>= 7
        head.append(value)
    return bytes(head)


@lru_cache(maxsize=256)
def _tensor_head(number: int, itemsize: int, shape: tuple[int, ...], inline_bytes: int) -> bytes:
    dtype = messages.DATA_TYPE_UINT8 if itemsize == 1 else messages.DATA_TYPE_FLOAT32
    head: bytes = messages.Tensor(dtype=dtype, shape=shape).SerializeToString()
    head += field_head(messages.Tensor.DATA_FIELD_NUMBER, inline_bytes)
    return field_head(number, len(head) + inline_bytes) + head


def _plain_field(message_class: Any, name: str, value: Any) -> bytes:
    data: bytes = message_class(**{name: value}).SerializeToString()
    return data


_usual_field = lru_cache(maxsize=256)(_plain_field)  # for enums, flags and whole numbers


class Encoder:
    """Serialises a message. Tensors beyond `inline` bytes are left in `deferred`, for chunks.

    A message is its fields one after another, so tensors are framed here and copied only once.
    """

    def __init__(self, inline: float = INLINE_BYTES) -> None:
        self._room = inline
        self.deferred: list[Array] = []

    def encode(self, message_class: Any, fields: Fields) -> bytes:
        parts: list[Any] = []
        for number, name, repeated, is_tensor, _, nested, numbers, _ in _fields(
            message_class
        ).values():
            value = fields.get(name)
            if value is None:
                continue
            if is_tensor:
                for array in value if repeated else (value,):
                    size = array.nbytes
                    if size > self._room:
                        self.deferred.append(array)
                        parts.append(_tensor_head(number, array.itemsize, array.shape, 0))
                    else:
                        self._room -= size
                        parts += (
                            _tensor_head(number, array.itemsize, array.shape, size),
                            np.ascontiguousarray(array),
                        )
            elif nested is messages.Timing:
                parts.append(
                    _TIMING.pack(number << 3 | 2, 27, 9, value[0], 17, value[1], 25, value[2])
                )
            elif nested:
                for item in value if repeated else (value,):
                    body = self.encode(nested, item)
                    parts += field_head(number, len(body)), body
            elif numbers or isinstance(value, int):
                parts.append(
                    _usual_field(message_class, name, numbers[value] if numbers else value)
                )
            else:
                parts.append(_plain_field(message_class, name, value))
        return b"".join(parts)


class Decoder:
    """Reads a message from a peer that is not trusted. Its arrays are read-only views.

    With `defer`, a tensor may lack its data; such arrays are listed in `deferred`.
    """

    def __init__(
        self, defer: Defer | None = None, check_size: Callable[[str, int], None] | None = None
    ) -> None:
        self._defer = defer
        self._check_size = check_size
        self.deferred: list[Array] = []
        self.inline_bytes = self.deferred_bytes = 0

    def decode(self, message: Any) -> Fields:
        message_class: Any = type(message)
        table = _fields(message_class)
        result = {}
        for described, value in message.ListFields():
            field = table[described.number]
            if field.nested:
                value = self._nested(field, value)
            elif field.names:
                if value not in field.names:
                    raise InvalidArgument(
                        f"{field.name} is {value}, which this release of neonrpc does not know"
                    )
                value = field.names[value]
            elif field.repeated:
                value = tuple(value)
            result[field.name] = value
        for name in _required(message_class):
            if name not in result:
                raise InvalidArgument(f"{name} is missing")
        return result

    def _nested(self, field: _Field, value: Any) -> Any:
        if not field.repeated:
            return self._tensor(field, value) if field.is_tensor else self.decode(value)
        if len(value) > _MAX_ITEMS:
            raise LimitExceeded(f"{field.name} has {len(value)} entries; the limit is {_MAX_ITEMS}")
        if field.is_tensor:
            return [self._tensor(field, item) for item in value]
        return [self.decode(item) for item in value]

    def _tensor(self, field: _Field, tensor: Any) -> Array:
        name = field.name
        dtype = _DTYPES.get(tensor.dtype)
        if dtype is None or (dtype is UINT8 and not field.may_be_uint8):
            expected = "float32 or uint8" if field.may_be_uint8 else "float32"
            raise InvalidArgument(
                f"{name} has dtype {tensor.dtype if dtype is None else dtype}; expected {expected}"
            )
        extents = tensor.shape
        check_rank(name, len(extents))
        shape = tuple(extents[:])  # a slice is faster than iterating
        size = math.prod(shape) * dtype.itemsize
        if shape and min(shape) <= 0:
            if min(shape) < 0:
                raise InvalidArgument(f"{name} has shape {shape}; expected no negative extent")
            if math.prod(filter(None, shape)) >= 2**48:
                raise LimitExceeded(f"{name} has shape {shape}, which is too large even when empty")
        data = tensor.data
        if len(data) != size and (data or not self._defer):
            raise InvalidArgument(
                f"{name} has {len(data)} bytes of data; {dtype} of shape {shape} needs {size}"
            )
        if self._check_size:
            self._check_size(name, size)
        if self._defer and len(data) != size:
            self.deferred.append(self._defer(shape, dtype))
            self.deferred_bytes += size
            return self.deferred[-1]
        self.inline_bytes += size
        return np.ndarray(shape, dtype, data)
