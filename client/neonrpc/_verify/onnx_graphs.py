"""Reads and rewrites a file's graph for the reference, with none of the importer's rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from onnx import TensorProto, helper, numpy_helper

from .._contract.tensors import FLOAT16, FLOAT32, Array
from .._onnx.file import subgraphs
from .._onnx.scope import label

_LENGTH_FROM_DATA = ("Compress", "NonMaxSuppression", "NonZero")


def reads(node: Any) -> Iterator[str]:
    """Its inputs, and what its branches or its body read from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [*(each.name for each in graph.output), *(n for e in graph.node for n in reads(e))]
        yield from (name for name in read if name not in own)


def needed_for(names: Collection[str], nodes: Sequence[Any]) -> list[Any]:
    needed, kept = set(names), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(reads(node))
            kept.append(node)
    return kept[::-1]


def sort_nodes(graph: Any) -> None:
    """onnxruntime's float16 converter, for one, leaves nodes after those that read them."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources = [{makers[name] for name in reads(node) if name in makers} for node in nodes]
    for inner in (each for node in nodes for each in subgraphs(node)):
        sort_nodes(inner)
    if any(max(own, default=-1) > index for index, own in enumerate(sources)):
        order = list(TopologicalSorter(dict(enumerate(sources))).static_order())
        del graph.node[:]
        graph.node.extend(nodes[index] for index in order)


def reached_by_data(graph: Any, fed: Collection[str]) -> set[str]:
    """The tensors, within bodies too, that depend on the values of the inputs."""
    data, bounded = set(fed), set[str]()

    def visit(nodes: Sequence[Any]) -> None:
        for node in nodes:
            sources = {*(node.input[:1] if node.op_type == "CastLike" else reads(node))}
            if sources.isdisjoint(bounded if node.op_type in ("Shape", "Size") else data):
                continue
            for inner in subgraphs(node):
                data.update(each.name for each in inner.input)
                visit(inner.node)
            data.update(filter(None, node.output))
            if node.op_type in _LENGTH_FROM_DATA or not sources.isdisjoint(bounded):
                bounded.update(filter(None, node.output))

    visit(graph.node)
    return data


def widened(x: Array) -> Array:
    return x.astype(FLOAT32) if x.dtype == FLOAT16 else x


def widen_halves(graph: Any) -> None:
    """A float16 file is computed in float32. A Cast to float16 stays, since it may round."""
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            array = widened(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for each in attributes:
        if each.name in ("dtype", "output_dtype") and each.i == TensorProto.FLOAT16:
            each.i = TensorProto.FLOAT
        if each.HasField("g"):
            widen_halves(each.g)
    for port in (*graph.input, *graph.output, *graph.value_info):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = TensorProto.FLOAT


def _replace(graph: Any, node: Any, others: Sequence[Any]) -> None:
    nodes = list(graph.node)
    place = nodes.index(node)
    nodes[place : place + 1] = others
    del graph.node[:]
    graph.node.extend(nodes)


def split_dynamic_products(graph: Any) -> None:
    """So that what they round has a name."""
    for node in [each for each in graph.node if each.op_type == "DynamicQuantizeMatMul"]:
        x, weight, weight_scale, *rest = node.input
        levels, scale, zero = made = [f"{node.output[0]}#{part}" for part in range(3)]
        inputs = [levels, weight, scale, weight_scale, zero, *rest]
        halves = (
            helper.make_node("DynamicQuantizeLinear", [x], made, label(node)),
            helper.make_node(
                "MatMulIntegerToFloat", inputs, node.output, label(node), domain=node.domain
            ),
        )
        _replace(graph, node, halves)


def take_branch(graph: Any, node: Any, condition: bool) -> Sequence[Any]:
    """Puts it in place of the If, and gives its weights."""
    side = "then_branch" if condition else "else_branch"
    branch = next(each.g for each in node.attribute if each.name == side)
    own = [*(t.name for t in branch.initializer), *(n for e in branch.node for n in e.output)]
    for each in branch.node:
        each.name = label(each)
    _rename(branch, {name: f"{name}#{max(node.output)}" for name in own if name})
    graph.initializer.extend(branch.initializer)
    links = zip(branch.output, node.output, strict=False)
    copies = [helper.make_node("Identity", [a.name], [b]) for a, b in links if b]
    _replace(graph, node, [*branch.node, *copies])
    return list(branch.initializer)


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    """Two branches may use one name for two tensors."""
    for each in (*graph.initializer, *graph.input, *graph.output):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names)
