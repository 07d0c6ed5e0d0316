"""Operators that take indices from data, or give them."""

import math
from typing import TYPE_CHECKING, Any

from neonrpc._contract.operators import Lookup, NonZero, Scatter, Suppress, TopK
from neonrpc._contract.tensors import INT64

from ....backend import native
from ...graph import Node
from ...operators import SuppressWithinClasses
from .builder import Layouts, kernel
from .views import View

if TYPE_CHECKING:
    from ...._native import _Indexing


def _dense(layouts: Layouts, node: Node) -> list[View]:
    return [layouts.dense(layouts[value]) for value in node.inputs]


def _indexing(x: View, indices: View, batch: int) -> "_Indexing":
    (own, *extents, inner), (lists, count, _) = x.shape, indices.shape
    return batch, own < batch, lists < batch, tuple(extents), inner, count, x.dtype, indices.dtype


def _lookup(layouts: Layouts, operator: Lookup, node: Node) -> View:
    (x, indices), shape = _dense(layouts, node), node.outputs[0].shape
    step = kernel(native.lookup_step, _indexing(x, indices, shape[0]))
    return layouts.compute(shape, step, x, indices, dtype=x.dtype)


def _scatter(layouts: Layouts, operator: Scatter, node: Node) -> View:
    x, indices, updates = _dense(layouts, node)
    if not updates.size:
        return x
    step = kernel(native.scatter_step, operator.reduction, _indexing(x, indices, x.shape[0]))
    return layouts.compute(x.shape, step, x, indices, updates, dtype=x.dtype)


def _top_k(layouts: Layouts, operator: TopK, node: Node) -> list[View]:
    axis = operator.axis % len(node.inputs[0].shape)
    x, order, outer, inner = layouts.around(layouts[node.inputs[0]], axis)
    made = [layouts.new(y.shape, [x], order, y.dtype) for y in node.outputs]
    if made[0].size:
        top = (outer, x.shape[axis], inner), operator.count, operator.smallest, x.dtype
        layouts.add(kernel(native.top_k_step, top), [x], made)
    return made


def _non_zero(layouts: Layouts, operator: NonZero, node: Node) -> list[View]:
    (mask,) = _dense(layouts, node)
    made = [layouts.new(y.shape, [mask], dtype=INT64) for y in node.outputs]
    if rows := math.prod(mask.shape[:-1]):
        layouts.add(kernel(native.non_zero_step, rows, mask.shape[-1]), [mask], made)
    return made


def _suppress(layouts: Layouts, operator: Suppress | SuppressWithinClasses, node: Node) -> View:
    batch, classes, boxes = node.inputs[1].shape
    step = kernel(native.suppress_step, (batch, classes, boxes, node.outputs[0].shape[2]))
    inputs = [*_dense(layouts, node), None, None][:5]
    return layouts.compute(node.outputs[0].shape, step, *inputs, dtype=INT64)


RULES: dict[type, Any] = {
    Lookup: _lookup,
    Scatter: _scatter,
    TopK: _top_k,
    NonZero: _non_zero,
    Suppress: _suppress,
    SuppressWithinClasses: _suppress,
}
