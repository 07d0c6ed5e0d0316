"""Recognises what files write out as several nodes, from its last node backwards."""

import math
from collections.abc import Callable, Iterator

from ..graph import Builder, Graph, Node, Value, is_scalar, needed_for
from ..operators import Formula
from ..target import Target


class Matcher(Builder):
    """Knows the nodes so far."""

    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(target)
        self.uses, self.makers = graph.uses(), dict[Value, Node]()

    def maker(self, x: Value, kind: type) -> Node | None:
        node = self.makers.get(x)
        return node if node and type(node.operator) is kind else None

    def operands(self, x: Value, function: str) -> tuple[Value, ...]:
        """Those from which that one function makes x, or none."""
        node = self.maker(x, Formula)
        own = node.operator.function if node else None
        return node.inputs if node and own and own.kind == function else ()

    def either_way(self, x: Value, function: str) -> Iterator[tuple[Value, Value]]:
        """The same, of a sum or a product, in both orders."""
        if operands := self.operands(x, function):
            yield operands[0], operands[1]
            yield operands[1], operands[0]


def is_number(x: Value, number: float) -> bool:
    """Whether it is that positive constant, as near as a float32 can be."""
    known = x.range if is_scalar(x) else None
    return bool(known and known.is_positive and math.isclose(known.largest, number, rel_tol=2**-23))


# Takes a node, and may give one that makes the same results. It may add constants.
Pattern = Callable[[Matcher, Node], Node | None]


def replace_patterns(graph: Graph, target: Target, kind: type, *patterns: Pattern) -> Graph:
    """Offers them each node of this kind. What is then no longer needed goes."""
    matcher, changed = Matcher(graph, target), False
    for node in graph.nodes:
        y, matcher.origin = node.outputs[0], node.origin
        if not y.is_constant:
            matcher.makers[y] = node
            for pattern in patterns if type(node.operator) is kind else ():
                if found := pattern(matcher, node):
                    matcher.makers[y] = node = found
                    changed = True
                    break
        matcher.nodes.append(node)
    return graph.with_nodes(needed_for(graph.outputs, matcher.nodes)) if changed else graph
