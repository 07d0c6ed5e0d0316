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
import onnx
import onnx.inliner

from .._contract.tensors import FLOAT32, Array
from .._device import Device
from .._layers.graph import Graph
from .._onnx.file import subgraphs
from .._onnx.scope import label
from .onnx_reference import BOUND, Reference, error_of, largest


class Fault(NamedTuple):
    node: str
    operator: str
    error: float


def first_fault(
    device: Device,
    whole: Any,
    feeds: Mapping[str, Array],
    constants: Mapping[str, Array],
    wrong: str,
) -> Fault | None:
    """`feeds` has the state too, and `wrong` is an output that goes wrong with them."""
    given = {**feeds, **constants}
    model = _flattened(whole, given)
    nodes = _data_nodes(model.graph, feeds, wrong)
    made = [name for node in nodes for name in node.output if name]
    expected = Reference(model, made)(given) if made else {}
    last_read = {name: index for index, node in enumerate(nodes) for name in node.input}
    last_read[wrong] = len(nodes)

    @cache
    def fault_after(last: int) -> Fault | None:
        makers = {
            name: node
            for node in nodes[: last + 1]
            for name in node.output
            if last_read.get(name, -1) > last and _is_comparable(expected.get(name))
        }
        if not makers:
            return None
        shapes = {name: array.shape for name, array in feeds.items()}
        graph = Graph.from_onnx(model, shapes=shapes, constants=constants, outputs=list(makers))
        with device.load(graph, name="neonrpc check") as part:
            got = part({name: feeds[name] for name in graph._part.inputs})
        errors = {n: error_of(got[n], expected[n], largest([expected[n]])) for n in makers}
        name = next((name for name in makers if errors[name] > BOUND), None)
        return Fault(label(makers[name]), makers[name].op_type, errors[name]) if name else None

    first = bisect_left(range(len(nodes)), True, key=lambda last: bool(fault_after(last)))
    return fault_after(first) if first < len(nodes) else None


def _is_comparable(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == FLOAT32 and value.size > 0


def _data_nodes(graph: Any, feeds: Mapping[str, Array], output: str) -> Sequence[Any]:
    """Those between the inputs' values and that output, in order."""
    data, nodes = set(feeds), []
    for node in graph.node:
        reads = node.input[:1] if node.op_type == "CastLike" else node.input
        if node.op_type not in ("Shape", "Size") and data.intersection(reads):
            data.update(filter(None, node.output))
            nodes.append(node)
    needed, kept = {output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


def _flattened(whole: Any, given: Mapping[str, Array]) -> Any:
    """With each function written out, and each If replaced by the branch that it takes."""
    model = onnx.inliner.inline_local_functions(whole)
    graph, rounds = model.graph, 0
    stored = [tensor for tensor in graph.initializer if tensor.name not in given]
    del graph.initializer[:], graph.value_info[:]
    graph.initializer.extend(stored)
    model.ir_version = max(model.ir_version, 4)  # before it, every weight had to be an input
    while conditions := [node.input[0] for node in graph.node if node.op_type == "If"]:
        taken, nodes, rounds = Reference(model, conditions)(given), [], rounds + 1
        for index, node in enumerate(graph.node):
            if node.op_type != "If":
                nodes.append(node)
                continue
            side = "then_branch" if taken[node.input[0]].item() else "else_branch"
            branch = next(each.g for each in node.attribute if each.name == side)
            own = [
                *(t.name for t in branch.initializer),
                *(n for e in branch.node for n in e.output),
            ]
            for each in branch.node:
                each.name = label(each)
            _rename(branch, {name: f"{name}#{rounds}.{index}" for name in own if name})
            graph.initializer.extend(branch.initializer)
            links = zip(branch.output, node.output, strict=False)
            nodes += branch.node
            nodes += [onnx.helper.make_node("Identity", [a.name], [b]) for a, b in links if b]
        del graph.node[:]
        graph.node.extend(nodes)
    return model


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    """Two branches may use one name for two tensors."""
    for each in (*graph.initializer, *graph.output):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names)
