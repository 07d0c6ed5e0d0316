"""Matrix products."""

import math
from collections.abc import Callable
from functools import partial, reduce

from ..._contract.errors import InvalidArgument
from ..._contract.operators import MatMul
from ..._contract.tensors import wrong_shape
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand, Value
from ..node import Node

_MOST_TERMS = 1 << 20  # of a product of integers, that are held at once


def _of_matrices(w: GraphBuilder, a: Operand, b: Operand) -> Operand:
    if a.dtype.kind not in "iu" or Value not in (type(a), type(b)):
        return w.emit(MatMul(), a, b)
    (shape,), depth = MatMul().shapes([a.shape, b.shape]), a.shape[-1]
    a, b = w.reshape(a, (*a.shape, 1)), w.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))

    def part(places: range) -> Operand:
        terms = w.apply("mul", *(w.slice(x, len(x.shape) - 2, places) for x in (a, b)))
        return w.reshape(w.reduce("sum", terms, [len(terms.shape) - 2]), shape)

    step = max(_MOST_TERMS // max(math.prod(shape), 1), 1)
    parts = (part(range(depth)[start : start + step]) for start in range(0, depth, step))
    return reduce(partial(w.apply, "add"), parts)


def product(w: GraphBuilder, a: Operand, b: Operand) -> Operand:
    is_row, is_column = len(a.shape) == 1, len(b.shape) == 1
    y = _of_matrices(
        w,
        w.reshape(a, (1, *a.shape)) if is_row else a,
        w.reshape(b, (*b.shape, 1)) if is_column else b,
    )
    *batch, rows, columns = y.shape
    return w.reshape(y, [*batch, *([] if is_row else [rows]), *([] if is_column else [columns])])


def _gemm(w: GraphBuilder, node: Node) -> Operand:
    a, b, c = node[0], node[1], node.optional(2)
    if len(b.shape) != 2:
        raise wrong_shape("its B", b.shape, "a matrix")
    if node.get("transA") and (rank := len(a.shape)) > 1:
        a = w.transpose(a, (*range(rank - 2), rank - 1, rank - 2))
    y = product(w, a, w.transpose(b, (1, 0)) if node.get("transB") else b)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if y.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        raise InvalidArgument(f"its alpha and beta must be whole numbers for {y.dtype}")
    if alpha != 1:
        y = w.apply("mul", y, alpha)
    if c is None or beta == 0:
        return y
    return w.apply("add", y, c if beta == 1 else w.apply("mul", c, beta))


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "Gemm": _gemm,
    "MatMul": lambda w, node: product(w, node[0], node[1]),
}
