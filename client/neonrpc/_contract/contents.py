"""Walks over the tensors that a request holds, and names tensors and models by their contents."""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from .layers import Model
from .tensors import Array, DType, Shape

T = TypeVar("T")
_DIGEST_BYTES = 64  # a tensor that is no larger gains nothing from being referred to
_parts: dict[type, list[str]] = {}
_digests: dict[int, tuple[object, str]] = {}  # by the id of each array that is still alive


class Reference(np.ndarray[Any, Any]):
    """A weight without its data, which the server may have already."""

    digest: str


def stand_in(dtype: DType, shape: Shape, digest: str = "") -> Array:
    """An array that takes no memory. With a digest, it is a Reference."""
    kind: Any = Reference if digest else np.ndarray
    array: Array = kind(shape, dtype, bytes(dtype.itemsize), strides=[0] * len(shape))
    if isinstance(array, Reference):
        array.digest = digest
    return array


def digest_of(tensor: Array) -> str:
    """Of its type, shape and data. It is remembered, so the tensor must never change."""
    if isinstance(tensor, Reference):
        return tensor.digest
    if known := _digests.get(key := id(tensor)):
        return known[1]
    digest = hashlib.sha256(f"{tensor.dtype.str}{list(tensor.shape)}".encode())
    digest.update(tensor.reshape(-1).data)
    _digests[key] = weakref.ref(tensor, lambda _: _digests.pop(key)), digest.hexdigest()
    return _digests[key][1]


def content_id(model: Model) -> str:
    """A name that depends on nothing but a model's layers, and its tensors' digests."""
    named = with_tensors(model, lambda tensor: (tensor.dtype.str, tensor.shape, digest_of(tensor)))
    return hashlib.sha256(repr(named).encode()).hexdigest()


def with_data_of(description: Model, digests: set[str]) -> Model:
    """Its other tensors are only referred to, and so is each that has come once."""
    unsent = set(digests)

    def change(tensor: Array) -> Array:
        if tensor.nbytes <= _DIGEST_BYTES:
            return tensor
        if (digest := digest_of(tensor)) in unsent:
            unsent.remove(digest)
            return tensor
        return stand_in(tensor.dtype, tensor.shape, digest)

    return with_tensors(description, change)


def _parts_of(value: Any) -> list[str]:
    """Its fields that may hold tensors."""
    if (parts := _parts.get(type(value))) is None:
        own = fields(value) if is_dataclass(value) else ()
        plain = (str, int, float, bool, Shape)
        parts = _parts[type(value)] = [field.name for field in own if field.type not in plain]
    return parts


def tensors_in(value: Any) -> list[tuple[str, Array]]:
    """Each tensor, with the name of its field."""
    found, waiting = [], [("", value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, np.ndarray):
            found.append((name, value))
        elif type(value) is tuple:
            waiting += [(name, item) for item in value]
        else:
            waiting += [(part, getattr(value, part)) for part in _parts_of(value)]
    return found[::-1]


def with_tensors(value: T, change: Callable[[Array], Any]) -> T:
    """A copy in which each tensor is changed. What has no tensors is shared."""
    # No inner function recurses here: that is a cycle, which would keep the tensors alive.
    given: Any = value
    if isinstance(given, np.ndarray):
        given = change(given)
    elif type(given) is tuple:
        items = tuple([with_tensors(item, change) for item in given])
        given = items if any(a is not b for a, b in zip(items, given, strict=True)) else given
    else:
        changed = {}
        for name in _parts_of(given):
            if (part := with_tensors(old := getattr(given, name), change)) is not old:
                changed[name] = part
        given = replace(given, **changed) if changed else given
    return given  # type: ignore[no-any-return]
