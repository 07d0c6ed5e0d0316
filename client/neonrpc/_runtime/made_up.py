"""Inputs that a graph accepts, for an owner who gave none."""

import numpy as np

from .._contract.graph import Graph
from .._contract.operators import Cast, Lookup, Movement, Scatter
from .._contract.tensors import BOOL, Array


def made_up_inputs(graph: Graph, random: np.random.Generator, low: float = -1) -> dict[str, Array]:
    """Floats are from `low` to 1, and indices are within their tables.

    Bytes are taken for pixels. Other integers are 1, which suits a mask, a length and a divisor.
    """
    rows, inputs = _table_rows(graph), {}
    for index, port in enumerate(graph.inputs):
        dtype, shape = np.dtype(port.dtype), port.shape
        if dtype.kind == "f":
            array = np.asarray(random.uniform(low, 1, shape), dtype)
        elif dtype == BOOL:
            array = np.asarray(random.random(shape) < 0.75)
        elif index in rows:
            array = random.integers(0, min(max(rows[index], 1), np.iinfo(dtype).max), shape, dtype)
        elif dtype.itemsize == 1:
            array = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
        else:
            array = np.ones(shape, dtype)
        inputs[port.name] = np.asarray(array)
    return inputs


def _table_rows(graph: Graph) -> dict[int, int]:
    """For each value that is used as it is for indices, the shortest axis that they index."""
    types, results = graph.infer()
    rows: dict[int, int] = {}
    for node, made in zip(reversed(graph.nodes), reversed(results), strict=True):
        if isinstance(node.operator, Lookup | Scatter):
            sources, count = node.inputs[1:2], min(types[node.inputs[0]].shape[1:-1])
        elif isinstance(node.operator, Movement | Cast) and made[0] in rows:
            sources, count = node.inputs, rows[made[0]]
        else:
            continue
        for source in sources:
            rows[source] = min(count, rows.get(source, count))
    return rows
