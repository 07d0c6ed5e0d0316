"""Matrix products."""

from collections.abc import Callable

from ..._contract.operators import MatMul
from ..._contract.tensors import wrong_shape
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node


def _product(w: GraphBuilder, a: Operand, b: Operand) -> Operand:
    is_row, is_column = len(a.shape) == 1, len(b.shape) == 1
    y = w.emit(
        MatMul(),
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
    y = _product(w, a, w.transpose(b, (1, 0)) if node.get("transB") else b)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if alpha != 1:
        y = w.apply("mul", y, alpha)
    if c is None or beta == 0:
        return y
    return w.apply("add", y, c if beta == 1 else w.apply("mul", c, beta))


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "Gemm": _gemm,
    "MatMul": lambda w, node: _product(w, node[0], node[1]),
}
