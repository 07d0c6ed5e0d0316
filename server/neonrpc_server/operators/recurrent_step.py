"""Single GRU and LSTM steps, with the weights sent along."""

import math

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import Curve
from neonrpc._contract.requests import GruStep, LstmStep
from neonrpc._contract.tensors import Array, Shape, expect_shape, wrong_shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor
from .add_bias import as_bias
from .dense import pack_for
from .elementwise import activation


def clip_limit(cell_clip: float | None) -> float:
    if cell_clip is not None and not cell_clip > 0:
        raise InvalidArgument(
            f"cell_clip is {cell_clip}; expected a positive number, or None for no clipping"
        )
    return math.inf if cell_clip is None or cell_clip > 3e38 else cell_clip


def shaped(builder: Builder, name: str, array: Array | None, shape: Shape) -> Tensor | None:
    if array is not None:
        expect_shape(name, array.shape, shape)
    return builder.optional(array)


def _batch_and_size(gates: Array, count: int) -> tuple[int, int]:
    if gates.ndim != 2 or gates.shape[1] % count:
        raise wrong_shape("gates", gates.shape, f"[batch, {count} * hidden size]")
    return len(gates), gates.shape[1] // count


def _weight(builder: Builder, name: str, array: Array, shape: Shape, batch: int) -> Tensor:
    expect_shape(name, array.shape, shape)
    builder.flops += 2 * batch * array.size
    return pack_for(builder, builder.tensor(array), batch).data


def gru_step(builder: Builder, request: GruStep) -> list[Tensor]:
    (batch, size), gates = _batch_and_size(request.gates, 3), builder.tensor(request.gates)
    inputs = (
        gates,
        shaped(builder, "hidden", request.hidden, (batch, size)),
        _weight(builder, "gate_weight", request.gate_weight, (size, 2 * size), batch),
        _weight(builder, "state_weight", request.state_weight, (size, size), batch),
        as_bias(builder, request.bias, 3 * size),
    )
    outputs = [builder.new((batch, count * size), gates) for count in (1, 3, 1)]
    if gates.size:
        curves = (activation(Curve(name)) for name in (request.gate_activation, request.activation))
        builder.emit(
            native.gru_step(batch, size, batch > 1, request.origin_mode, *curves), *inputs, *outputs
        )
    return outputs if request.return_gates else outputs[:1]


def lstm_step(builder: Builder, request: LstmStep) -> list[Tensor]:
    (batch, size), gates = _batch_and_size(request.gates, 4), builder.tensor(request.gates)
    inputs = (
        gates,
        shaped(builder, "hidden", request.hidden, (batch, size)),
        shaped(builder, "cell", request.cell, (batch, size)),
        _weight(builder, "weight", request.weight, (size, 4 * size), batch),
        as_bias(builder, request.bias, 4 * size),
        shaped(builder, "peepholes", request.peepholes, (3, size)),
    )
    limit, outputs = (
        clip_limit(request.cell_clip),
        [builder.new((batch, size), gates) for _ in "hc"],
    )
    if gates.size:
        builder.emit(native.lstm_step(batch, size, batch > 1, limit), *inputs, *outputs)
    return outputs
