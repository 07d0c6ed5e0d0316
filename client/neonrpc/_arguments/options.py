"""Reads options as people type them into the plain values that travel."""

import math
import numbers
import operator
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .._contract.errors import LimitExceeded, refuse
from .._contract.operators import Resize

T = TypeVar("T")

ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")
IMAGE_LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "HW")
MODES = ("nearest", "bilinear", "bicubic")
LIBRARIES = ("torch", "opencv", "pillow", "onnx", "tensorflow", "paddle")
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


class _Default(str):
    """Reads as its text, but can be told from the same text given by a caller."""


FLOAT32_UNLESS_SAVED = _Default("float32")


def choice(name: str, value: Any, choices: Sequence[str], **synonyms: str) -> str:
    """The choice that `value` names, in lower case."""
    if isinstance(value, str):
        if value in choices:
            return value.lower()
        word = value.strip().lower().replace("-", "_")
        word = synonyms.get(word, word)
        if word in choices or word.upper() in choices:
            return word
    raise refuse(name, value, f"one of {', '.join(choices)}")


def activation(name: str, value: Any) -> str:
    return choice(name, value, ACTIVATIONS, linear="identity")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, np.bool_ | numbers.Integral) and value in (0, 1):
        return bool(value)
    raise refuse(name, value, "True or False")


def integer(name: str, value: Any) -> int:
    try:
        whole = isinstance(value, (float, np.floating)) and float(value).is_integer()
        result = int(value) if whole else operator.index(value)
    except TypeError:
        raise refuse(name, value, "a whole number") from None
    if abs(result) >= 2**63:
        raise LimitExceeded(f"{name} does not fit in 64 bits")
    return result


def number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, str | bytes | np.complexfloating):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise refuse(name, value, "a number")


def seconds(name: str, value: Any) -> float | None:
    """A timeout. None, or anything over a year, waits for ever."""
    result = math.inf if value is None else number(name, value)
    if not result > 0:
        raise refuse(name, value, "a positive number of seconds, or None")
    return result if result < 365 * 86400 else None


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise refuse(name, value, "a string")
    return value.encode(errors="replace").decode()


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise refuse(name, value, "a file's path")
    return Path(os.path.expanduser(os.fsdecode(value)))


def optional(read: Callable[..., T], name: str, value: Any, *more: Any) -> T | None:
    return None if value is None else read(name, value, *more)


def several(name: str, value: Any, read: Callable[[str, Any], T]) -> tuple[T, ...]:
    """Each item of a sequence, or a lone value as a tuple of one."""
    try:
        items = [value] if isinstance(value, (str, bytes)) else list(value)
    except TypeError:
        items = [value]
    return tuple([read(name, item) for item in items])


def pair(name: str, value: Any, read: Callable[[str, Any], T]) -> tuple[T, T]:
    """Values for height and width. One value serves both."""
    items = several(name, value, read)
    if len(items) not in (1, 2):
        raise refuse(name, value, "one number or (height, width)")
    return items[0], items[-1]


def resize(*settings: Any) -> Resize:
    try:
        return _read_resize(*settings)
    except TypeError:  # a list or an array cannot be a key
        return _read_resize.__wrapped__(*settings)


@lru_cache(maxsize=16, typed=True)
def _read_resize(
    size: Any,
    scale: Any,
    mode: Any,
    layout: Any,
    like: Any,
    align_corners: Any,
    antialias: Any,
    coordinates: Any,
    rounding: Any,
    cubic_coefficient: Any,
    exclude_outside: Any,
) -> Resize:
    return Resize(
        optional(pair, "size", size, integer),
        optional(pair, "scale", scale, number),
        choice("mode", mode, MODES, linear="bilinear", cubic="bicubic"),
        choice("layout", layout, IMAGE_LAYOUTS),
        optional(choice, "like", like, LIBRARIES),
        optional(flag, "align_corners", align_corners),
        optional(flag, "antialias", antialias),
        optional(choice, "coordinates", coordinates, COORDINATES),
        optional(choice, "rounding", rounding, ROUNDINGS),
        optional(number, "cubic_coefficient", cubic_coefficient),
        optional(flag, "exclude_outside", exclude_outside),
    )
