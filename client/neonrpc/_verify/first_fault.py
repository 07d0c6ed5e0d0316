"""Finds the node at which a board first parts from onnxruntime.

The model is cut after some node, and all that crosses the cut is compared. An error must cross
every later cut to reach an output, so the first can be found by halving. Each part is compiled as
it is in the whole model, so a fault that needs two nodes to be fused still shows.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .._contract.errors import Error
from .._contract.tensors import DTYPES
from .._device import Device
from .._onnx.scope import label
from .decisions import Decisions, Doubt
from .expected import Expected
from .frames import Frame
from .onnx_graphs import needed_for, reads, widened
from .onnx_reference import Reference

# onnxruntime's gates may swallow a NaN, and the others make one by multiplying by zero.
_UNSURE_OF_NANS = ("Gelu", "GRU", "LSTM", "Resize", "Upsample")


class Fault(NamedTuple):
    node: str
    operator: str
    error: float


def run_cut(
    device: Device, reference: Reference, names: Collection[str], frames: Sequence[Frame]
) -> Iterator[Frame]:
    """The board's values of those tensors. The frames have the state too."""
    graph = reference.cut(names)
    with device.load(graph, name="neonrpc check") as part:
        for feeds in frames:
            yield part({name: widened(feeds[name]) for name in graph._part.inputs})


def first_fault(
    device: Device, reference: Reference, feeds: Frame, board: Frame, wrong: str
) -> Fault | None:
    """`wrong` goes wrong with `feeds`, which has the state too. `board` has the deciders."""
    reached = [node for node in reference.model.graph.node if max(node.output) in reference.data]
    nodes, decisions = needed_for([wrong], reached), Decisions(board, {})
    made = {name for node in nodes for name in node.output if name}
    expected = {
        name: decisions.expected.get(name) or Expected.of(runs)
        for name, runs in reference.run(reference.noisy(feeds), made, decisions)
        if isinstance(runs[0], np.ndarray)
        and runs[0].dtype in DTYPES
        and decisions.current <= Doubt.TIE
    }
    last_read = {name: index for index, node in enumerate(nodes) for name in reads(node)}
    last_read[wrong] = len(nodes)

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
        (got,) = run_cut(device, reference, makers, [feeds])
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
