"""Computes in float16 the products with stored weights, and the light work between two of them.

All else stays float32: what reads a state, a norm or a sum, and what leads to an output.
"""

import math
from dataclasses import replace

from neonrpc._contract.operators import Cast, Concat, Expand, Slice, Transpose
from neonrpc._contract.tensors import FLOAT16, FLOAT32, INT8

from ..graph import Builder, Graph, Node, Value, needed_for
from ..operators import Cell, Conv, Formula, Narrow, Pooling, Product, Reshape, Resize, Take
from ..target import Target
from .pack import is_depthwise, is_stored, stored_dtype

_LARGEST = 65504
# Of a constant, the largest value must be this far above the numbers that lose their digits.
_LEAST_LARGEST = 2**-10
_LONGEST_SUM = 256  # as native/kernels/gemm.h has it
# Those of native/kernels/elementwise_halves.cpp.
_FUNCTIONS = {
    *("add", "sub", "mul", "div", "fma", "minimum", "maximum", "relu", "clip", "leaky_relu"),
    *("sigmoid", "silu", "hard_sigmoid", "hard_swish"),
}


def compute_in_halves(graph: Graph, target: Target) -> Graph:
    if target.arithmetic != "float16":
        return graph
    products = {node.outputs[0] for node in graph.nodes if _is_half_product(node, target)}
    between = _between_products(graph, products)
    builder = _Halves(target)
    for node in graph.nodes:
        builder.origin, y = node.origin, node.outputs[0]
        if y in products:
            x, weight, bias, *rest = node.inputs
            builder.compute(node, builder.half(x), weight, bias and builder.half(bias), *rest)
        elif y in between and builder.has_halves(node):
            builder.compute(
                node, *(builder.half(x) if x.dtype == FLOAT32 else x for x in node.inputs)
            )
        else:
            builder.keep(node)
    return graph.with_nodes(needed_for(graph.outputs, builder.nodes))


class _Halves(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._computed: dict[Value, Value] = {}
        self._narrowed: dict[Value, Value] = {}
        self._repeated: dict[Value, Value] = {}

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        if type(node.operator) is Expand:
            self._repeated[node.outputs[0]] = node.inputs[0]

    def compute(self, node: Node, *inputs: Value) -> None:
        operator, y = node.operator, node.outputs[0]
        if type(operator) in (Conv, Formula, Product):
            operator = replace(operator, dtype=FLOAT16)
        self._computed[y] = self.add(operator, *inputs)
        self.add_as(y, Cast(FLOAT32.name), self._computed[y])

    def has_halves(self, node: Node) -> bool:
        given = [
            x in self._computed for x in node.inputs if x.dtype == FLOAT32 and not x.is_constant
        ]
        return any(given) and (all(given) or type(node.operator) is Concat)

    def half(self, x: Value) -> Value:
        if found := self._computed.get(x) or self._narrowed.get(x):
            return found
        found = self.add(Narrow(), self._repeated.get(x, x))
        found.range = x.range
        self._narrowed[x] = self.expand(found, x.shape)
        return self._narrowed[x]


def _fits(constant: Value, least: float = _LEAST_LARGEST) -> bool:
    known = constant.range
    return bool(known and (known.largest == 0 or least <= known.largest <= _LARGEST))


def _is_half_product(node: Node, target: Target) -> bool:
    if type(node.operator) not in (Conv, Product) or node.outputs[0].is_constant:
        return False
    weight, bias = node.inputs[1:3]
    if not (is_stored(weight) and _fits(weight)) or (bias and not _fits(bias, 0)):
        return False
    if type(node.operator) is Conv and is_depthwise(node.operator.rule, weight.shape):
        return math.prod(weight.shape[1:]) <= _LONGEST_SUM
    return 0 not in weight.shape and stored_dtype(node, target) != INT8


def _is_light(node: Node) -> bool:
    operator, inputs = node.operator, node.inputs
    if node.outputs[0].dtype != FLOAT32 or node.outputs[0].is_constant:
        return False
    if not all(_fits(x) for x in inputs if x.is_constant and x.dtype == FLOAT32):
        return False
    match operator:
        case Formula() if operator.function and operator.function.kind in _FUNCTIONS:
            # A square or a quotient may well leave the range on its way to an ordinary result.
            divides = operator.function.kind == "div" and not inputs[1].is_constant
            return not divides and len(set(inputs)) == len(inputs)
        case Pooling():
            return not operator.rule.averages
        case Resize():
            return operator.rules[0] == "nearest"
    return type(operator) in (Concat, Expand, Reshape, Slice, Take, Transpose)


def _between_products(graph: Graph, products: set[Value]) -> set[Value]:
    """The results of light nodes that lead to one of the products, and to no output before one."""
    wanted, exposed, found = set[Value](), set(graph.outputs), set[Value]()
    for node in reversed(graph.nodes):
        y = node.outputs[0]
        if y in products:
            wanted.add(node.inputs[0])
        elif type(node.operator) in (Cell, Conv, Product):
            pass
        elif not exposed.isdisjoint(node.outputs):
            exposed.update(node.inputs)
        elif y in wanted and _is_light(node):
            wanted.update(node.inputs)
            found.add(y)
    return found
