"""Biases, and adding one to a range of columns."""

import math

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.requests import AddBias
from neonrpc._contract.tensors import Array, expect_shape, wrong_shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor


def as_bias(builder: Builder, bias: Array | None, length: int) -> Tensor | None:
    """Paddle stores a bias as one row, so [1, length] is accepted too."""
    if bias is None:
        return None
    if bias.shape != (1, length):
        expect_shape("bias", bias.shape, (length,))
    return builder.reshape(builder.tensor(bias), (length,))


def add_bias(builder: Builder, request: AddBias) -> list[Tensor]:
    x, bias = builder.tensor(request.x), builder.tensor(request.bias)
    start, end = request.start, request.end
    if not x.shape:
        raise wrong_shape("x", x.shape, "[rows, ...]")
    for name, value in (("start", start), ("end", end)):
        if value is not None and value < 0:
            raise InvalidArgument(f"{name} is {value}; expected 0 or more")
    width = math.prod(x.shape[1:])
    last = width if end is None else min(end, width)
    first, last = (start, last) if start < last else (0, 0)
    if bias.size < last:
        raise wrong_shape("bias", bias.shape, f"at least {last} values")
    return [
        builder.compute(
            x.shape, lambda: native.add_bias_step(x.shape[0], width, first, last), x, bias
        )
    ]
