"""A model's inputs and outputs, between what callers write and the tuples that travel."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._arguments.tensors import as_tensor
from .._contract.errors import InvalidArgument
from .._contract.tensors import UINT8, Array
from .._layers.layer import GraphPart, Layer

Inputs: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


def is_named(given: Inputs) -> bool:
    return type(given) is not np.ndarray and isinstance(given, Mapping)


class Ports:
    """A graph at either end of a model gives its names. A dict in gives a dict out."""

    def __init__(self, layer: Layer) -> None:
        first, last = layer._parts[0], layer._parts[-1]
        self._inputs = first.inputs if isinstance(first, GraphPart) else ()
        self._bytes = first.byte_inputs if isinstance(first, GraphPart) else ()
        self._outputs = last.outputs if isinstance(last, GraphPart) else ()
        self._only = self._inputs[0] if len(self._inputs) == 1 and not self._bytes else None
        self.results = len(self._outputs) or 1

    def read(self, name: str, given: Any) -> tuple[Array, ...]:
        if not self._inputs:
            return (as_tensor(name, given, True),)
        if type(given) is np.ndarray and self._only:
            return (as_tensor(self._only, given, True),)
        named = is_named(given)
        if not named and len(self._inputs) == 1:
            return (self._read_one(self._inputs[0], given),)
        if not named or set(given) != set(self._inputs):
            found = f"has the keys {', '.join(map(repr, given)):.200}" if named else "is not a dict"
            raise InvalidArgument(
                f"{name} {found}; the model takes a dict of {', '.join(map(repr, self._inputs))}"
            )
        return tuple([self._read_one(key, given[key]) for key in self._inputs])

    def _read_one(self, key: str, value: Any) -> Array:
        tensor = as_tensor(key, value, True)
        if key not in self._bytes or tensor.dtype == UINT8:
            return tensor
        if not np.array_equal(tensor, tensor.clip(0, 255).round()):
            raise InvalidArgument(f"input {key!r} is uint8, but has values that are not 0 to 255")
        return tensor.astype(UINT8)

    def present(self, given: Inputs, outputs: Sequence[Array]) -> Any:
        if self._outputs and is_named(given):
            return dict(zip(self._outputs, outputs, strict=False))
        return outputs[0] if self.results == 1 else tuple(outputs[: self.results])
