"""Takes the largest of a wide window along its rows, and then down, which reads far fewer taps."""

from dataclasses import replace

from neonrpc._contract.operators import Pool

from ..graph import Builder, Graph, Node
from ..operators import Pooling
from ..target import Target

_LEAST_SAVING = 2  # as a factor, since the second step has its own loads and stores


def separate_max_pools(graph: Graph, target: Target) -> Graph:
    builder = Builder(target)
    for node in graph.nodes:
        if type(node.operator) is Pooling and _is_worth_separating(node):
            rule, builder.origin = node.operator.rule, node.origin
            rows = builder.add(_along(rule, 1), *node.inputs)
            builder.add_as(node.outputs[0], _along(rule, 0), rows)
        else:
            builder.nodes.append(node)
    return graph.with_nodes(builder.nodes)


def _is_worth_separating(node: Node) -> bool:
    """An average would be rounded differently."""
    rule, rows_in, rows_out = node.operator.rule, node.inputs[0].shape[2], node.outputs[0].shape[2]
    height, width = rule.kernel
    separated = rows_in * width + rows_out * height
    return not rule.averages and _LEAST_SAVING * separated < rows_out * height * width


def _along(rule: Pool, axis: int) -> Pooling:
    def only(values: tuple[int, ...], idle: int) -> tuple[int, ...]:
        return tuple([value if i % 2 == axis else idle for i, value in enumerate(values)])

    kernel, stride, dilation = (only(each, 1) for each in (rule.kernel, rule.stride, rule.dilation))
    padding = only(rule.padding, 0)
    return Pooling(replace(rule, kernel=kernel, stride=stride, dilation=dilation, padding=padding))
