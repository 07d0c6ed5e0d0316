"""Finds the ways from levels to levels that need no floats between them.

Whatever follows from one tensor's levels, an element at a time, is a table of 256 entries: the very
nodes compute it at load. Sums, averages and resizing have kernels of their own.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neonrpc._contract.operators import Concat, Dequantize, Pool, Quantize, Reduce
from neonrpc._contract.tensors import INT8

from ..graph import Builder, Graph, Node, Value, is_scalar, needed_for, substituted
from ..integer_operators import Flip, IntegerAdd, Table
from ..operators import IDENTITY, Formula, Pooling, Resize
from ..target import Target
from .integers import clamps, is_coded, is_ordinary_scale, limits_of

_MOST_AVERAGED = 2**23  # levels, of which int32 holds any sum


class _Function(NamedTuple):
    levels: Value
    results: Value  # for each of the 256


def stay_in_levels(graph: Graph, target: Target) -> Graph:
    if not any(is_coded(node, Quantize) for node in graph.nodes):
        return graph
    builder = _Levels(target)
    renamed: dict[Value, Value] = {}
    for given in graph.nodes:
        node, builder.origin = substituted(given, renamed), given.origin
        if is_coded(node, Quantize) and (y := builder.quantised(*node.inputs)):
            renamed[node.outputs[0]] = y
        else:
            builder.keep(node)
    outputs = [renamed.get(value, value) for value in graph.outputs]
    return replace(graph, nodes=needed_for(outputs, builder.nodes), outputs=outputs)


class _Levels(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._all = self.constant(np.arange(256).astype(INT8))
        self._makers: dict[Value, Node] = {}
        self._functions: dict[Value, _Function] = {}

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        y = node.outputs[0]
        self._makers[y] = node
        if is_coded(node, Dequantize):
            self._functions.setdefault(node.inputs[0], _Function(node.inputs[0], self._all))
        elif type(node.operator) is not Formula:
            return
        functions = [self._functions.get(x) for x in node.inputs if not x.is_constant]
        if not functions or not is_scalar(*(x for x in node.inputs if x.is_constant)):
            return
        first = functions[0]
        if (
            first
            and first.levels.shape == y.shape
            and all(f and f.levels is first.levels for f in functions)
        ):
            inputs = [
                self.reshape(x, ()) if x.is_constant else self._functions[x].results
                for x in node.inputs
            ]
            self._functions[y] = _Function(first.levels, self.add(node.operator, *inputs))

    def _source(self, x: Value) -> tuple[Value, ...]:
        """Its levels, scale and zero point, if it is just dequantised."""
        maker = self._makers.get(x)
        return maker.inputs if maker and is_coded(maker, Dequantize) else ()

    def quantised(self, x: Value, scale: Value, zero: Value) -> Value | None:
        """The levels of x, if there is a better way to them than from its floats."""
        if not (is_ordinary_scale(scale) and zero.is_constant and (maker := self._makers.get(x))):
            return None
        if (source := self._source(x))[1:] == (scale, zero):
            return source[0]
        if function := self._functions.get(x):
            table = self.add(Quantize(), function.results, scale, zero)
            y = self.add(Table(), function.levels, table)
            self._functions[y] = _Function(function.levels, table)
            return y
        operator, source = maker.operator, self._source(maker.inputs[0])
        match operator:
            case Formula():
                return self._sum(maker, scale, zero)
            case Concat() if all(self._source(part) or part.is_constant for part in maker.inputs):
                parts = [
                    self.quantised(part, scale, zero) or self.add(Quantize(), part, scale, zero)
                    for part in maker.inputs
                ]
                return self.add(operator, *parts)
            case Resize() if source[1:] == (scale, zero) and operator.rules[0] == "bilinear":
                return self.add(Flip(), self.add(operator, self.add(Flip(), source[0])))
            case Pooling() | Reduce() if source and (rule := _as_average(maker)):
                return self.add(Pooling(rule), *source, scale, zero)
        return None

    def _sum(self, node: Node, scale: Value, zero: Value) -> Value | None:
        clamp = IDENTITY
        if clamps(node.operator.function) and node.inputs[0] in self._makers:
            clamp, node = node.operator.function, self._makers[node.inputs[0]]
        if node.operator != Formula.named("add"):
            return None
        a, b = map(self._source, node.inputs)
        if not (a and b and a[0].shape == b[0].shape):
            return None
        return self.add(IntegerAdd(), *a, *b, scale, limits_of(self, clamp, scale, zero))


def _as_average(node: Node) -> Pool | None:
    operator, shape = node.operator, node.inputs[0].shape
    if type(operator) is Pooling:
        rule: Pool = operator.rule
    elif operator.kind == "mean" and len(shape) == 4 and {a % 4 for a in operator.axes} == {2, 3}:
        rule = Pool(True, shape[2:], (1, 1), (1, 1), (0, 0, 0, 0))
    else:
        return None
    return rule if rule.averages and 0 < math.prod(rule.kernel) <= _MOST_AVERAGED else None
