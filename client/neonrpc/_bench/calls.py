"""Calls of a graph, or of a chain around one, in one form: a chain has no names for its ends."""

from collections.abc import Mapping
from typing import Any

from .._contract.tensors import Array
from .._model import Model


def as_argument(inputs: Mapping[str, Array]) -> Array | Mapping[str, Array]:
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs


def without_state(model: Model, returned: Any) -> Any:
    return returned[0] if model._layout.arrays else returned


def as_results(returned: Any) -> tuple[Array, ...]:
    if isinstance(returned, Mapping):
        return tuple(returned.values())
    return returned if isinstance(returned, tuple) else (returned,)
