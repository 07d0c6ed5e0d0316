"""Matrix products."""

from ..._contract.errors import InvalidArgument
from ..._contract.operators import MatMul
from ..node import Node
from ..values import Operand
from ..writer import Writer


def _matmul(w: Writer, node: Node) -> Operand:
    a, b = node.operands
    is_row, is_column = len(a.shape) == 1, len(b.shape) == 1
    y = w.emit(
        MatMul(),
        w.reshape(a, (1, *a.shape)) if is_row else a,
        w.reshape(b, (*b.shape, 1)) if is_column else b,
    )
    *batch, rows, columns = y.shape
    return w.reshape(y, [*batch, *[rows] * (not is_row), *[columns] * (not is_column)])


def _gemm(w: Writer, node: Node) -> Operand:
    a, b, c = node[0], node[1], node.optional(2)
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise InvalidArgument(f"its inputs have shapes {a.shape} and {b.shape}; expected matrices")
    a, b = (w.transpose(x, (1, 0)) if node.get(f"trans{n}") else x for n, x in (("A", a), ("B", b)))
    y, alpha, beta = w.emit(MatMul(), a, b), node.get("alpha", 1.0), node.get("beta", 1.0)
    if alpha != 1:
        y = w.apply("mul", y, alpha)
    if c is None or beta == 0:
        return y
    return w.apply("add", y, c if beta == 1 else w.apply("mul", c, beta))


RULES = {"Gemm": _gemm, "MatMul": _matmul}
