"""Brings recurrent weights from any convention into the one that travels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arguments import options
from .._arguments.tensors import as_tensor, optional_snapshot
from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import Cell, Recurrent
from .._contract.operators import Activation
from .._contract.tensors import Array


@dataclass(frozen=True)
class Family:
    name: str
    gates: str  # in the order that travels
    torch_order: str
    keras_order: str
    other_letters: dict[str, str]


GRU_FAMILY = Family("GRU", "zrn", "rzn", "zrn", {"u": "z", "h": "n", "c": "n"})
LSTM_FAMILY = Family("LSTM", "gifo", "ifgo", "ifgo", {"c": "g"})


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
    curves: Sequence[Activation] = (),
    cell_clip: float | None = None,
) -> Cell:
    """From weights that are [gates * H, inputs] in `gate_order`."""
    letters = options.text("gate_order", gate_order).strip().lower()
    order = [family.other_letters.get(letter, letter) for letter in letters]
    if sorted(order) != sorted(family.gates):
        raise refuse("gate_order", gate_order, f"the letters {family.keras_order!r} in some order")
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
    return Cell(
        reordered("input_weight", weight, weight.shape),
        reordered("hidden_weight", hidden_weight, (rows, outputs)),
        options.optional(reordered, "input_bias", input_bias, (rows,)),
        options.optional(reordered, "hidden_bias", hidden_bias, (rows,)),
        peepholes=optional_snapshot("peepholes", peepholes),
        projection=None if projection is None else projection.T.copy(),
        cell_clip=cell_clip,
        curves=tuple(curves),
    )


def describe(family: Family, reset_after: bool, direction: str, cells: Sequence[Cell]) -> Recurrent:
    gru_kind = "gru_reset_after" if reset_after else "gru_reset_before"
    return Recurrent("lstm" if family is LSTM_FAMILY else gru_kind, direction, tuple(cells))
