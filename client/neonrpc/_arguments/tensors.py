"""Turns whatever the caller passes into the arrays that kernels take."""

import os
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument, LimitExceeded, refuse
from .._contract.tensors import (
    BOOL,
    FLOAT32,
    INT16,
    INT64,
    MAX_RANK,
    UINT8,
    Array,
    DType,
    check_rank,
)

_ndarray = np.ndarray


def as_tensor(name: str, value: Any, keep_uint8: bool = False) -> Array:
    """A contiguous, aligned float32 array: `value` itself when it already is one."""
    if type(value) is _ndarray and value.dtype is FLOAT32 and value.ndim <= MAX_RANK:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    array = _as_array(name, value)
    return _cast(name, array, UINT8 if keep_uint8 and array.dtype == UINT8 else FLOAT32)


def as_typed(name: str, value: Any, dtype: DType) -> Array:
    """A contiguous, aligned array of that type. Nothing may be lost but a float's precision."""
    if dtype == FLOAT32:
        return as_tensor(name, value)
    given = _as_array(name, value)
    if given.dtype == BOOL:  # Pillow's masks, for one, store True as 255
        return _cast(name, given.view(UINT8), BOOL).astype(dtype, copy=False)
    array = _cast(name, given, dtype)
    if given.dtype == dtype:
        return array
    lost = _lost(given, array)
    if lost.any():
        raise InvalidArgument(f"{name} is {dtype}, which cannot hold {given[lost].flat[0]}")
    if dtype.kind == "i" and given.dtype.kind == "f" and isinstance(value, list | tuple):
        return np.array(_detached(value), dtype)  # one float among large integers rounded them all
    return array


def as_samples(name: str, value: Any) -> Array:
    """float32 or int16. Nothing says what full scale would be for other integers."""
    array = _as_array(name, value)
    if array.dtype.kind == "f":
        return as_tensor(name, array)
    if (array.dtype.kind, array.itemsize) != ("i", 2):
        raise InvalidArgument(f"{name} is {array.dtype}; samples are floats from -1 to 1, or int16")
    return _cast(name, array, INT16)


def as_bytes(name: str, value: Any, pads: bool = False) -> Array:
    """uint8. With `pads`, files in a list are padded with zeros to one length."""
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, UINT8)
    if isinstance(value, str | os.PathLike):
        raise refuse(name, value, "a picture's bytes, as from Path(...).read_bytes()")
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int):
        value = items = [as_bytes(name, item, pads) for item in value]
        if pads and len({item.shape[:-1] for item in items}) == 1 and items[0].ndim:
            longest = max(item.shape[-1] for item in items)
            value = np.zeros((len(items), *items[0].shape[:-1], longest), UINT8)
            for padded, item in zip(value, items, strict=True):
                padded[..., : item.shape[-1]] = item
    return as_typed(name, value, UINT8)


def _lost(given: Array, array: Array) -> Array:
    if array.dtype.kind == "f":
        return np.asarray(np.isinf(array) & np.isfinite(given))
    if array.dtype == INT64 and given.dtype.kind == "f":
        # On ARM 2**63 becomes the largest int64, which compares equal to it.
        return np.asarray((array != given) | (array == np.iinfo(INT64).max))
    return np.asarray(array != given)


def _cast(name: str, array: Array, dtype: DType) -> Array:
    check_rank(name, array.ndim)
    if array.dtype is dtype and array.flags.carray:
        return array
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.require(array, dtype, ["C", "A"])
    except (MemoryError, ValueError):
        raise LimitExceeded(f"{name} has shape {array.shape}, too large to hold here") from None


def as_optional_tensor(name: str, value: Any) -> Array | None:
    return None if value is None else as_tensor(name, value)


def snapshot(name: str, value: Any) -> Array:
    """A float32 copy that later changes to `value` do not reach."""
    return as_tensor(name, value).copy()


def optional_snapshot(name: str, value: Any) -> Array | None:
    return None if value is None else snapshot(name, value)


def _detached(value: Any) -> Any:
    if hasattr(value, "detach"):
        # NumPy has no bfloat16, so torch widens its own narrow floats.
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return value.detach().float() if is_narrow else value.detach()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return [np.asarray(_detached(item)) for item in value]
    return value


def _as_array(name: str, value: Any) -> Array:
    if value is None:
        raise InvalidArgument(f"{name} is None; expected an array of real numbers")
    try:
        array = np.asarray(_detached(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{name} cannot be read as an array: {error}") from None
    if not np.can_cast(array.dtype, FLOAT32, "same_kind"):
        raise InvalidArgument(f"{name} has dtype {array.dtype}; expected real numbers")
    return array
