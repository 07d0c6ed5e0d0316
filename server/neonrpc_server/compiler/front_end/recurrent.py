"""GRU and LSTM cells: one in a graph, or a stack of them as a layer."""

import math
from collections.abc import Sequence

from neonrpc._contract import layers
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Activation, Concat, Recur, Slice
from neonrpc._contract.tensors import FLOAT32, Array, Shape, TensorType, expect_shape, wrong_shape

from ...limits import MAX_CHAIN_LAYERS
from ..graph import ABSENT, Builder, Value
from ..operators import Cell, Formula
from ..passes.pack import pack_matrices
from .builder import FrontEnd
from .layers import Flow, Layer, StateType


def clip_limit(cell_clip: float | None) -> float:
    if cell_clip is not None and not cell_clip > 0:
        raise InvalidArgument(
            f"cell_clip is {cell_clip}; expected a positive number, or None for no clipping"
        )
    return math.inf if cell_clip is None or cell_clip > 3e38 else cell_clip


def cell_weights(
    builder: Builder,
    kind: str,
    given: Sequence[Value],
    peepholes: Value,
    projection: Value = ABSENT,
) -> list[Value]:
    """From the input and hidden weights and their biases, to the five that a Cell takes."""
    input_weight, hidden, bias, hidden_bias = given
    if kind == "gru_reset_after":  # only then are the two biases apart
        return [input_weight, hidden, ABSENT, bias, hidden_bias]
    second = projection
    if kind == "gru_reset_before":
        size = hidden.shape[0]
        second = builder.add(Slice((0, 2 * size), (1, 1), (size, size)), hidden)
        hidden = builder.add(Slice((0, 0), (1, 1), (size, 2 * size)), hidden)
    if bias and hidden_bias:
        bias = builder.add(Formula.named("add"), bias, hidden_bias)
    return [input_weight, hidden, second, bias or hidden_bias, peepholes]


class Recurrent(Layer):
    name = "recurrent"

    def __init__(self, builder: FrontEnd, layer: layers.Recurrent) -> None:
        cells, self.kind, self.direction = layer.cells, layer.kind, layer.direction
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
        self._cells = [self._read_cell(builder, index, cell) for index, cell in enumerate(cells)]
        self._initial = self._read_initial(builder, layer.initial_state)
        self.constants = [*self._initial, *(each for _, own in self._cells for each in own)]

    def _read_cell(
        self, builder: FrontEnd, index: int, cell: layers.Cell
    ) -> tuple[Cell, list[Value]]:
        owner, is_lstm = f"cell {index}'s", self.kind == "lstm"
        inputs = self._inputs if index < self._sides else self._sides * self._outputs
        shapes = {
            "input_weight": (inputs, self._width),
            "hidden_weight": (self._outputs, self._width),
            "input_bias": (self._width,),
            "hidden_bias": (self._width,),
            "peepholes": (3, self._size),
            "projection": (self._size, self._outputs),
        }
        *given, peepholes, projection = values = [builder.tensor(getattr(cell, n)) for n in shapes]
        for (name, shape), value in zip(shapes.items(), values, strict=True):
            expect_shape(f"{owner} {name}", value.shape if value else shape, shape)
        if not projection and self._outputs != self._size:
            raise InvalidArgument(f"{owner} projection is missing")
        limit = clip_limit(cell.cell_clip)
        for name in ("output_activation", "peepholes", "projection", "cell_clip"):
            if not is_lstm and getattr(cell, name) is not None:
                raise InvalidArgument(f"{owner} {name} is set, but only an LSTM has one")
        if not (len(cell.curves) in (0, 2) or (is_lstm and len(cell.curves) == 3)):
            raise InvalidArgument(f"{owner} curves has {len(cell.curves)} entries")
        kinds = (cell.gate_activation, cell.activation, cell.output_activation or cell.activation)
        reverse = self.direction == "reverse" or index % self._sides == 1
        rule = Recur(self.kind, reverse, cell.curves or tuple(map(Activation, kinds)))
        weights = cell_weights(builder, self.kind, given, peepholes, projection)
        names = "input_weight", "hidden_weight", "projection" if projection else "hidden_weight"
        for place, name in enumerate(names):
            weights[place] = weights[place] and pack_matrices(
                builder, weights[place], f"{owner} {name}"
            )
        return Cell(rule, limit), weights

    def _read_initial(self, builder: FrontEnd, arrays: Sequence[Array]) -> list[Value]:
        batch = arrays[0].shape[1] if arrays and arrays[0].ndim == 3 else 1
        expected = [(len(self._cells), max(batch, 1), size) for size in self._state_sizes]
        if arrays and [array.shape for array in arrays] != expected:
            raise InvalidArgument(
                f"initial_state has shapes {[a.shape for a in arrays[:3]]}; expected {expected}"
            )
        self.stored_batch: Shape = (batch,) if batch > 1 else ()
        return list(map(builder.tensor, arrays)) or [ABSENT] * len(expected)

    def states(self, batch: Shape) -> list[StateType]:
        if self.stored_batch not in ((), batch):
            raise InvalidArgument(
                f"the stored initial state is for a batch of {self.stored_batch[0]}, "
                f"and this one is {math.prod(batch)}"
            )
        pairs = zip(self._state_sizes, self._initial, strict=True)
        return [
            StateType(None, (len(self._cells), *batch, size), initial) for size, initial in pairs
        ]

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        lanes = builder.target.lanes
        if lanes and len(x.shape) != 2:
            raise wrong_shape("a lane's x", x.shape, f"[time, {self._inputs}]")
        if len(x.shape) not in (2, 3) or x.shape[-1] != self._inputs:
            expected = f"[time, batch, {self._inputs}] or [time, {self._inputs}]"
            raise wrong_shape("x", x.shape, expected)
        (steps, *axis), count = x.shape[:-1], len(self._cells)
        types, batch = self.states((lanes,) if lanes else tuple(axis)), math.prod(axis)
        if flow.lengths and flow.lengths.shape != (batch,):
            entries = flow.lengths.shape[0]
            raise InvalidArgument(f"lengths has {entries} entries; the batch has {batch}")
        states = [Value(TensorType(FLOAT32, (count, *axis, size))) for size in self._state_sizes]
        stacked = [builder.reshape(each, (count * batch, each.shape[-1])) for each in states]
        x, sides, finals = builder.reshape(x, (steps, batch, self._inputs)), [], []
        for index, (cell, weights) in enumerate(self._cells):
            own = [
                builder.add(Slice((index * batch, 0), (1, 1), (batch, s.shape[1])), s)
                for s in stacked
            ]
            y, *final = builder.add_all(cell, x, *weights, flow.lengths, *[*own, ABSENT][:2])
            sides.append(y)
            finals.append(final)
            if len(sides) == self._sides:
                x, sides = builder.add(Concat(2), *sides), []
        for type_, state, parts in zip(types, states, zip(*finals, strict=True), strict=True):
            flow.states.append(
                (type_, state, builder.reshape(builder.add(Concat(0), *parts), state.shape))
            )
        flow.sequences.append((steps, lanes or batch))
        return builder.reshape(x, (steps, *axis, x.shape[-1]))
