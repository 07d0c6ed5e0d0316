"""Recurrent state, between the shape that users hold and the flat list that travels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._errors import InvalidArgument
from ._layers.layer import Layer, Sequential
from ._tensors import Array, as_tensor

_ZEROS = np.empty(0, np.float32)  # stands for a state of zeros, of any shape


class StateLayout:
    """A GRU's state is h, an LSTM's is (h, c), and a chain's is a list of those."""

    def __init__(self, layer: Layer) -> None:
        self._is_chain = isinstance(layer, Sequential)
        self.is_lstm = [
            part["recurrent"]["kind"] == "lstm" for part in layer._parts if "recurrent" in part
        ]

    def flatten(self, state: Any) -> list[Array]:
        if state is None:
            return []
        count = len(self.is_lstm)
        if count == 0:
            raise InvalidArgument("state was given, but the model has no recurrent layer")
        if not self._is_chain:
            return _flatten_one("state", state, self.is_lstm[0])
        if not isinstance(state, list | tuple) or len(state) != count:
            raise InvalidArgument(
                f"state must be a list with one entry for each of the chain's {count} recurrent "
                "layers"
            )
        return [
            array
            for index, (entry, is_lstm) in enumerate(zip(state, self.is_lstm, strict=True))
            for array in _flatten_one(f"state[{index}]", entry, is_lstm)
        ]

    def nest(self, arrays: Sequence[Array]) -> Any:
        if not self._is_chain:
            return tuple(arrays) if self.is_lstm[0] else arrays[0]
        rest = iter(arrays)
        return [(next(rest), next(rest)) if is_lstm else next(rest) for is_lstm in self.is_lstm]


def _flatten_one(name: str, state: Any, is_lstm: bool) -> list[Array]:
    if not is_lstm:
        return [_ZEROS if state is None else as_tensor(name, state)]
    if state is None:
        return [_ZEROS, _ZEROS]
    if not isinstance(state, list | tuple) or len(state) != 2:
        raise InvalidArgument(f"{name} belongs to an LSTM, so it must be a pair (h, c)")
    return [_ZEROS if part is None else as_tensor(name, part) for part in state]
