"""The last pass: it gives each value a layout, and each node the native steps that suit those."""

from collections.abc import Callable
from typing import Any

from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.operators import Concat

from ...graph import Graph, Node, Value
from ...operators import Contiguous, Formula
from ...target import Target
from . import (
    convolution,
    elementwise,
    indices,
    integers,
    movement,
    products,
    recurrent,
    sensors,
    transformers,
)
from .builder import Layouts, Schedule, new_view
from .views import View

_RULES: dict[type, Callable[[Layouts, Any, Node], View | list[View]]] = {
    **convolution.RULES,
    **elementwise.RULES,
    **indices.RULES,
    **integers.RULES,
    **movement.RULES,
    **products.RULES,
    **recurrent.RULES,
    **sensors.RULES,
    **transformers.RULES,
}


def assign_layouts(graph: Graph, target: Target) -> Schedule:
    """Inputs and outputs are in row-major order."""
    layouts = _laid_out(graph, target)
    layouts.origin = layouts.origin._replace(node="(copying the results)")
    outputs = [layouts.whole(layouts[value]) for value in graph.outputs]
    inputs = [layouts[value].buffer for value in graph.inputs]
    return Schedule(inputs, layouts.setup, layouts.steps, outputs)


def assign_constant_layouts(graph: Graph, target: Target) -> Schedule:
    """For a graph with no inputs, whose outputs are to be stored."""
    layouts, outputs = _laid_out(graph, target), []
    for value in graph.outputs:
        x = layouts[value]
        is_whole = x.is_dense() and x.size == x.buffer.size
        outputs.append((x if is_whole else layouts.copied(x)).buffer)
    return Schedule((), layouts.setup, (), outputs)


def _laid_out(graph: Graph, target: Target) -> Layouts:
    layouts = Layouts(target)
    layouts.views = {value: new_view(value.shape, value.dtype) for value in graph.inputs}
    layouts.planar = _wanted_row_major(graph)
    for node in graph.nodes:
        layouts.origin = node.origin
        try:
            made = _RULES[type(node.operator)](layouts, node.operator, node)
        except (InvalidArgument, LimitExceeded) as error:
            raise node.origin.blame(error) from None
        if isinstance(made, View):
            layouts.views[node.outputs[0]] = made
        else:
            layouts.views.update(zip(node.outputs, made, strict=True))
    return layouts


def _wanted_row_major(graph: Graph) -> set[Value]:
    """The values that nothing wants in any other order."""
    wanted, unwanted = set(graph.outputs), set()
    for operator, inputs, (result, *_), _ in reversed(graph.nodes):
        kind, is_wanted = type(operator), result in wanted and result not in unwanted
        if kind is Formula:
            follows = sum(not value.is_constant for value in inputs) == 1
        else:  # planes lie one after another, so each is written straight into its place
            follows = kind is Concat and len(result.shape) == 4 and operator.axis % 4 == 1
        if kind is Contiguous or (is_wanted and follows):
            wanted.update(inputs)
        else:
            unwanted.update(inputs)
    return wanted - unwanted
