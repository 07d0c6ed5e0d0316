"""Finds the node at which a board first parts from onnxruntime.

The model is cut after some node, and all that crosses the cut is compared. An error must cross
every later cut to reach an output, so the first can be found by halving. Each part is compiled as
it is in the whole model, so a fault that needs two nodes to be fused still shows.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._contract.errors import Error
from .._contract.tensors import Array
from .._device import Device
from .._layers.graph import Graph
from .._onnx.scope import label
from .expected import Expected
from .onnx_reference import Reference, needed_for
from .rounding import is_float

# onnxruntime's gates may swallow a NaN, and the others make one by multiplying by zero.
_UNSURE_OF_NANS = ("Gelu", "GRU", "LSTM", "Resize", "Upsample")


class Fault(NamedTuple):
    node: str
    operator: str
    error: float


def first_fault(
    device: Device, reference: Reference, feeds: Mapping[str, Array], wrong: str
) -> Fault | None:
    """`feeds` has the state too, and `wrong` is an output that goes wrong with them."""
    nodes = needed_for([wrong], _data_nodes(reference.model.graph, feeds))
    made = {name for node in nodes for name in node.output if name}
    tensors = reference.run(reference.noisy(feeds), made)
    expected = {name: Expected.of(runs) for name, runs in tensors if is_float(runs[0])}
    last_read = {name: index for index, node in enumerate(nodes) for name in node.input}
    last_read[wrong] = len(nodes)
    shapes = {name: array.shape for name, array in feeds.items()}

    @cache
    def fault_after(last: int) -> Fault | None:
        makers = {
            name: node
            for node in nodes[: last + 1]
            for name in node.output
            if last_read.get(name, -1) > last and name in expected
        }
        if not makers:
            return None
        graph = Graph.from_onnx(
            reference.model, shapes=shapes, constants=reference.constants, outputs=list(makers)
        )
        with device.load(graph, name="neonrpc check") as part:
            got = part({name: feeds[name] for name in graph._part.inputs})
        for name, node in makers.items():
            if (miss := expected[name].miss(got[name])).is_wrong:
                return Fault(label(node), node.op_type, miss.error)
        return None

    first = bisect_left(range(len(nodes)), True, key=lambda last: bool(fault_after(last)))
    fault = fault_after(first) if first < len(nodes) else None
    if fault and fault.error == np.inf and fault.operator in _UNSURE_OF_NANS:
        values = {**feeds, **{name: each.value for name, each in expected.items()}}
        if not all(np.isfinite(values.get(name, 0)).all() for name in nodes[first].input):
            raise Error(
                f"a NaN or an infinity reaches {fault.operator} {fault.node!r}, where onnxruntime "
                "is no guide; check with finite data"
            )
    return fault


def _data_nodes(graph: Any, feeds: Mapping[str, Array]) -> Sequence[Any]:
    """Those that the inputs' values reach, in order."""
    data, nodes = set(feeds), []
    for node in graph.node:
        reads = node.input[:1] if node.op_type == "CastLike" else node.input
        if node.op_type not in ("Shape", "Size") and data.intersection(reads):
            data.update(filter(None, node.output))
            nodes.append(node)
    return nodes
