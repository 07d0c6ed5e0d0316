"""Converts between protobuf messages and the dicts that devices and operators use.

It works from the descriptors, so a new field or enum value needs no code here.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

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

# Makes the array for a tensor whose bytes follow in chunks, from its shape and dtype.
Defer = Callable[[tuple[int, ...], np.dtype[Any]], Array]


class _Field(NamedTuple):
    name: str
    repeated: bool
    is_tensor: bool
    may_be_uint8: bool
    message: Any  # the descriptor of a nested message
    numbers: dict[str, int] | None  # of an enum's names
    names: dict[int, str] | None


@cache
def _fields(descriptor: Any) -> dict[int, _Field]:
    table = {}
    for field in sorted(descriptor.fields, key=lambda field: field.number):
        names = None
        if field.enum_type:
            unspecified, *values = field.enum_type.values
            prefix = unspecified.name.removesuffix("UNSPECIFIED")
            names = {value.number: value.name.removeprefix(prefix).lower() for value in values}
        table[field.number] = _Field(
            field.name,
            # `label` is gone from new releases of protobuf, and `is_repeated` absent from old ones.
            field.is_repeated
            if hasattr(field, "is_repeated")
            else field.label == field.LABEL_REPEATED,
            field.message_type is messages.Tensor.DESCRIPTOR,
            f"{descriptor.name}.{field.name}" in _MAY_BE_UINT8,
            field.message_type,
            None if names is None else {name: number for number, name in names.items()},
            names,
        )
    return table


@cache
def _required(descriptor: Any) -> list[str]:
    return [
        field.name
        for field in descriptor.fields
        if field.message_type
        and not field.containing_oneof
        and not _fields(descriptor)[field.number].repeated
    ]


def parse(message_class: Any, data: bytes) -> Any:
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            f"the message is not a valid {message_class.DESCRIPTOR.name}"
        ) from None


class Encoder:
    """Serialises a message. Tensors beyond `inline` bytes are left in `deferred`, for chunks."""

    def __init__(self, inline: float = INLINE_BYTES) -> None:
        self._room = inline
        self.deferred: list[Array] = []

    def encode(self, message_class: Any, fields: Fields) -> bytes:
        data: bytes = message_class(
            **self._message(message_class.DESCRIPTOR, fields)
        ).SerializeToString()
        return data

    def _message(self, descriptor: Any, fields: Fields) -> Fields:
        result = {}
        for name, repeated, is_tensor, _, message, numbers, _ in _fields(descriptor).values():
            value = fields.get(name)
            if value is None:
                continue
            if is_tensor:
                value = [self._tensor(item) for item in value] if repeated else self._tensor(value)
            elif message:
                value = (
                    [self._message(message, item) for item in value]
                    if repeated
                    else self._message(message, value)
                )
            elif numbers:
                value = numbers[value]
            result[name] = value
        return result

    def _tensor(self, array: Array) -> Fields:
        dtype = messages.DATA_TYPE_UINT8 if array.itemsize == 1 else messages.DATA_TYPE_FLOAT32
        if array.nbytes > self._room:
            self.deferred.append(array)
            return {"dtype": dtype, "shape": array.shape}
        self._room -= array.nbytes
        return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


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
        self.inline_bytes = 0

    def decode(self, message: Any) -> Fields:
        descriptor = message.DESCRIPTOR
        table = _fields(descriptor)
        result = {}
        for described, value in message.ListFields():
            field = table[described.number]
            if field.message:
                value = self._nested(field, value)
            elif field.names:
                if value not in field.names:
                    raise InvalidArgument(
                        f"{field.name} is {value}, which this version does not know"
                    )
                value = field.names[value]
            elif field.repeated:
                value = tuple(value)
            result[field.name] = value
        for name in _required(descriptor):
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
        shape = tuple(extents)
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
            return self.deferred[-1]
        self.inline_bytes += size
        return np.ndarray(shape, dtype, data)
