"""RNN, GRU and LSTM: one node for each direction."""

from dataclasses import replace

import numpy as np

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.operators import Activation, Recur
from ..._contract.tensors import Shape, expect_shape, wrong_shape
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node

# Each with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("affine", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "tanh": ("tanh", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
}
_STEP = Activation("hard_sigmoid", 2.0**100)  # 0 at 0, and 1 above any clip
# Where each gate that travels, and each peephole, is among ONNX's.
_GATES = {"GRU": (0, 1, 2), "LSTM": (3, 0, 2, 1)}
_PEEPHOLES = (0, 2, 1)
STATES = {"GRU": {5: "initial_h"}, "LSTM": {5: "initial_h", 6: "initial_c"}}  # by position


def direction_of(node: Node) -> str:
    return node.choice("direction", "forward", "reverse", "bidirectional")


def _curves(node: Node) -> list[tuple[Activation, ...]]:
    """For each direction."""
    usual = ["Sigmoid", "Tanh", "Tanh"][: len(_GATES[node.operator]) - 1]
    sides = 2 if direction_of(node) == "bidirectional" else 1
    names = node.get("activations") or usual * sides
    if len(names) != sides * len(usual):
        raise InvalidArgument(f"it lists {len(names)} activations; expected {sides * len(usual)}")
    # Only an activation that has a parameter takes one from the list.
    parameters = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    curves = []
    for name in names:
        if name is _STEP:
            curves.append(_STEP)
            continue
        if name.lower() not in _ACTIVATIONS:
            raise refuse("an activation", name, "one of ONNX's")
        kind, defaults = _ACTIVATIONS[name.lower()]
        curves.append(Activation(kind, *map(next, parameters, defaults)))
    return [tuple(curves[side * len(usual) :][: len(usual)]) for side in range(sides)]


def cells_of(w: GraphBuilder, node: Node, inputs: int) -> list[tuple[Recur, list[Operand]]]:
    """For each direction, its rule and its weights as they travel: W, R, two biases, perhaps P."""
    order, curves = _GATES[node.operator], _curves(node)
    sides, size = len(curves), node.get("hidden_size") or node[2].shape[-1]
    width = len(order) * size

    def reordered(gates: Operand, places: tuple[int, ...] = order) -> Operand:
        return w.take(gates, 0, (np.array(places)[:, None] * size + np.arange(size)).reshape(-1))

    matrices = [
        _by_side(w, node.optional(1), "W", (sides, width, inputs)),
        _by_side(w, node.optional(2), "R", (sides, width, size)),
    ]
    biases = _by_side(w, node.optional(3), "B", (sides, 2 * width))
    peepholes = _by_side(w, node.optional(7), "P", (sides, 3 * size))
    gru_kind = "gru_reset_after" if node.get("linear_before_reset") else "gru_reset_before"
    cells = []
    for side in range(sides):
        weights = [w.transpose(reordered(each[side]), (1, 0)) for each in matrices]
        weights += [reordered(w.slice(biases[side], 0, range(i, i + width))) for i in (0, width)]
        if node.optional(7) is not None:
            weights.append(w.reshape(reordered(peepholes[side], _PEEPHOLES), (3, size)))
        rule = Recur(
            "lstm" if node.operator == "LSTM" else gru_kind,
            side == 1 or direction_of(node) == "reverse",
            curves[side],
            node.get("clip"),
            bool(node.get("input_forget")),
            tuple(node.numbers(4, "sequence_lens")),
        )
        cells.append((rule, weights))
    return cells


def _by_side(w: GraphBuilder, given: Operand | None, role: str, shape: Shape) -> list[Operand]:
    """The parts of an input that has a leading axis of directions, or zeros if it is left out."""
    if given is None:
        return [w.zeros(shape[1:])] * shape[0]
    expect_shape(f"its {role}", given.shape, shape)
    return [w.reshape(w.slice(given, 0, range(i, i + 1)), shape[1:]) for i in range(shape[0])]


def _recur(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    batch_first = bool(node.get("layout"))
    if len(node[0].shape) != 3:
        raise wrong_shape("its input", node[0].shape, "three axes")

    def turned(tensor: Operand) -> Operand:
        return w.transpose(tensor, (1, 0, 2)) if batch_first else tensor

    x = turned(node[0])
    cells = cells_of(w, node, x.shape[2])
    (steps, batch, _), sides, size = x.shape, len(cells), cells[0][1][1].shape[0]
    states = []
    for position, role in STATES[node.operator].items():
        given = None if node.optional(position) is None else turned(node[position])
        states.append(_by_side(w, given, role, (sides, batch, size)))
    results = [
        w.emit_all(rule, x, *weights[:4], *state, *weights[4:])
        for (rule, weights), *state in zip(cells, *states, strict=True)
    ]
    ys, *finals = zip(*results, strict=True)
    y = w.reshape(w.concat(ys, 2), (steps, batch, sides, size))
    return (
        w.transpose(y, (1, 0, 2, 3) if batch_first else (0, 2, 1, 3)),
        *(turned(w.reshape(w.concat(parts, 0), (sides, batch, size))) for parts in finals),
    )


def _plain(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    """An RNN is a GRU whose update gate is always 0, and whose reset gate is always 1."""
    sides, size = 2 if direction_of(node) == "bidirectional" else 1, node[2].shape[-1]
    weights = [
        w.concat([w.zeros((sides, 2 * size, each.shape[-1])), each], 1)
        for each in (node[1], node[2])
    ]
    given = w.zeros((sides, 2 * size)) if node.optional(3) is None else node[3]
    gates = np.broadcast_to(np.array([[[0], [1]], [[0], [0]]], np.float32), (sides, 2, 2, size))
    biases = w.concat([gates, w.reshape(given, (sides, 2, 1, size))], 2)
    names = (node.get("activations") or ["Tanh"] * 2)[:sides]
    attributes = node.attributes | {
        "activations": [name for own in names for name in (_STEP, own)],
        "linear_before_reset": 1,
    }
    inputs = [node[0], *weights, w.reshape(biases, (sides, 6 * size)), *node.inputs[4:]]
    return _recur(w, replace(node, operator="GRU", attributes=attributes, inputs=inputs))


RULES = {"GRU": _recur, "LSTM": _recur, "RNN": _plain}
