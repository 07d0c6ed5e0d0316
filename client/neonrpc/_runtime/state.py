"""State, between the form that users hold and the flat tuple that travels."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from .._arguments.tensors import as_tensor, as_typed
from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import Recurrent, SoundLayer
from .._contract.tensors import FLOAT32, Array, DType
from .._layers.layer import GraphPart, Layer

_INITIAL = np.empty(0, np.float32)  # stands for the initial state, of any shape


def _is_lstm(owner: object) -> bool:
    return isinstance(owner, Recurrent) and owner.kind == "lstm"


class StateLayout:
    """A GRU's state is h, an LSTM's (h, c), a sound layer's an array, and a graph's a dict.

    A chain's is a list of those.
    """

    def __init__(self, layer: Layer) -> None:
        self._is_chain = layer._is_chain
        self._owners = [
            part
            for part in layer._parts
            if isinstance(part, Recurrent | SoundLayer)
            or (isinstance(part, GraphPart) and part.states)
        ]
        self._counts = [
            len(owner.states) if isinstance(owner, GraphPart) else 2 if _is_lstm(owner) else 1
            for owner in self._owners
        ]
        self._dtypes = [
            each.dtypes() if isinstance(each, GraphPart) else {} for each in self._owners
        ]
        self.arrays = sum(self._counts)
        self._is_one_gru = (
            not self._is_chain and self.arrays == 1 and isinstance(self._owners[0], Recurrent)
        )

    def flatten(self, state: Any) -> tuple[Array, ...]:
        if state is None:
            return ()
        count = len(self._owners)
        if count == 0:
            if isinstance(state, dict | list) and not state:
                return ()
            raise InvalidArgument(
                "state was given, but the model has no recurrent layer, and no graph with state="
            )
        if not self._is_chain:
            return tuple(_flatten_one("state", state, self._owners[0], self._dtypes[0]))
        if not isinstance(state, list | tuple) or len(state) != count:
            raise InvalidArgument(
                f"state must be a list with one entry for each of the chain's {count} recurrent "
                "layers, layers of sound and graphs with state"
            )
        return tuple(
            array
            for index, (entry, owner) in enumerate(zip(state, self._owners, strict=True))
            for array in _flatten_one(f"state[{index}]", entry, owner, self._dtypes[index])
        )

    def nest(self, arrays: Sequence[Array]) -> Any:
        if self._is_one_gru:
            return arrays[0]
        rest = iter(arrays)
        entries: list[Any] = []
        for owner, count in zip(self._owners, self._counts, strict=True):
            own = tuple(islice(rest, count))
            if isinstance(owner, GraphPart):
                entries.append(dict(zip(owner.states, own, strict=True)))
            else:
                entries.append(own if count == 2 else own[0])
        return entries if self._is_chain else entries[0] if entries else {}


def _flatten_one(name: str, state: Any, owner: object, dtypes: Mapping[str, DType]) -> list[Array]:
    if isinstance(owner, GraphPart):
        given = {} if state is None else state
        if not isinstance(given, Mapping) or not set(given) <= set(owner.states):
            found = list(given) if isinstance(given, Mapping) else type(given)
            raise refuse(
                name, found, f"a dict with keys among {', '.join(map(repr, owner.states))}"
            )
        return [
            _INITIAL
            if given.get(key) is None
            else as_typed(f"{name} {key!r}", given[key], dtypes.get(key, FLOAT32))
            for key in owner.states
        ]
    if not _is_lstm(owner):
        parts = [state]
    elif state is None:
        parts = [None, None]
    elif isinstance(state, list | tuple) and len(state) == 2:
        parts = list(state)
    else:
        raise InvalidArgument(f"{name} belongs to an LSTM, so it must be a pair (h, c)")
    return [_INITIAL if part is None else as_tensor(name, part) for part in parts]
