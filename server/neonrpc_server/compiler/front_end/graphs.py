"""A whole model as it travels, with its shapes fixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neonrpc._contract import graph as wire
from neonrpc._contract import operators
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.tensors import FLOAT32, INT32, Shape, wrong_shape

from ..graph import ABSENT, Builder, Graph, Node, Value, needed_for, substituted
from ..operators import Cast, Cell, Conv, Formula, Product, Reshape, Take
from ..passes import AT_LOAD, run_passes
from .builder import FrontEnd
from .layers import Flow, Layer, StateType
from .recurrent import cell_weights
from .resize import add_resample

_KEPT_NAME = 200  # characters of a node's, for messages and profiles
_VIEWS = (Reshape, operators.Transpose, operators.Slice)


def _add_node(
    builder: FrontEnd, rule: operators.Operator, inputs: Sequence[Value]
) -> Sequence[Value]:
    match rule:
        case operators.Apply():
            rule.check()
            return builder.add_all(Formula.named(rule.function), *inputs)
        case operators.Activation():
            return builder.add_all(Formula((None, rule)), *inputs)
        case operators.Concat() | operators.Transpose() | operators.Slice() | operators.Expand():
            return builder.add_all(rule, *inputs)
        case operators.Pool() | operators.Reduce() | operators.Softmax():
            return builder.add_all(rule, *inputs)
    shapes = rule.shapes([value.shape for value in inputs])
    match rule:
        case operators.Reshape():
            return [builder.reshape(inputs[0], shapes[0])]
        case operators.Convolve():
            return builder.add_all(Conv(rule), *[*inputs, ABSENT, ABSENT, ABSENT][:5])
        case operators.MatMul():
            return builder.add_all(Product(), *inputs, ABSENT, ABSENT)
        case operators.Resample():
            return [add_resample(builder, inputs[0], rule)]
        case operators.Gather():
            indices, extent = builder.tensor(rule.indices), inputs[0].shape[rule.axis]
            if (
                rule.indices.size
                and indices.range
                and not 0 <= indices.range[0] <= indices.range[1] < extent
            ):
                raise InvalidArgument(f"its indices are out of range for an axis of {extent}")
            return builder.add_all(Take(rule.axis), inputs[0], indices)
        case operators.Recur():
            h, c, peepholes = [*inputs[5:], ABSENT, ABSENT][:3]
            weights = cell_weights(builder, rule.kind, inputs[1:5], peepholes)
            lengths = builder.tensor(np.array(rule.lengths, INT32)) if rule.lengths else ABSENT
            return builder.add_all(
                Cell(replace(rule, lengths=())), inputs[0], *weights, lengths, h, c
            )


def read_graph(builder: FrontEnd, description: wire.Graph) -> Graph:
    description.check_ports()
    inputs = [Value(type_) for type_ in description.fed_types()]
    values = [*inputs, *map(builder.tensor, description.constants)]
    layer, first = builder.origin, len(builder.nodes)
    for index, node in enumerate(description.nodes):
        name, weights = node.name[:_KEPT_NAME] or str(index), node.weights[:_KEPT_NAME]
        builder.origin = layer._replace(node=name, weights=weights)
        try:
            values += _add_node(builder, node.operator, wire.pick(values, node.inputs))
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(f"node {name!r}: {error}") from None
    description.check_results([value.shape for value in values])
    results = [each.value for each in description.outputs] + [
        each.next for each in description.states
    ]
    nodes, builder.nodes[first:] = builder.nodes[first:], []
    return Graph(inputs, nodes, wire.pick(values, results), len(description.states))


class GraphLayer(Layer):
    name = "graph"

    def __init__(self, builder: FrontEnd, description: wire.Graph) -> None:
        graph = run_passes(AT_LOAD, read_graph(builder, description), builder.target)
        self.inputs = description.inputs
        self._states = [
            StateType(state.name, state.shape, builder.tensor(state.initial))
            for state in description.states
        ]
        builder.nodes += [node for node in graph.nodes if node.outputs[0].is_constant]
        self.graph = graph.with_nodes(needed_for(graph.outputs, _run_or_viewed(graph.nodes)))
        made = {value for node in self.graph.nodes for value in node.outputs}
        read = [value for node in self.graph.nodes for value in node.inputs if value.is_constant]
        read += [*graph.outputs, *(state.initial for state in self._states)]
        self.constants = [v for v in dict.fromkeys(read) if v.is_constant and v not in made]

    def states(self, batch: Shape) -> list[StateType]:
        return self._states

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        given, flow.more_inputs, graph = [x, *flow.more_inputs], (), self.graph
        if len(given) != len(self.inputs):
            raise InvalidArgument(
                f"the graph takes {len(self.inputs)} inputs, and was given {len(given)}"
            )
        fed = {}
        for value, port, own in zip(given, self.inputs, graph.inputs, strict=False):
            if value.shape != port.shape:
                raise wrong_shape(f"input {port.name!r}", value.shape, port.shape)
            fed[own] = value if value.dtype == FLOAT32 else builder.add(Cast(), value)
        builder.nodes += [substituted(node, fed) for node in graph.nodes]
        results = [fed.get(value, value) for value in graph.outputs]
        count = len(results) - graph.states
        flow.more_outputs = results[1:count]
        flow.states += zip(self._states, graph.inputs[len(given) :], results[count:], strict=True)
        return results[0]


def _run_or_viewed(nodes: Sequence[Node]) -> list[Node]:
    """Leaves out those that make constants, but for a constant that repeats: it stays a view."""
    kept, repeating = [], set()
    for node in nodes:
        kind, result = type(node.operator), node.outputs[0]
        if kind is operators.Expand or (kind in _VIEWS and node.inputs[0] in repeating):
            repeating.add(result)
        if result in repeating or not result.is_constant:
            kept.append(node)
    return kept
