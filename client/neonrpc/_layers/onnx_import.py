"""Makes a layer of one GRU or LSTM node of an ONNX file."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from .._arguments.tensors import as_tensor
from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import Recurrent
from .._contract.tensors import Array
from .._onnx.cells import Cells, FoundCell
from .._onnx.lower.recurrent import curves_of, direction_of
from .._onnx.node import Node
from .cells import GRU_FAMILY, LSTM_FAMILY, Family, describe, make_cell

_WEIGHTS = {"W": 1, "R": 2, "B": 3, "P": 7}
_LENGTHS, _STATES = 4, {"initial_h": 5, "initial_c": 6}


def read_onnx(family: Family, source: Any, name: str | None) -> Recurrent:
    cells = Cells(source)
    found = [cell for cell in cells.found if cell.operator == family.name]
    chosen = [cell for cell in found if name in (None, cell.name, *cell.outputs)]
    if len(chosen) == 1:
        return _read_cell(cells, chosen[0])
    if not found:
        raise cells.none_found(family.name)
    names = ", ".join(repr(cell.name) for cell in found)
    raise refuse("node", name, f"just one of the graph's {family.name} nodes: {names}")


def read_every_onnx_node(
    path: os.PathLike[str],
) -> tuple[list[tuple[str, Recurrent]], Counter[str]]:
    """Each GRU and LSTM, with a name for it, and the other nodes by operator."""
    cells = Cells(path)
    read = [(f"{cell.operator} {cell.name!r}", _read_cell(cells, cell)) for cell in cells.found]
    return read, cells.operators - Counter(cell.operator for cell in cells.found)


def _read_cell(cells: Cells, found: FoundCell) -> Recurrent:
    node, family = cells.read(found), LSTM_FAMILY if found.operator == "LSTM" else GRU_FAMILY
    for attribute in ("clip", "input_forget"):
        if node.get(attribute):
            raise InvalidArgument(
                f"the {family.name} node sets {attribute}={node.get(attribute)}, which only "
                "Graph.from_onnx offers"
            )
    for role, position in {"sequence_lens": _LENGTHS, **_STATES}.items():
        is_stored = isinstance(_input(node, position), np.ndarray)
        if (position == _LENGTHS and is_stored) or (
            not is_stored and _input(node, position) and cells.hides_a_constant(found, position)
        ):
            raise InvalidArgument(
                f"the graph stores some of the node's {role}, which a layer takes with each call; "
                "use Graph.from_onnx"
            )
    curves = curves_of(node)
    weights = [_weight(node, role, len(curves)) for role in _WEIGHTS]
    made = []
    for side, own in enumerate(curves):
        w, r, b, p = (None if array is None else array[side] for array in weights)
        biases = [] if b is None else np.array_split(b, 2)
        # ONNX orders peepholes input, output, forget.
        peepholes = None if p is None else [np.array_split(p, 3)[index] for index in (0, 2, 1)]
        made.append(
            make_cell(family, family.onnx_order, w, r, *biases, peepholes=peepholes, curves=own)
        )
    size = len(made[0].hidden_weight)
    if node.get("hidden_size", size) != size:
        raise InvalidArgument(
            f"the node's hidden_size is {node.get('hidden_size')}, which its weights do not match"
        )
    layer = describe(family, bool(node.get("linear_before_reset")), direction_of(node), made)
    return replace(layer, initial_state=_initial_state(node, len(curves), size))


def _input(node: Node, position: int) -> Any:
    return node.inputs[position] if position < len(node.inputs) else None


def _weight(node: Node, role: str, sides: int) -> Array | None:
    given = _input(node, _WEIGHTS[role])
    if given is None:
        return None
    if not isinstance(given, np.ndarray):
        raise InvalidArgument(f"the node's {role} is not a weight stored in the graph")
    if given.ndim < 2 or len(given) != sides:
        raise InvalidArgument(
            f"the node's {role} has shape {given.shape}; expected a leading axis of {sides}"
        )
    return as_tensor(role, given)


def _initial_state(node: Node, sides: int, size: int) -> tuple[Array, ...]:
    parts = []
    for role, position in list(_STATES.items())[: 1 + (node.operator == "LSTM")]:
        given = _input(node, position)
        if not isinstance(given, np.ndarray) or not given.any():
            parts.append(np.zeros((sides, 1, size), np.float32))
            continue
        array = given.swapaxes(0, 1) if node.get("layout") and given.ndim == 3 else given
        if array.ndim != 3 or (array.shape[0], array.shape[2]) != (sides, size):
            raise InvalidArgument(
                f"the node's {role} has shape {given.shape}; expected ({sides}, batch, {size})"
            )
        parts.append(array[:, :1] if (array == array[:, :1]).all() else array)
    if not any(part.any() for part in parts):
        return ()
    if len({part.shape for part in parts if part.shape[1] > 1}) > 1:
        raise InvalidArgument("the node's initial_h and initial_c have different batches")
    return tuple(np.array(part, np.float32, order="C") for part in np.broadcast_arrays(*parts))
