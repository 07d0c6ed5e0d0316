"""A model's state: where it starts, and the shapes in which a caller may give it."""

import math
from collections.abc import Sequence

import numpy as np

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.tensors import Array, Shape, check_mask, wrong_shape

from ..compiler.front_end.layers import StateType

INITIAL = (0,)  # the shape that stands for the initial state


def label(state: StateType) -> str:
    return "state" if state.name is None else f"state {state.name!r}"


def initial_array(state: StateType) -> Array:
    array, source = np.zeros(state.shape, state.dtype), state.initial.source
    if source and source.data is not None:
        is_whole = source.data.size == array.size
        array[...] = source.data.reshape(state.shape if is_whole else state.initial.shape)
    return array


def accepts(state: StateType, given: Shape) -> bool:
    """A layer's state may leave out its axis of cells or of the batch, if that is 1."""
    if given == state.shape or state.name is not None:
        return given == state.shape
    cells, batch, size = state.shape[0], math.prod(state.shape[1:-1]), state.shape[-1]
    forms: list[Shape] = [(cells, batch, size)]
    forms += [(cells, size)] if batch == 1 else []
    forms += [(batch, size)] if cells == 1 else []
    forms += [(size,)] if cells == batch == 1 else []
    return given in forms


def check_dtypes(arrays: Sequence[Array], states: Sequence[StateType]) -> None:
    if arrays and len(arrays) != len(states):
        raise InvalidArgument(f"state has {len(arrays)} arrays; the model needs {len(states)}")
    for array, state in zip(arrays, states, strict=False):
        if array.shape != INITIAL and array.dtype != state.dtype:
            raise InvalidArgument(f"{label(state)} is {array.dtype}; expected {state.dtype}")


def check_masks(arrays: Sequence[Array], states: Sequence[StateType]) -> None:
    for array, state in zip(arrays, states, strict=False):
        check_mask(label(state), array)


def state_bytes(states: Sequence[StateType]) -> list[int]:
    return [math.prod(state.shape) * state.dtype.itemsize for state in states]


def check_state(arrays: Sequence[Array], states: Sequence[StateType], x: Shape) -> None:
    check_dtypes(arrays, states)
    for array, state in zip(arrays, states, strict=False):
        if array.shape != INITIAL and not accepts(state, array.shape):
            expected = f"{state.shape} for x of shape {x}" if state.name is None else state.shape
            raise wrong_shape(label(state), array.shape, expected)


def completed(arrays: Sequence[Array], states: Sequence[StateType]) -> tuple[Array, ...]:
    """With the initial state in place of each part that is left out."""
    if not arrays:
        return tuple(map(initial_array, states))
    pairs = zip(arrays, states, strict=True)
    return tuple([array if array.size else initial_array(state) for array, state in pairs])
