"""Stacks of GRU or LSTM cells over whole sequences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from neonrpc import InvalidArgument, LimitExceeded
from neonrpc._tensors import Array
from neonrpc._transport import Fields

from ..backend import Context, native
from ..limits import MAX_CHAIN_LAYERS
from .plan import Layer, Shape, Stage, float_bytes, packed_bytes
from .recurrent_step import clip_limit
from .shapes import expect_shape, wrong_shape


@dataclass
class _Cell:
    input_weight: Array
    hidden_weight: Array
    input_bias: Array | None = None
    hidden_bias: Array | None = None
    gate_activation: str = "sigmoid"
    activation: str = "tanh"
    output_activation: str | None = None
    peepholes: Array | None = None
    projection: Array | None = None
    cell_clip: float | None = None


class Recurrent(Layer):
    def __init__(
        self, kind: str | None = None, direction: str = "forward", cells: Sequence[Fields] = ()
    ) -> None:
        if kind is None:
            raise InvalidArgument("kind is missing")
        self.direction = direction
        self._kind = kind
        self.name = kind.partition("_")[0]
        self._sides = 2 if direction == "bidirectional" else 1
        self._count = len(cells)
        if not cells or self._count % self._sides:
            raise InvalidArgument(
                f"cells has {self._count} entries, which is wrong for a {direction} layer"
            )
        if self._count > MAX_CHAIN_LAYERS * self._sides:
            raise LimitExceeded(
                f"the stack has {self._count // self._sides} layers; "
                f"the limit is {MAX_CHAIN_LAYERS}"
            )
        self._cells = [_Cell(**cell) for cell in cells]

        first, gates = self._cells[0], 4 if kind == "lstm" else 3
        for name, weight in (
            ("input_weight", first.input_weight),
            ("hidden_weight", first.hidden_weight),
        ):
            if weight.ndim != 2 or weight.size == 0 or weight.shape[1] % gates:
                raise wrong_shape(name, weight.shape, f"[inputs, {gates} * hidden size]")
        self._inputs, width = first.input_weight.shape
        self._size = width // gates
        self._outputs = self._size if first.projection is None else len(first.hidden_weight)
        # The last extent of h, and for an LSTM of c.
        self.state_sizes = [self._outputs, self._size][: 2 if kind == "lstm" else 1]
        self._weights = 0
        for index, cell in enumerate(self._cells):
            inputs = self._inputs if index < self._sides else self._sides * self._outputs
            self._check(cell, f"cell {index}'s", inputs, width)
            self.resident_bytes += packed_bytes(inputs + self._outputs + 3, width + 16)
            self._weights += (inputs + self._outputs) * width
            if cell.projection is not None:
                self._weights += cell.projection.size
                self.resident_bytes += packed_bytes(self._size, self._outputs)

    def _check(self, cell: _Cell, owner: str, inputs: int, width: int) -> None:
        expect_shape(f"{owner} input_weight", cell.input_weight, (inputs, width))
        expect_shape(f"{owner} hidden_weight", cell.hidden_weight, (self._outputs, width))
        expect_shape(f"{owner} input_bias", cell.input_bias, (width,))
        expect_shape(f"{owner} hidden_bias", cell.hidden_bias, (width,))
        expect_shape(f"{owner} peepholes", cell.peepholes, (3, self._size))
        expect_shape(f"{owner} projection", cell.projection, (self._size, self._outputs))
        if cell.projection is None and self._outputs != self._size:
            raise InvalidArgument(f"{owner} projection is missing")
        clip_limit(cell.cell_clip)
        for name in ("output_activation", "peepholes", "projection", "cell_clip"):
            if self._kind != "lstm" and getattr(cell, name) is not None:
                raise InvalidArgument(f"{owner} {name} is set, but only an LSTM has one")

    def pack(self, context: Context) -> None:
        self._native = native.Recurrent(self._kind, self._sides)
        for index, cell in enumerate(self._cells):
            context.stop_if_cancelled()
            self._native.add_cell(
                self.direction == "reverse" or index % self._sides == 1,
                cell.input_weight,
                cell.hidden_weight,
                cell.input_bias,
                cell.hidden_bias,
                cell.peepholes,
                cell.projection,
                clip_limit(cell.cell_clip),
                (cell.gate_activation, cell.activation, cell.output_activation or cell.activation),
            )
        del self._cells

    def plan(self, threads: int, shape: Shape) -> Stage:
        if len(shape) not in (2, 3) or shape[-1] != self._inputs:
            raise wrong_shape(
                "x", shape, f"[time, batch, {self._inputs}] or [time, {self._inputs}]"
            )
        output = (*shape[:-1], self._sides * self._outputs)
        widest = max(self._inputs, output[-1])
        scratch = int(
            native.Recurrent.scratch_bytes(
                threads, shape[0], math.prod(shape[1:-1]), widest, self._size, self._outputs
            )
        )
        if self._count > self._sides:
            scratch += float_bytes(*output)
        flops = 2 * math.prod(shape[:-1]) * self._weights
        return Stage(output, scratch, lambda *arguments: self._native.run(*arguments), flops=flops)

    def state_shapes(self, batch: Shape) -> list[Shape]:
        """For an input whose batch axis is `batch`, which is () if it has none."""
        return [(self._count, *batch, size) for size in self.state_sizes]
