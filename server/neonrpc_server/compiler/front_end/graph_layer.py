"""A graph as a layer of a chain."""

from dataclasses import replace

import numpy as np

from neonrpc._contract import graph as wire
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.tensors import DTYPES, FLOAT16, FLOAT32, Shape, wrong_shape

from ..graph import Builder, Value, needed_for, substituted
from ..passes import AT_LOAD, run_passes
from .builder import FrontEnd
from .graphs import read_graph, run_nodes
from .layers import Cut, Flow, Layer, StateType, widened


class GraphLayer(Layer):
    name, dtypes = "graph", DTYPES

    def __init__(self, builder: FrontEnd, description: wire.Graph) -> None:
        outputs = description.outputs
        lengths = [wire.Output(y.name, y.length) for y in outputs if y.length is not None]
        graph = read_graph(builder, replace(description, outputs=(*outputs, *lengths)))
        graph = run_passes(AT_LOAD, graph, builder.target)
        self.cuts = [
            Cut(y.name, index, y.axis if y.axis < 0 else y.axis - len(graph.outputs[index].shape))
            for index, y in enumerate(outputs)
            if y.length is not None
        ]
        self.inputs = description.inputs
        self._states = [
            StateType(state.name, state.shape, builder.tensor(state.initial), np.dtype(state.dtype))
            for state in description.states
        ]
        builder.nodes += [node for node in graph.nodes if node.outputs[0].is_constant]
        self.graph = graph.with_nodes(needed_for(graph.outputs, run_nodes(graph.nodes)))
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
            if flow.is_computed and (value.dtype, own.dtype) == (FLOAT32, FLOAT16):
                fed[own] = builder.cast(value, FLOAT16)
            else:
                fed[own] = widened(builder, f"input {port.name!r}", value, own.dtype)
        builder.nodes += [substituted(node, fed) for node in graph.nodes]
        results = [fed.get(value, value) for value in graph.outputs]
        count = len(results) - graph.states
        flow.more_outputs = results[1:count]
        flow.states += zip(self._states, graph.inputs[len(given) :], results[count:], strict=True)
        return results[0]
