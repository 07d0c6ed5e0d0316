"""GRU and LSTM cells over whole sequences, and their single steps."""

import math
from typing import Any

from neonrpc._contract.operators import Activation

from ....backend import native
from ...graph import Node
from ...operators import IDENTITY, Cell, GruStep, LstmStep
from .builder import Kernel, Layouts, kernel, plain
from .products import matrices
from .views import View


def _cell(layouts: Layouts, cell: Cell, node: Node) -> list[View]:
    rule, weights = cell.rule, node.inputs[1:4]
    (steps, batch, inputs), outputs = node.inputs[0].shape, node.outputs[0].shape[2]
    size = weights[0].shape[1] // (4 if rule.kind == "lstm" else 3)
    x = layouts.rows(layouts[node.inputs[0]], (steps * batch, inputs))
    packed = [matrices(layouts, weight) if weight else None for weight in weights]
    operands = [x, *packed, *map(layouts.optional, node.inputs[4:])]
    made = [layouts.new(value.shape, operands) for value in node.outputs]
    if batch:
        limit = (
            IDENTITY
            if rule.gate_clip is None
            else Activation("clip", -rule.gate_clip, rule.gate_clip)
        )
        described = (
            rule.kind,
            rule.reverse,
            rule.couples_gates,
            (steps, batch, inputs, size, outputs),
            cell.cell_clip,
            [plain(curve) for curve in (limit, *rule.curves[:2], rule.curves[-1])],
            [weight.dtype for weight in weights],
        )
        sizes = [math.prod(weight.shape) for weight in weights if weight]
        flops = 2 * steps * batch * sum(sizes)
        step = kernel(native.cell_step, described, x.strides[0], outputs)
        layouts.add(step, operands, [*made, None][:3], flops)
    return made


def _step(layouts: Layouts, step: Kernel, node: Node, weights: tuple[int, ...]) -> list[View]:
    """`weights` are the places of the inputs that are matrices."""
    batch = node.inputs[0].shape[0]
    operands = [
        matrices(layouts, value, batch <= 1) if place in weights else layouts.optional(value)
        for place, value in enumerate(node.inputs)
    ]
    made = [layouts.new(value.shape, operands) for value in node.outputs]
    if made[0].size:
        flops = 2 * batch * sum(math.prod(node.inputs[place].shape) for place in weights)
        layouts.add(step, operands, made, flops)
    return made


def _gru_step(layouts: Layouts, gru: GruStep, node: Node) -> list[View]:
    (batch, size), gate, candidate = node.outputs[0].shape, gru.gate_activation, gru.activation
    step = kernel(
        native.gru_step, batch, size, batch > 1, gru.origin_mode, plain(gate), plain(candidate)
    )
    return _step(layouts, step, node, (2, 3))


def _lstm_step(layouts: Layouts, lstm: LstmStep, node: Node) -> list[View]:
    batch, size = node.outputs[0].shape
    return _step(
        layouts, kernel(native.lstm_step, batch, size, batch > 1, lstm.cell_clip), node, (3,)
    )


RULES: dict[type, Any] = {Cell: _cell, GruStep: _gru_step, LstmStep: _lstm_step}
