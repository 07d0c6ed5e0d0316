"""Reads the list that a Keras layer's get_weights() returns."""

from typing import Any

from .. import _options as options
from .._errors import InvalidArgument
from .._tensors import Array, as_tensor
from .._transport import Fields
from .cells import GRU_FAMILY, Family, activations, make_cell, recurrent_fields


def read_keras(
    family: Family,
    weights: Any,
    activation: str,
    recurrent_activation: str,
    reset_after: bool | None,
) -> Fields:
    arrays = options.several("weights", weights, as_tensor)
    if len(arrays) not in (2, 3, 4, 6):
        raise InvalidArgument(
            f"weights has {len(arrays)} arrays; expected kernel, "
            "recurrent kernel and perhaps bias, "
            "or twice that for a Bidirectional layer"
        )
    half = len(arrays) // 2
    sides = [arrays[:half], arrays[half:]] if len(arrays) > 3 else [arrays]
    settings = activations(activation, recurrent_activation, "recurrent_activation")
    cells = []
    for kernel, recurrent_kernel, *bias in sides:
        if family is GRU_FAMILY:
            reset_after = _reset_placement(bias, reset_after)
        biases = list(bias[0]) if bias and reset_after else bias
        cells.append(
            make_cell(family, family.keras_order, kernel.T, recurrent_kernel.T, *biases, **settings)
        )
    direction = "bidirectional" if len(sides) == 2 else "forward"
    return recurrent_fields(family, bool(reset_after), direction, cells)


def _reset_placement(bias: list[Array], stated: bool | None) -> bool:
    if not bias:
        if stated is None:
            raise InvalidArgument(
                "a Keras GRU without a bias does not show where its reset applies: give reset_after"
            )
        return stated
    shown = bias[0].ndim == 2 and len(bias[0]) == 2
    if stated not in (None, shown):
        raise InvalidArgument(
            f"reset_after is {stated}, but a bias of shape {bias[0].shape} means {shown}"
        )
    return shown
