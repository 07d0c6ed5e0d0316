"""A model's inputs and outputs, between what callers write and the tuples that travel."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._arguments.tensors import as_bytes, as_samples, as_tensor, as_typed
from .._contract.errors import InvalidArgument
from .._contract.layers import MOVERS, takes_jpeg, takes_samples
from .._contract.pictures import Decode, Letterbox, TopK
from .._contract.tensors import FLOAT32, Array, DType
from .._layers.layer import GraphPart, Layer

Inputs: TypeAlias = ArrayLike | bytes | Sequence[bytes] | Mapping[str, ArrayLike]


def is_named(given: Inputs) -> bool:
    return type(given) is not np.ndarray and isinstance(given, Mapping)


def _typed_inputs(layer: Layer) -> dict[str, DType]:
    """Those that are not float32, of a graph that gets the caller's own values."""
    first = next((part for part in layer._parts if not isinstance(part, MOVERS)), None)
    if not isinstance(first, GraphPart):
        return {}
    dtypes = first.dtypes()
    return {name: dtypes[name] for name in first.inputs if dtypes.get(name, FLOAT32) != FLOAT32}


def _sensor_reader(layer: Layer) -> Callable[[str, Any], Array] | None:
    if isinstance(layer._parts[0], Decode | Letterbox):
        return partial(as_bytes, pads=takes_jpeg(layer._parts))
    return as_samples if takes_samples(layer._parts) else None


class Ports:
    """A graph at either end of a model gives its names. A dict in gives a dict out."""

    def __init__(self, layer: Layer) -> None:
        first, last = layer._parts[0], layer._parts[-1]
        self._inputs = first.inputs if isinstance(first, GraphPart) else ()
        self._typed = _typed_inputs(layer)
        self._outputs = last.outputs if isinstance(last, GraphPart) else ()
        self._only = self._inputs[0] if len(self._inputs) == 1 and not self._typed else None
        self._read_sensor = _sensor_reader(layer)
        self.results = 2 if isinstance(last, TopK) else len(self._outputs) or 1
        has_graph = any(isinstance(part, GraphPart) for part in layer._parts)
        # One tensor of floats or pixels goes in, and one comes out.
        self.is_plain = not has_graph and not self._read_sensor and self.results == 1

    def read(self, name: str, given: Any) -> tuple[Array, ...]:
        if not self._inputs:
            if self._read_sensor:
                return (self._read_sensor(name, given),)
            if self._typed:
                return (self._read_one(next(iter(self._typed)), given),)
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
        if key in self._typed:
            return as_typed(f"input {key!r}", value, self._typed[key])
        return as_tensor(key, value, True)

    def present(self, given: Inputs, outputs: Sequence[Array]) -> Any:
        if self._outputs and is_named(given):
            return dict(zip(self._outputs, outputs, strict=False))
        return outputs[0] if self.results == 1 else tuple(outputs[: self.results])
