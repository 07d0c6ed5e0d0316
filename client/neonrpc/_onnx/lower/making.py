"""Operators that make a tensor from a few constants, or from a shape."""

import math
from collections.abc import Callable

import numpy as np

from ..._contract.tensors import FLOAT32
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand, check_constant
from ..file import computed_as, dtype_of
from ..node import Node


def _filled(w: GraphBuilder, node: Node) -> Operand:
    return w.expand(node.get("value", np.zeros(1, FLOAT32)).reshape(()), node.numbers(0, "shape"))


def _range(w: GraphBuilder, node: Node) -> Operand:
    (start,), (limit,), (delta,) = map(node.numbers, range(3), ("start", "limit", "delta"))
    dtype = node[0].dtype
    if dtype.kind in "iu":
        count, wide = -((start - limit) // delta), np.dtype(int)
    else:
        count, wide = math.ceil((limit - start) / delta), np.promote_types(dtype, FLOAT32)
    check_constant(dtype.itemsize * count)
    return np.asarray(start + np.arange(max(count, 0), dtype=wide) * delta).astype(dtype)


def _eye(w: GraphBuilder, node: Node) -> Operand:
    (rows, columns), kind = node[0].shape, node.get("dtype")
    dtype = computed_as(dtype_of(kind)) if kind else node[0].dtype
    check_constant(rows * columns * dtype.itemsize)
    return np.eye(rows, columns, node.get("k", 0), dtype)


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "ConstantOfShape": _filled,
    "EyeLike": _eye,
    "Range": _range,
}
