"""Layer normalisation and attention."""

import math
from typing import Any

from neonrpc._contract.tensors import Shape

from ....backend import native
from ...graph import Node, Value
from ...operators import Attention, Normalise
from .builder import Layouts, kernel
from .views import View


def _normalise(layouts: Layouts, operator: Normalise, node: Node) -> View:
    (x, *rest), shape = node.inputs, node.outputs[0].shape
    last = len(shape) - 1
    order = (*(axis for axis in layouts[x].order() if axis != last), last)
    step = kernel(native.normalise_step, (math.prod(shape[:-1]), shape[-1], operator.centres))
    operands = layouts.optional(x, order), *map(layouts.optional, rest)
    return layouts.compute(shape, step, *operands, order=order)


def _strides(x: View) -> Shape:
    return (*x.strides[:-1], 1) if x.runs_along(-1) else x.strides


def _attention(layouts: Layouts, operator: Attention, node: Node) -> View:
    (queries, keys, values, scale, mask), shape = node.inputs, node.outputs[0].shape
    (*heads, count, width), (depth, length), rank = shape, keys.shape[-2:], len(shape)

    def matrices(value: Value, rows: int, columns: int, may_be_turned: bool = False) -> View:
        x = layouts[value].expanded((*value.shape[:-1], columns))
        if not (x.runs_along(-1) or (may_be_turned and x.strides[-2] == 1)):
            x = layouts.dense(x)
        return x.expanded((*heads, rows, columns))

    q, k, v = (
        matrices(queries, count, depth),
        matrices(keys, depth, length, True),
        matrices(values, length, width, True),
    )
    added = matrices(mask, count, length) if mask else None
    # A query's heads lie side by side, which is how the next product wants them.
    order = (*range(rank - 3), rank - 2, rank - 3, rank - 1) if heads else None
    out = layouts.new(shape, [q, k], order)
    sizes = tuple(heads), count, length, depth, width
    strides = (
        _strides(q),
        _strides(k),
        _strides(v),
        _strides(added) if added else (*[0] * (rank - 1), 1),
    )
    layouts.add(
        kernel(native.attention_step, (*sizes, *strides, _strides(out))),
        [q, k, v, layouts.optional(scale), added],
        [out],
        2 * math.prod(shape[:-1]) * length * (depth + width),
    )
    return out


RULES: dict[type, Any] = {Attention: _attention, Normalise: _normalise}
