"""Comparisons, logic and bits."""

import math
from collections.abc import Callable

import numpy as np

from ..._contract.tensors import BOOL, INT64, broadcast
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, check_constant
from ..node import Node

_FUNCTIONS = {
    **{prefix + name: name.lower() for prefix in ("", "Bitwise") for name in ("And", "Or", "Xor")},
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
}
_MIRRORED = {"Greater": "less", "GreaterOrEqual": "less_equal"}


def _inverted(w: GraphBuilder, x: Operand) -> Operand:
    return w.exact("xor", x, np.asarray(~np.zeros((), x.dtype)))


def _shift(w: GraphBuilder, node: Node) -> Operand:
    return w.exact(f"shift_{node.choice('direction', 'LEFT', 'RIGHT').lower()}", node[0], node[1])


def _is_infinite(w: GraphBuilder, node: Node) -> Operand:
    x = node[0]
    negative, positive = (node.get(f"detect_{sign}", 1) for sign in ("negative", "positive"))
    if negative and positive:
        return w.exact("equal", w.apply("abs", x), math.inf)
    if negative or positive:
        return w.exact("equal", x, math.inf if positive else -math.inf)
    return w.zeros(x.shape, BOOL)


def _where(w: GraphBuilder, node: Node) -> Operand:
    mask, a, b = node.operands
    if a.dtype == b.dtype and ((is_all := w.holds(np.all, mask)) or w.holds(np.logical_not, mask)):
        return w.expand(a if is_all else b, broadcast([mask.shape, a.shape, b.shape]))
    return w.where(mask, a, b)


def _triangle(w: GraphBuilder, node: Node) -> Operand:
    x, k = node[0], node.optional(1)
    rows, columns = x.shape[-2:]
    check_constant(rows * columns)
    k = w.zeros((), INT64) if k is None else w.reshape(k, ())
    k = w.exact("minimum", w.exact("maximum", k, -rows), columns)
    diagonal = w.exact("add", positions(rows).astype(INT64)[:, None], k)
    across = positions(columns).astype(INT64)
    pair = (diagonal, across) if node.get("upper", 1) else (across, diagonal)
    return w.where(w.exact("less_equal", *pair), x, 0)


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    **dict.fromkeys(_FUNCTIONS, lambda w, n: w.exact(_FUNCTIONS[n.operator], n[0], n[1])),
    **dict.fromkeys(_MIRRORED, lambda w, n: w.exact(_MIRRORED[n.operator], n[1], n[0])),
    **dict.fromkeys(("Not", "BitwiseNot"), lambda w, node: _inverted(w, node[0])),
    "BitShift": _shift,
    "IsInf": _is_infinite,
    "IsNaN": lambda w, node: _inverted(w, w.exact("equal", node[0], node[0])),
    "Trilu": _triangle,
    "Where": _where,
}
