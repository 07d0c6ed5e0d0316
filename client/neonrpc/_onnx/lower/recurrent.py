"""GRU and LSTM: one node for each direction."""

from collections.abc import Iterator

import numpy as np

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.operators import Curve, Recur
from ..._contract.tensors import FLOAT32, Shape, expect_shape, wrong_shape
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
# Where each gate that travels, and each peephole, is among ONNX's.
_GATES = {"GRU": (0, 1, 2), "LSTM": (3, 0, 2, 1)}
_PEEPHOLES = (0, 2, 1)


def direction_of(node: Node) -> str:
    return node.choice("direction", "forward", "reverse", "bidirectional")


def curves_of(node: Node) -> list[tuple[Curve, ...]]:
    """For each direction."""
    usual = ["Sigmoid", "Tanh", "Tanh"][: len(_GATES[node.operator]) - 1]
    sides = 1 + (direction_of(node) == "bidirectional")
    names = node.get("activations") or usual * sides
    if len(names) != sides * len(usual):
        raise InvalidArgument(f"it lists {len(names)} activations; expected {sides * len(usual)}")
    # Only an activation that has a parameter takes one from the list.
    parameters = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    curves = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise refuse("an activation", name, "one of ONNX's")
        kind, defaults = _ACTIVATIONS[name.lower()]
        curves.append(Curve(kind, *map(next, parameters, defaults)))
    return [tuple(curves[side * len(usual) :][: len(usual)]) for side in range(sides)]


def _recur(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    x, order, curves = node[0], _GATES[node.operator], curves_of(node)
    is_lstm, batch_first, sides = node.operator == "LSTM", bool(node.get("layout")), len(curves)
    if len(x.shape) != 3:
        raise wrong_shape("its input", x.shape, "three axes")

    def turned(tensor: Operand) -> Operand:
        return w.transpose(tensor, (1, 0, 2)) if batch_first else tensor

    x, size = turned(x), node.get("hidden_size") or node[2].shape[-1]
    (steps, batch, inputs), width = x.shape, len(order) * size

    def by_side(position: int, role: str, shape: Shape) -> Iterator[Operand]:
        given = node.optional(position)
        if given is None:
            given = np.zeros((sides, *shape), FLOAT32)
        elif role.startswith("initial"):
            given = turned(given)
        expect_shape(f"its {role}", given.shape, (sides, *shape))
        return (w.reshape(w.slice(given, 0, range(i, i + 1)), shape) for i in range(sides))

    def reordered(gates: Operand, places: tuple[int, ...] = order) -> Operand:
        return w.take(gates, 0, (np.array(places)[:, None] * size + np.arange(size)).reshape(-1))

    matrices = by_side(1, "W", (width, inputs)), by_side(2, "R", (width, size))
    biases = by_side(3, "B", (2 * width,))
    states = [by_side(5 + i, f"initial_{'hc'[i]}", (batch, size)) for i in range(1 + is_lstm)]
    peepholes = by_side(7, "P", (3 * size,))
    gru_kind = "gru_reset_after" if node.get("linear_before_reset") else "gru_reset_before"
    results = []
    for side in range(sides):
        bias = next(biases)
        operands = [w.transpose(reordered(next(each)), (1, 0)) for each in matrices]
        operands += [reordered(w.slice(bias, 0, range(i, i + width))) for i in (0, width)]
        operands += [next(each) for each in states]
        if node.optional(7) is not None:
            operands.append(w.reshape(reordered(next(peepholes), _PEEPHOLES), (3, size)))
        rule = Recur(
            "lstm" if is_lstm else gru_kind,
            side == 1 or direction_of(node) == "reverse",
            curves[side],
            node.get("clip"),
            bool(node.get("input_forget")),
            tuple(node.numbers(4, "sequence_lens")),
        )
        results.append(w.emit_all(rule, x, *operands))

    ys, *finals = zip(*results, strict=True)
    y = w.reshape(w.concat(ys, 2), (steps, batch, sides, size))
    return (
        w.transpose(y, (1, 0, 2, 3) if batch_first else (0, 2, 1, 3)),
        *(turned(w.reshape(w.concat(parts, 0), (sides, batch, size))) for parts in finals),
    )


RULES = {"GRU": _recur, "LSTM": _recur}
