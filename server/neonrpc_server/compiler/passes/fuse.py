"""Joins nodes into fewer steps. None of these changes a result's bits."""

from collections.abc import Callable, Collection
from dataclasses import replace

from neonrpc._contract.tensors import FLOAT16

from ..graph import KEPT_NAME, Builder, Graph, Node, Origin, Value
from ..integer_operators import IntegerConv, IntegerProduct
from ..operators import IDENTITY, Conv, Formula, Product, Separable
from ..target import Target

MOST_TERMS = 48  # of a fused formula, whose operands then stay in the first-level cache
_MOST_TAPS = 64  # of a fused depthwise convolution, which cannot be stopped within a block

# Takes a node and the only one that reads it, and may give one that does the work of both.
Fusion = Callable[[Builder, Node, Node], Node | None]


def fuse_pairs(
    graph: Graph, target: Target, first: Collection[type], second: type, fusion: Fusion
) -> Graph:
    """Offers the fusion each pair of these kinds. It may add constants to the builder."""
    builder, uses = Builder(target), graph.uses()
    nodes, gone = builder.nodes, set()
    places: dict[Value, int] = {}
    for node in graph.nodes:
        if type(node.operator) is second:
            # The later of two producers is the one that can find the other's result ready.
            for place in sorted([places[v] for v in node.inputs if v in places], reverse=True):
                if type(node.operator) is second and (fused := fusion(builder, nodes[place], node)):
                    node = fused
                    gone.add(place)
        result = node.outputs[0]
        may_fuse = not result.is_constant or (result.is_widened and type(node.operator) is Formula)
        if type(node.operator) in first and uses[result] == 1 and may_fuse:
            places[result] = len(nodes)
        nodes.append(node)
    return graph.with_nodes([node for place, node in enumerate(nodes) if place not in gone])


def other_operand(product: Node, formula: Node) -> Value:
    return formula.inputs[1] if formula.inputs[0] is product.outputs[0] else formula.inputs[0]


def _both(first: Node, second: Node) -> Origin:
    if not second.origin.node or first.origin.node == second.origin.node:
        return second.origin
    names = first.origin.node, second.origin.node
    return second.origin._replace(node=" + ".join(names)[-2 * KEPT_NAME :], fused=names)


def _may_overflow(node: Node) -> bool:
    """If so, the error must name it, whatever it is fused with."""
    return bool(node.operator.dtype == FLOAT16)


def _epilogue(builder: Builder, product: Node, formula: Node) -> Node | None:
    function, (y,) = formula.operator.function, product.outputs
    if not function or product.operator.activation != IDENTITY:
        return None
    if len(formula.inputs) == 1:
        operator = replace(product.operator, activation=function)
        return product._replace(operator=operator, outputs=formula.outputs)
    if function.kind != "add" or product.inputs[3]:
        return None
    if (residual := other_operand(product, formula)).shape != y.shape:
        return None
    inputs = (*product.inputs[:3], residual, *product.inputs[4:])
    origin = _both(product, formula) if _may_overflow(formula) else product.origin
    return Node(product.operator, inputs, formula.outputs, origin)


def fuse_epilogues(graph: Graph, target: Target) -> Graph:
    """activation(product + residual)"""
    return fuse_pairs(
        graph, target, (Conv, IntegerConv, IntegerProduct, Product), Formula, _epilogue
    )


def _separable(builder: Builder, first: Node, second: Node) -> Node | None:
    (x, weight, bias, residual, _), (middle, *rest, _) = first.inputs, second.inputs
    outputs, _, height, width = weight.shape
    if not (
        middle is first.outputs[0]
        and weight.type.layout == "depthwise"
        and outputs == x.shape[1]
        and height * width <= _MOST_TAPS
        and not residual
        and rest[0].type.layout == "filter"
        and second.operator.rule.is_pointwise(rest[0].shape)
    ):
        return None
    operator = Separable(first.operator, second.operator)
    return Node(operator, (x, weight, bias, *rest), second.outputs, _both(first, second))


def fuse_separable(graph: Graph, target: Target) -> Graph:
    """pointwise(depthwise(x))"""
    return fuse_pairs(graph, target, (Conv,), Conv, _separable)


def _formula(builder: Builder, inner: Node, outer: Node) -> Node | None:
    (middle,), terms = inner.outputs, outer.operator.terms
    if middle.shape != outer.outputs[0].shape or len(terms + inner.operator.terms) > MOST_TERMS:
        return None
    index = outer.inputs.index(middle)
    place = [place for place, term in enumerate(terms) if term is None][index]
    return outer._replace(
        operator=replace(
            outer.operator, terms=terms[:place] + inner.operator.terms + terms[place + 1 :]
        ),
        inputs=outer.inputs[:index] + inner.inputs + outer.inputs[index + 1 :],
        origin=_both(inner, outer) if _may_overflow(inner) else outer.origin,
    )


def fuse_formulas(graph: Graph, target: Target) -> Graph:
    """f(g(x)), where both are elementwise."""
    return fuse_pairs(graph, target, (Formula,), Formula, _formula)
