"""Brings recurrent weights from any convention into the one that travels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _options as options
from .._errors import InvalidArgument
from .._tensors import Array, as_tensor, optional_snapshot
from .._transport import Fields


@dataclass(frozen=True)
class Family:
    name: str
    gates: str  # in the order that travels
    torch_order: str
    keras_order: str
    onnx_order: str
    other_letters: dict[str, str]


GRU_FAMILY = Family("GRU", "zrn", "rzn", "zrn", "zrn", {"u": "z", "h": "n", "c": "n"})
LSTM_FAMILY = Family("LSTM", "gifo", "ifgo", "ifgo", "iofg", {"c": "g"})


def make_cell(
    family: Family,
    gate_order: Any,
    input_weight: Any,
    hidden_weight: Any,
    input_bias: Any = None,
    hidden_bias: Any = None,
    *,
    peepholes: Any = None,
    projection: Any = None,
    **settings: Any,
) -> Fields:
    """The fields of a Cell message, from weights that are [gates * H, inputs] in `gate_order`."""
    letters = options.text("gate_order", gate_order).strip().lower()
    order = [family.other_letters.get(letter, letter) for letter in letters]
    if sorted(order) != sorted(family.gates):
        raise options.refuse(
            "gate_order", gate_order, f"the letters {family.keras_order!r} in some order"
        )
    count = len(order)

    def reordered(name: str, value: Any, shape: tuple[int, ...]) -> Array:
        array = as_tensor(name, value)
        if array.shape != shape:
            raise InvalidArgument(
                f"{name} has shape {array.shape}; this {family.name} needs {shape}"
            )
        blocks = np.split(array, count)
        return np.ascontiguousarray(
            np.concatenate([blocks[order.index(gate)] for gate in family.gates]).T
        )

    weight = as_tensor("input_weight", input_weight)
    if weight.ndim != 2 or weight.size == 0 or len(weight) % count:
        raise InvalidArgument(
            f"input_weight has shape {weight.shape}; expected [{count} * hidden size, input size]"
        )
    rows, size = len(weight), len(weight) // count
    if projection is not None:
        projection = as_tensor("projection", projection)
        if projection.ndim != 2 or projection.shape[1] != size:
            raise InvalidArgument(
                f"projection has shape {projection.shape}; expected [outputs, {size}]"
            )
    outputs = size if projection is None else len(projection)
    return {
        "input_weight": reordered("input_weight", weight, weight.shape),
        "hidden_weight": reordered("hidden_weight", hidden_weight, (rows, outputs)),
        "input_bias": options.optional(reordered, "input_bias", input_bias, (rows,)),
        "hidden_bias": options.optional(reordered, "hidden_bias", hidden_bias, (rows,)),
        "peepholes": optional_snapshot("peepholes", peepholes),
        "projection": None if projection is None else projection.T.copy(),
        **settings,
    }


def activations(
    activation: Any, gate_activation: Any, gate_name: str = "gate_activation"
) -> Fields:
    return {
        "activation": options.activation("activation", activation),
        "gate_activation": options.activation(gate_name, gate_activation),
    }


def recurrent_fields(
    family: Family, reset_after: bool, direction: str, cells: list[Fields]
) -> Fields:
    gru_kind = "gru_reset_after" if reset_after else "gru_reset_before"
    return {
        "kind": "lstm" if family is LSTM_FAMILY else gru_kind,
        "direction": direction,
        "cells": cells,
    }
