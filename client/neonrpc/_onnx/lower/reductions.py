"""Reductions, and running ones."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..._contract.operators import CumSum
from ..._contract.tensors import BOOL, INT64, UINT8, resolve_axis, with_extent
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node
from .elementwise import magnitude
from .movement import flipped

_Formula: TypeAlias = Callable[[GraphBuilder, Operand, Sequence[int]], Operand]  # it keeps the axes


def _extreme(kind: str) -> _Formula:
    def formula(w: GraphBuilder, x: Operand, axes: Sequence[int]) -> Operand:
        if x.dtype == BOOL:
            return w.cast(w.reduce(kind, w.cast(x, UINT8), axes), BOOL)
        return w.reduce(kind, x, axes)

    return formula


def _mean(w: GraphBuilder, x: Operand, axes: Sequence[int]) -> Operand:
    if x.dtype.kind not in "iu":
        return w.reduce("mean", x, axes)
    total = w.reduce("sum", x if x.dtype.itemsize == 8 else w.cast(x, INT64), axes)
    return w.cast(w.exact("div", total, math.prod(x.shape[axis] for axis in axes)), x.dtype)


def _sum_of_squares(w: GraphBuilder, x: Operand, axes: Sequence[int]) -> Operand:
    return w.reduce("sum", w.apply("mul", x, x), axes)


def norm(w: GraphBuilder, x: Operand, axes: Sequence[int], p: int) -> Operand:
    if p == 1:
        return w.reduce("sum", magnitude(w, x), axes)
    if p == 2:
        return w.apply("sqrt", _sum_of_squares(w, x, axes))
    return w.apply("pow", w.reduce("sum", w.apply("pow", w.apply("abs", x), p), axes), 1 / p)


def _log_sum_exp(w: GraphBuilder, x: Operand, axes: Sequence[int]) -> Operand:
    largest = w.reduce("maximum", x, axes)
    shift = w.where(w.exact("less", w.apply("abs", largest), math.inf), largest, 0)
    total = w.reduce("sum", w.apply("exp", w.apply("sub", x, shift)), axes)
    return w.apply("add", w.apply("log", total), shift)


_FORMULAS: dict[str, _Formula] = {
    "ReduceL1": lambda w, x, axes: norm(w, x, axes, 1),
    "ReduceL2": lambda w, x, axes: norm(w, x, axes, 2),
    "ReduceLogSum": lambda w, x, axes: w.apply("log", w.reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _extreme("maximum"),
    "ReduceMean": _mean,
    "ReduceMin": _extreme("minimum"),
    "ReduceProd": lambda w, x, axes: w.reduce("product", x, axes),
    "ReduceSum": lambda w, x, axes: w.reduce("sum", x, axes),
    "ReduceSumSquare": _sum_of_squares,
}


def _reduce(w: GraphBuilder, node: Node) -> Operand:
    x = node[0]
    axes = sorted({resolve_axis("one of the axes", a, x.shape) for a in node.numbers(1, "axes")})
    if not axes and not node.get("noop_with_empty_axes"):
        axes = list(range(len(x.shape)))
    y = _FORMULAS[node.operator](w, x, axes)
    if node.get("keepdims", 1):
        return y
    return w.reshape(y, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


def _delayed(w: GraphBuilder, x: Operand, axis: int, steps: int, fill: int) -> Operand:
    start = w.expand(np.array(fill, x.dtype), with_extent(x.shape, axis, steps))
    return w.concat([start, w.slice(x, axis, range(x.shape[axis] - steps))], axis)


def _accumulate(w: GraphBuilder, node: Node) -> Operand:
    x, (axis,), is_sum = node[0], node.numbers(1, "axis"), node.operator == "CumSum"
    axis = resolve_axis("axis", axis, x.shape)
    if 0 in x.shape:
        return x
    if node.get("reverse"):
        x = flipped(w, x, axis)
    if node.get("exclusive"):
        x = _delayed(w, x, axis, 1, 0 if is_sum else 1)
    if is_sum:
        x = w.emit(CumSum(axis), x)
    else:
        for doubling in range((x.shape[axis] - 1).bit_length()):
            x = w.apply("mul", x, _delayed(w, x, axis, 1 << doubling, 1))
    return flipped(w, x, axis) if node.get("reverse") else x


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    **dict.fromkeys(_FORMULAS, _reduce),
    "CumProd": _accumulate,
    "CumSum": _accumulate,
    "GlobalAveragePool": lambda w, node: w.reduce("mean", node[0], range(2, len(node[0].shape))),
    "GlobalLpPool": lambda w, n: norm(w, n[0], range(2, len(n[0].shape)), n.get("p", 2)),
    "GlobalMaxPool": lambda w, node: w.reduce("maximum", node[0], range(2, len(node[0].shape))),
}
