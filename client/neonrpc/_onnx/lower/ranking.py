"""Operators that find places along an axis, or mark them."""

import math
from collections.abc import Callable

import numpy as np

from ..._contract.operators import TopK
from ..._contract.tensors import INT64, resolve_axis, with_extent
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand
from ..node import Node
from .movement import flipped


def _top(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    axis, (k,) = resolve_axis("axis", node.get("axis", -1), node[0].shape), node.numbers(1, "k")
    return tuple(w.emit_all(TopK(axis, k, not node.get("largest", 1)), node[0]))


def _arg_extreme(w: GraphBuilder, node: Node) -> Operand:
    x, axis = node[0], resolve_axis("axis", node.get("axis", 0), node[0].shape)
    rule = TopK(axis, 1, node.operator == "ArgMin")
    if node.get("select_last_index"):
        last = np.array(x.shape[axis] - 1, INT64)
        found = w.exact("sub", last, w.emit_all(rule, flipped(w, x, axis))[1])
    else:
        found = w.emit_all(rule, x)[1]
    if node.get("keepdims", 1):
        return found
    return w.reshape(found, (*x.shape[:axis], *x.shape[axis + 1 :]))


def _marked(w: GraphBuilder, places: Operand, axis: int, depth: int) -> Operand:
    every = positions(depth).astype(INT64).reshape(with_extent((1,) * len(places.shape), axis, -1))
    return w.exact("equal", places, every)


def _hardmax(w: GraphBuilder, node: Node) -> Operand:
    x, flattens = node[0], node.opset < 13
    axis = resolve_axis("axis", node.get("axis", 1 if flattens else -1), x.shape)
    if 0 in x.shape:
        return x
    if flattens:
        x = w.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    mask = _marked(w, w.emit_all(TopK(axis, 1), x)[1], axis, x.shape[axis])
    return w.reshape(w.cast(mask, x.dtype), node[0].shape)


def _one_hot(w: GraphBuilder, node: Node) -> Operand:
    places, (depth,) = w.cast(node[0], INT64), map(int, node.numbers(1, "depth"))
    axis = resolve_axis("axis", node.get("axis", -1), (*places.shape, 1))
    if node.opset >= 11:
        places = w.where(w.exact("less", places, 0), w.exact("add", places, depth), places)
    places = w.reshape(places, (*places.shape[:axis], 1, *places.shape[axis:]))
    off, on = (w.slice(w.reshape(node[2], (2,)), 0, range(i, i + 1)) for i in (0, 1))
    return w.where(_marked(w, places, axis, depth), on, off)


RULES: dict[str, Callable[[GraphBuilder, Node], Operand | tuple[Operand, ...]]] = {
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "Hardmax": _hardmax,
    "OneHot": _one_hot,
    "TopK": _top,
}
