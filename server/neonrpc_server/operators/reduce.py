"""Sums, means and extremes."""

import math
from functools import partial

from neonrpc._contract.operators import Reduce

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor


def emit_reduce(builder: Builder, x: Tensor, rule: Reduce) -> Tensor:
    """Takes one pass for each run of the axes that are neighbours in memory."""
    left = {axis % len(x.shape) for axis in rule.axes}
    while left := {axis for axis in left if x.shape[axis] != 1}:
        order = x.order()
        moving = [axis for axis in order if x.shape[axis] != 1]
        last = first = max(place for place, axis in enumerate(moving) if axis in left)
        while first > 0 and moving[first - 1] in left:
            first -= 1
        run = moving[first : last + 1]
        sizes = [
            math.prod(x.shape[i] for i in axes)
            for axes in (moving[:first], run, moving[last + 1 :])
        ]
        shape = tuple(1 if axis in run else extent for axis, extent in enumerate(x.shape))
        x = builder.compute(
            shape,
            partial(native.reduce_step, rule.kind, *sizes),
            builder.dense(x, order),
            order=order,
        )
    return x
