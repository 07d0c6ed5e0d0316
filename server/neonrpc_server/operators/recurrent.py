"""GRU and LSTM cells over whole sequences: one in a graph, or a stack of them as a layer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neonrpc._contract import layers
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Curve, Recur
from neonrpc._contract.tensors import INT32, Array, Shape, expect_shape, wrong_shape

from ..backend import native
from ..limits import MAX_CHAIN_LAYERS
from ..program.builder import Builder
from ..program.tensor import Tensor
from .dense import native_precision, pack
from .elementwise import IDENTITY, activation, apply
from .layer import Layer, Link, StateSlot
from .recurrent_step import clip_limit, shaped


class _Cell(NamedTuple):
    rule: Recur
    size: int
    outputs: int
    cell_clip: float
    weights: Sequence[Tensor | None]  # the five of the native CellOperands
    precisions: Sequence[str]  # of the first three


def _pack_cell(
    builder: Builder,
    rule: Recur,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    peepholes: Tensor | None = None,
    projection: Tensor | None = None,
    cell_clip: float = math.inf,
    owner: str = "",
) -> _Cell:
    (input_weight, hidden), (bias, extra), second = weights, biases, projection
    size = input_weight.shape[1] // (4 if rule.kind == "lstm" else 3)
    if rule.kind == "gru_reset_before":
        hidden, second = hidden.sliced(1, 0, 2 * size), hidden.sliced(1, 2 * size, size)
    # Only a reset that comes after the product sets the two biases apart.
    if rule.kind != "gru_reset_after":
        bias, extra = (
            apply(builder, "add", bias, extra) if bias and extra else bias or extra,
            peepholes,
        )
    names = ("input_weight", "hidden_weight", "projection" if projection else "hidden_weight")
    matrices = [
        each and pack(builder, each, f"{owner} {name}".strip())
        for each, name in zip((input_weight, hidden, second), names, strict=True)
    ]
    packed = [each and each.data for each in matrices]
    vectors = [each and builder.dense(each) for each in (bias, extra)]
    precisions = [each.precision if each else "float32" for each in matrices]
    return _Cell(rule, size, hidden.shape[0], cell_clip, packed + vectors, precisions)


def _emit_cell(
    builder: Builder,
    cell: _Cell,
    x: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None,
    y: Tensor,
) -> list[Tensor]:
    """Writes y, which is [time, batch, outputs] like x, and gives the final state."""
    (steps, batch, inputs), rule = x.shape, cell.rule
    final = [builder.new(part.shape, y) for part in state]
    if batch == 0:
        return final
    limit = IDENTITY if rule.gate_clip is None else Curve("clip", -rule.gate_clip, rule.gate_clip)
    curves = [activation(curve) for curve in (limit, *rule.curves[:2], rule.curves[-1])]
    sizes = (steps, batch, inputs, cell.size, cell.outputs)
    precisions = list(map(native_precision, cell.precisions))
    described = native.Cell(
        rule.kind, rule.reverse, rule.couples_gates, *sizes, cell.cell_clip, *curves, precisions
    )
    x, y = (
        builder.rows(x, (steps * batch, inputs)),
        builder.reshape(y, (steps * batch, cell.outputs)),
    )
    absent = [None] * (2 - len(state))
    step = native.cell_step(described, x.strides[0], y.strides[0])
    builder.emit(
        step, x, *cell.weights, lengths, *map(builder.dense, state), *absent, y, *final, *absent
    )
    weights = (inputs + cell.outputs) * cell.size * (2 + len(state))
    projects = rule.kind == "lstm" and cell.weights[2] is not None
    builder.flops += 2 * steps * batch * (weights + projects * cell.size * cell.outputs)
    return final


def emit_recur(
    builder: Builder, rule: Recur, inputs: Sequence[Tensor], shape: Shape
) -> list[Tensor]:
    x, state, peepholes = inputs[0], inputs[5:7], next(iter(inputs[7:]), None)
    cell = _pack_cell(builder, rule, inputs[1:3], inputs[3:5], peepholes)
    lengths = builder.tensor(np.array(rule.lengths, INT32)) if rule.lengths else None
    y = builder.new(shape, *inputs)
    return [y, *_emit_cell(builder, cell, x, state, lengths, y)]


class Recurrent(Layer):
    name = "recurrent"

    def __init__(self, builder: Builder, description: layers.Recurrent) -> None:
        cells, self.kind, self.direction = (
            description.cells,
            description.kind,
            description.direction,
        )
        self._sides = 2 if self.direction == "bidirectional" else 1
        if not cells or len(cells) % self._sides:
            raise InvalidArgument(
                f"cells has {len(cells)} entries, which is wrong for a {self.direction} layer"
            )
        if len(cells) > MAX_CHAIN_LAYERS * self._sides:
            raise LimitExceeded(
                f"the stack has {len(cells) // self._sides} layers; the limit is {MAX_CHAIN_LAYERS}"
            )
        first, gates = cells[0], 4 if self.kind == "lstm" else 3
        for name, weight in (
            ("input_weight", first.input_weight),
            ("hidden_weight", first.hidden_weight),
        ):
            if weight.ndim != 2 or weight.size == 0 or weight.shape[1] % gates:
                raise wrong_shape(name, weight.shape, f"[inputs, {gates} * hidden size]")
        self._inputs, self._width = first.input_weight.shape
        self._size = self._width // gates
        self._outputs = self._size if first.projection is None else len(first.hidden_weight)
        self._state_sizes = [self._outputs, self._size][: gates - 2]  # of h, and of an LSTM's c
        self._cells = [self._pack(builder, index, cell) for index, cell in enumerate(cells)]
        self._initial = self._keep_initial(builder, description.initial_state)

    def _pack(self, builder: Builder, index: int, cell: layers.Cell) -> _Cell:
        owner, width, is_lstm = f"cell {index}'s", self._width, self.kind == "lstm"
        inputs = self._inputs if index < self._sides else self._sides * self._outputs
        expect_shape(f"{owner} input_weight", cell.input_weight.shape, (inputs, width))
        expect_shape(f"{owner} hidden_weight", cell.hidden_weight.shape, (self._outputs, width))
        biases = [
            shaped(builder, f"{owner} {name}", getattr(cell, name), (width,))
            for name in ("input_bias", "hidden_bias")
        ]
        peepholes = shaped(builder, f"{owner} peepholes", cell.peepholes, (3, self._size))
        projection = shaped(
            builder, f"{owner} projection", cell.projection, (self._size, self._outputs)
        )
        if cell.projection is None and self._outputs != self._size:
            raise InvalidArgument(f"{owner} projection is missing")
        limit = clip_limit(cell.cell_clip)
        for name in ("output_activation", "peepholes", "projection", "cell_clip"):
            if not is_lstm and getattr(cell, name) is not None:
                raise InvalidArgument(f"{owner} {name} is set, but only an LSTM has one")
        names = (cell.gate_activation, cell.activation, cell.output_activation or cell.activation)
        if not (len(cell.curves) in (0, 2) or (is_lstm and len(cell.curves) == 3)):
            raise InvalidArgument(f"{owner} curves has {len(cell.curves)} entries")
        reverse = self.direction == "reverse" or index % self._sides == 1
        rule = Recur(self.kind, reverse, cell.curves or tuple(map(Curve, names)))
        weights = [builder.tensor(cell.input_weight), builder.tensor(cell.hidden_weight)]
        packed = _pack_cell(builder, rule, weights, biases, peepholes, projection, limit, owner)
        builder.keep(*packed.weights)
        return packed

    def _keep_initial(self, builder: Builder, arrays: Sequence[Array]) -> list[Tensor]:
        batch = arrays[0].shape[1] if arrays and arrays[0].ndim == 3 else 1
        expected = [(len(self._cells), max(batch, 1), size) for size in self._state_sizes]
        if arrays and [array.shape for array in arrays] != expected:
            raise InvalidArgument(
                f"initial_state has shapes {[a.shape for a in arrays[:3]]}; expected {expected}"
            )
        self.stored_batch: Shape = (batch,) * (batch > 1)
        initial = list(map(builder.tensor, arrays))
        builder.keep(*initial)
        return initial

    def slots(self, batch: Shape) -> list[StateSlot]:
        if self.stored_batch not in ((), batch):
            raise InvalidArgument(
                f"the stored initial state is for a batch of {self.stored_batch[0]}, "
                f"and this one is {math.prod(batch)}"
            )
        return [
            StateSlot(
                None,
                (len(self._cells), *batch, size),
                self._initial[part] if self._initial else None,
            )
            for part, size in enumerate(self._state_sizes)
        ]

    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        if len(x.shape) not in (2, 3) or x.shape[-1] != self._inputs:
            raise wrong_shape(
                "x", x.shape, f"[time, batch, {self._inputs}] or [time, {self._inputs}]"
            )
        leading, batch, slots = x.shape[:-1], math.prod(x.shape[1:-1]), self.slots(x.shape[1:-1])
        state = [builder.input((len(self._cells), batch, size)) for size in self._state_sizes]
        finals = []
        y = builder.reshape(x, (leading[0], batch, self._inputs))
        for index, cell in enumerate(self._cells):
            side = index % self._sides
            if side == 0:
                x, y = y, builder.new((leading[0], batch, self._sides * self._outputs), x)
            own = y.sliced(2, side * self._outputs, self._outputs)
            # Lengths that do not suit the batch are refused before the program runs.
            lengths = link.lengths if link.lengths and link.lengths.size == batch else None
            finals.append(
                _emit_cell(builder, cell, x, [part.at(index) for part in state], lengths, own)
            )
        for slot, parts in zip(slots, zip(*finals, strict=True), strict=True):
            link.next_states.append(builder.reshape(builder.concat(parts, 0), slot.shape))
        link.slots += slots
        link.sequences.append(leading)
        return builder.reshape(y, (*leading, y.shape[-1]))

    def emit_lanes(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        if len(x.shape) != 3:
            raise wrong_shape("a lane's x", x.shape[1:], f"[time, {self._inputs}]")
        return self.emit(builder, x.transposed((1, 0, 2)), link).transposed((1, 0, 2))
