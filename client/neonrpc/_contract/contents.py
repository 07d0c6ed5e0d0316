"""Walks over what a request holds: its tensors, and the name that a model gets from them."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from .layers import Model
from .tensors import Array

T = TypeVar("T")


_DEFAULTS: dict[type, dict[str, Any]] = {}


def _defaults(kind: type) -> dict[str, Any]:
    if kind not in _DEFAULTS:
        _DEFAULTS[kind] = {field.name: field.default for field in fields(kind)}
    return _DEFAULTS[kind]


def _may_hold_tensors(value: Any) -> bool:
    item = value[0] if type(value) is tuple and value else value
    return isinstance(item, np.ndarray) or is_dataclass(item)


def tensors_in(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Each tensor, with the name of its field."""
    if isinstance(value, np.ndarray):
        yield name, value
    elif not _may_hold_tensors(value):
        return
    elif type(value) is tuple:
        for item in value:
            yield from tensors_in(item, name)
    else:
        for field in _defaults(type(value)):
            yield from tensors_in(getattr(value, field), field)


def with_tensors(value: T, change: Callable[[Array], Array]) -> T:
    """A copy in which each tensor is changed."""
    # No inner function recurses here: that is a cycle, which would keep the tensors alive.
    copied: Any = value
    if isinstance(value, np.ndarray):
        copied = change(value)
    elif type(value) is tuple and _may_hold_tensors(value):
        copied = tuple([with_tensors(item, change) for item in copied])
    elif _may_hold_tensors(value):
        parts = {
            name: with_tensors(getattr(value, name), change) for name in _defaults(type(value))
        }
        copied = replace(copied, **parts)
    return cast(T, copied)


def outline(value: Any) -> Any:
    """Everything but the tensors' data. Defaults are left out, so new fields change no outline."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape
    if not _may_hold_tensors(value):
        return value
    if type(value) is tuple:
        return tuple(map(outline, value))
    parts = (
        (name, outline(getattr(value, name)), usual)
        for name, usual in _defaults(type(value)).items()
    )
    return type(value).__name__, *((name, part) for name, part, usual in parts if part != usual)


def outline_id(model: Model) -> bytes:
    return hashlib.sha256(repr(outline(model)).encode()).digest()


def content_id(model: Model) -> str:
    """A name that depends on nothing but a model's layers, and its tensors' types and data."""
    digest = hashlib.sha256(outline_id(model))
    for _, tensor in tensors_in(model):
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()
