"""Reads the list that a Keras layer's get_weights() returns."""

from typing import Any

from .._arguments import options
from .._arguments.tensors import as_tensor
from .._contract.errors import InvalidArgument
from .._contract.layers import Recurrent
from .._contract.operators import Activation
from .._contract.tensors import Array
from .cells import GRU_FAMILY, Family, describe, make_cell

# As Keras 3 defines them. Keras 2's hard sigmoid was steeper.
_CURVES = {
    **{name: Activation(name) for name in (*options.ACTIVATIONS, "gelu", "softplus", "softsign")},
    "elu": Activation("elu", 1.0),
    "hard_sigmoid": Activation("hard_sigmoid", 1 / 6, 0.5),
    "keras2_hard_sigmoid": Activation("hard_sigmoid", 0.2, 0.5),
    "leaky_relu": Activation("leaky_relu", 0.2),
    "relu6": Activation("clip", 0.0, 6.0),
}


def _curve(name: str, value: Any) -> Activation:
    word = "identity" if value is None else getattr(value, "__name__", value)
    return _CURVES[options.choice(name, word, list(_CURVES), linear="identity")]


def read_keras(
    family: Family,
    weights: Any,
    activation: str | None,
    recurrent_activation: str | None,
    reset_after: bool | None,
) -> Recurrent:
    arrays = options.several("weights", weights, as_tensor)
    if len(arrays) not in (2, 3, 4, 6):
        raise InvalidArgument(
            f"weights has {len(arrays)} arrays; expected kernel, "
            "recurrent kernel and perhaps bias, "
            "or twice that for a Bidirectional layer"
        )
    half = len(arrays) // 2
    sides = [arrays[:half], arrays[half:]] if len(arrays) > 3 else [arrays]
    curves = [
        _curve("recurrent_activation", recurrent_activation),
        _curve("activation", activation),
    ]
    cells = []
    for kernel, recurrent_kernel, *bias in sides:
        if family is GRU_FAMILY:
            reset_after = _reset_placement(bias, reset_after)
        biases = list(bias[0]) if bias and reset_after else bias
        cells.append(
            make_cell(
                family, family.keras_order, kernel.T, recurrent_kernel.T, *biases, curves=curves
            )
        )
    direction = "bidirectional" if len(sides) == 2 else "forward"
    return describe(family, bool(reset_after), direction, cells)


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
