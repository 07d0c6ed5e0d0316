"""Weights, and all that is computed from them alone. Each is named by a hash, and stored once."""

import math
import threading
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from neonrpc._contract.contents import Reference, digest_of
from neonrpc._contract.tensors import FLOAT16, FLOAT32, Array, TensorType

from ..backend import native


class Range(NamedTuple):
    """Bounds on a constant's magnitudes, or on integers' values. Some rewrites depend on it."""

    smallest: float  # of floats, the smallest that is not zero
    largest: float  # infinite if any is not finite
    has_zero: bool = True
    is_positive: bool = False  # known only of a single float

    @property
    def is_finite(self) -> bool:
        return self.largest < math.inf


@dataclass(eq=False)
class Weight:
    """What is remembered of a client's tensor, of which only a packed form may be kept."""

    type: TensorType
    range: Range


@dataclass(eq=False)
class Constant:
    """A weight's key is the hash of its data. Any other's is of the steps and keys that make it."""

    key: str
    nbytes: int
    data: Array | None = None


class ConstantCache:
    """It keeps nothing alive: a weight or a constant goes with the last model that has it."""

    def __init__(self) -> None:
        self._weights: WeakValueDictionary[str, Weight] = WeakValueDictionary()
        self._constants: WeakValueDictionary[str, Constant] = WeakValueDictionary()
        self._lock = threading.Lock()

    def weight(self, tensor: Array) -> Weight | None:
        """None for a reference to a weight that no model has."""
        digest, type_ = digest_of(tensor), TensorType(tensor.dtype, tensor.shape)
        if known := self._weights.get(digest):
            return known if known.type == type_ else None
        if isinstance(tensor, Reference):
            return None
        weight = Weight(type_, range_of(tensor))
        with self._lock:
            return self._weights.setdefault(digest, weight)

    def find(self, key: str) -> Constant | None:
        return self._constants.get(key)

    def share(self, constant: Constant) -> Constant:
        """Gives the one with its key, which is another if that was shared first."""
        with self._lock:
            return self._constants.setdefault(constant.key, constant)


def range_of(tensor: Array) -> Range:
    if tensor.dtype == FLOAT32:
        return Range(*native.magnitudes(tensor), tensor.size == 1 and tensor.item() > 0)
    if tensor.dtype == FLOAT16:
        return Range(0, math.inf)
    return Range(int(tensor.min(initial=0)), int(tensor.max(initial=0)))
