"""Reads a message that differs from an earlier one only in its tensors' data and its timing.

Most callers repeat their shapes. Parsing each message instead makes a stream's step 15% slower.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from .._contract.contents import tensors_in
from .._contract.results import Result, ServerTiming
from .._contract.tensors import Array
from .reader import Reader
from .schema import Message
from .writer import TIMING, timing_bytes

_MOST_FIXED_BYTES = 1024
_KEPT_LENGTHS, _KEPT_OF_A_LENGTH = 128, 4
_Build = Callable[[bytes], Any]


class _Pattern:
    """What was valid in one message is valid in any other with the same fixed bytes."""

    def __init__(self, message: Message, data: bytes, reader: Reader) -> None:
        self.reader = reader
        self._varying: list[tuple[int, int]] = []
        self._origin = _address(np.frombuffer(data, np.uint8))
        value = Reader(True, strict=False, copies=False).read(message, data)
        if type(value) is Result and value.timing and data.endswith(timing_bytes(value.timing)):
            self.build = self._timed(value, len(data) - TIMING.size)
        else:
            self.build = self._builder(value)
        edges = [0, *(edge for span in sorted(self._varying) for edge in span), len(data)]
        self.fixed = [(data[a:b], a) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]

    def _timed(self, result: Result, at: int) -> _Build:
        self._varying += [(start, start + 8) for start in (at + 3, at + 12, at + 21)]
        outputs, rest = self._builder(result.outputs), (result.model_id, None, result.features)
        return lambda data: Result(
            outputs(data), ServerTiming(*TIMING.unpack_from(data, at)[1::2]), *rest
        )

    def _builder(self, value: Any) -> _Build:
        if isinstance(value, np.ndarray):
            shape, dtype = value.shape, value.dtype
            start = _address(value) - self._origin if value.size else 0
            self._varying.append((start, start + value.nbytes))
            return lambda data: np.ndarray(shape, dtype, data, start).copy()
        if not any(tensors_in(value)):
            return lambda data: value
        if type(value) is tuple:
            items = [self._builder(item) for item in value]
            return lambda data: tuple([item(data) for item in items])
        make, parts = type(value), {each.name: getattr(value, each.name) for each in fields(value)}
        built = [(n, self._builder(parts.pop(n))) for n in list(parts) if any(tensors_in(parts[n]))]
        return lambda data: make(**parts, **{name: build(data) for name, build in built})


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class Patterns:
    """Stands in for a Reader of each message. Threads may share it."""

    def __init__(self, strict: bool, check_size: Callable[[str, int], None] | None = None) -> None:
        self._strict, self._check_size = strict, check_size
        self._known: dict[tuple[Message, int], list[_Pattern]] = {}

    def read(self, message: Message, data: bytes) -> tuple[Any, Reader]:
        """The value, and the reader of a message like it. Streamed ones may defer."""
        key = message, len(data)
        known = self._known.get(key)
        for pattern in known or ():
            for fixed, start in pattern.fixed:
                if not data.startswith(fixed, start):
                    break
            else:
                return pattern.build(data), pattern.reader
        reader = Reader(message.make is None, self._strict, self._check_size)
        value = reader.read(message, data)
        is_lean = 0 < len(data) - reader.inline_bytes <= _MOST_FIXED_BYTES
        if is_lean and reader.inline_bytes and not (reader.deferred or _is_rare(value)):
            if known is None:  # a length is worth a pattern only when it comes again
                if len(self._known) >= _KEPT_LENGTHS:
                    self._known = {}
                self._known[key] = []
            elif len(known) < _KEPT_OF_A_LENGTH:
                known.append(_Pattern(message, data, reader))
        return value, reader


def _is_rare(value: Any) -> bool:
    """A chunk, or what carries a model or a benchmark."""
    return isinstance(value, memoryview) or any(
        getattr(value, name, None) for name in ("model", "benchmark", "call")
    )
