"""Calls of a graph, or of a chain around one, in one form: a chain has no names for its ends."""

from collections.abc import Mapping
from typing import Any

from .._contract.tensors import Array


def as_argument(inputs: Mapping[str, Array]) -> Array | Mapping[str, Array]:
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs


def as_results(returned: Any) -> tuple[Array, ...]:
    if isinstance(returned, Mapping):
        return tuple(returned.values())
    return returned if isinstance(returned, tuple) else (returned,)
