"""Adds a bias to a range of columns."""

import math

from neonrpc import InvalidArgument
from neonrpc._tensors import Array

from ..backend import native
from .plan import Plan
from .shapes import wrong_shape


def add_bias(threads: int, x: Array, bias: Array, start: int = 0, end: int | None = None) -> Plan:
    if x.ndim == 0:
        raise wrong_shape("x", x.shape, "[rows, ...]")
    for name, value in (("start", start), ("end", end)):
        if value is not None and value < 0:
            raise InvalidArgument(f"{name} is {value}; expected 0 or more")
    width = math.prod(x.shape[1:])
    last = width if end is None else min(end, width)
    first, last = (start, last) if start < last else (0, 0)
    if bias.size < last:
        raise wrong_shape("bias", bias.shape, f"at least {last} values")
    return Plan([x.nbytes], 0, lambda context: [native.add_bias(context, x, bias, first, last)])
