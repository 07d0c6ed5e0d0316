"""A whole model as it travels, with its shapes fixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neonrpc._contract import graph as wire
from neonrpc._contract import operators
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.tensors import INT32

from ..graph import ABSENT, KEPT_NAME, Graph, Node, Value
from ..operators import Cell, Conv, Formula, Pooling, Product, Reshape, Take
from . import quantised
from .builder import FrontEnd
from .recurrent import cell_weights
from .resize import add_resample

_VIEWS = (Reshape, operators.Transpose, operators.Slice)
_AS_THEY_ARE = (
    operators.Concat,
    operators.Transpose,
    operators.Slice,
    operators.Expand,
    operators.Quantize,
    operators.Dequantize,
    operators.Reduce,
    operators.Softmax,
    operators.Exact,
    operators.Where,
    operators.CumSum,
    operators.Require,
    operators.Lookup,
    operators.Scatter,
    operators.TopK,
    operators.NonZero,
    operators.Suppress,
    operators.Fourier,
)


def _add_node(
    builder: FrontEnd, rule: operators.Operator, inputs: Sequence[Value]
) -> Sequence[Value]:
    match rule:
        case operators.Apply():
            rule.check()
            return builder.add_all(Formula.named(rule.function), *inputs)
        case operators.Activation():
            return builder.add_all(Formula((None, rule)), *inputs)
        case operators.Cast():
            rule.types([value.type for value in inputs])
            return [builder.cast(inputs[0], np.dtype(rule.dtype))]
    if isinstance(rule, _AS_THEY_ARE):
        return builder.add_all(rule, *inputs)
    types = rule.types([value.type for value in inputs])
    match rule:
        case operators.Pool():
            return builder.add_all(Pooling(rule), *inputs)
        case operators.IntegerMatMul():
            return [quantised.integer_product(builder, *inputs)]
        case operators.IntegerConvolve():
            return [quantised.integer_convolution(builder, rule.rule, *inputs)]
        case operators.Reshape():
            return [builder.reshape(inputs[0], types[0].shape)]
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
        name, weights = node.name[:KEPT_NAME] or str(index), node.weights[:KEPT_NAME]
        builder.origin = layer._replace(node=name, weights=weights)
        try:
            values += _add_node(builder, node.operator, wire.pick(values, node.inputs))
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(f"node {name!r}: {error}") from None
    description.check_results([value.type for value in values])
    results = [each.value for each in description.outputs] + [
        each.next for each in description.states
    ]
    nodes, builder.nodes[first:] = builder.nodes[first:], []
    return Graph(inputs, nodes, wire.pick(values, results), len(description.states))


def run_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Leaves out those that make constants, but for those that repeat or are widened."""
    kept, repeating = [], set()
    for node in nodes:
        kind, result = type(node.operator), node.outputs[0]
        if kind is operators.Expand or (kind in _VIEWS and node.inputs[0] in repeating):
            repeating.add(result)
        if result in repeating or result.is_widened or not result.is_constant:
            kept.append(node)
    return kept
