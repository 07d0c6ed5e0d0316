"""Single GRU and LSTM steps, with the weights sent along."""

import math

from neonrpc import InvalidArgument
from neonrpc._tensors import Array

from ..backend import Context, native
from .plan import Plan, float_bytes, packed_bytes
from .shapes import as_bias, expect_shape, wrong_shape


def clip_limit(cell_clip: float | None) -> float:
    if cell_clip is not None and not cell_clip > 0:
        raise InvalidArgument(
            f"cell_clip is {cell_clip}; expected a positive number, or None for no clipping"
        )
    return math.inf if cell_clip is None or cell_clip > 3e38 else cell_clip


def _batch_and_size(gates: Array, count: int) -> tuple[int, int]:
    if gates.ndim != 2 or gates.shape[1] % count:
        raise wrong_shape("gates", gates.shape, f"[batch, {count} * hidden size]")
    return len(gates), gates.shape[1] // count


def gru_step(
    threads: int,
    gates: Array,
    gate_weight: Array,
    state_weight: Array,
    hidden: Array | None = None,
    bias: Array | None = None,
    origin_mode: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    return_gates: bool = False,
) -> Plan:
    batch, size = _batch_and_size(gates, 3)
    expect_shape("hidden", hidden, (batch, size))
    expect_shape("gate_weight", gate_weight, (size, 2 * size))
    expect_shape("state_weight", state_weight, (size, size))
    bias = as_bias("bias", bias, 3 * size)
    results = [float_bytes(batch, size), gates.nbytes, float_bytes(batch, size)]
    returned = 3 if return_gates else 1

    def run(context: Context) -> list[Array]:
        outputs = native.gru_step(
            context,
            gates,
            hidden,
            gate_weight,
            state_weight,
            bias,
            origin_mode,
            gate_activation,
            activation,
        )
        return list(outputs[:returned])

    packing = packed_bytes(size, 2 * size) if batch > 1 else 0
    return Plan(results[:returned], sum(results[returned:]) + packing, run, 2 * gates.size * size)


def lstm_step(
    threads: int,
    gates: Array,
    weight: Array,
    hidden: Array | None = None,
    cell: Array | None = None,
    bias: Array | None = None,
    peepholes: Array | None = None,
    cell_clip: float | None = None,
) -> Plan:
    batch, size = _batch_and_size(gates, 4)
    expect_shape("hidden", hidden, (batch, size))
    expect_shape("cell", cell, (batch, size))
    expect_shape("weight", weight, (size, 4 * size))
    expect_shape("peepholes", peepholes, (3, size))
    bias = as_bias("bias", bias, 4 * size)
    limit = clip_limit(cell_clip)
    return Plan(
        [float_bytes(batch, size)] * 2,
        gates.nbytes + (packed_bytes(size, 4 * size) if batch > 1 else 0),
        lambda context: native.lstm_step(
            context, gates, hidden, cell, weight, bias, peepholes, limit
        ),
        2 * gates.size * size,
    )
