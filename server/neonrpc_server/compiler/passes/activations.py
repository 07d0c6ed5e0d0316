"""Finds the activations that files write out as several nodes, so that they can be epilogues."""

import math

from neonrpc._contract.operators import Activation

from ..graph import Graph, Node, Value
from ..operators import Formula
from ..target import Target
from .patterns import Matcher, is_number, replace_patterns

_GATED = {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}


def recognise_activations(graph: Graph, target: Target) -> Graph:
    return replace_patterns(graph, target, Formula, _gated, _gelu)


def _gated(matcher: Matcher, node: Node) -> Node | None:
    """x * gate(x), with the same bits."""
    for x, gate in matcher.either_way(node.outputs[0], "mul"):
        for name, whole in _GATED.items():
            if matcher.operands(gate, name) == (x,) and matcher.uses[gate] == 1:
                own = matcher.makers[gate].operator.function
                function = Activation(whole, own.alpha, own.beta)
                return node._replace(operator=Formula((None, function)), inputs=(x,))
    return None


def _gelu(matcher: Matcher, node: Node) -> Node | None:
    """x * 0.5 * (1 + erf(x / sqrt(2))), in any order. As one function, its left tail has digits."""
    (y,) = node.outputs
    for pair, third in matcher.either_way(y, "mul"):
        factors = [*matcher.operands(pair, "mul"), third]
        rest = [each for each in factors if not is_number(each, 0.5)]
        for x, gate in (rest, rest[::-1]) if (len(factors), len(rest)) == (3, 2) else ():
            if x.shape == y.shape and _is_twice_the_normal_integral(matcher, gate, x):
                return node._replace(operator=Formula((None, Activation("gelu"))), inputs=(x,))
    return None


def _is_twice_the_normal_integral(matcher: Matcher, y: Value, x: Value) -> bool:
    for erf, one in matcher.either_way(y, "add"):
        for scaled in matcher.operands(erf, "erf") if is_number(one, 1) else ():
            if quotient := matcher.operands(scaled, "div"):
                return quotient[0] is x and is_number(quotient[1], math.sqrt(2))
            factors = matcher.either_way(scaled, "mul")
            return any(own is x and is_number(factor, math.sqrt(0.5)) for own, factor in factors)
    return False
