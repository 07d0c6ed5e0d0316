"""Seeded graphs with branches, shared tensors and odd sizes, whose values stay near 1."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._contract import operators
from .._contract.errors import InvalidArgument
from .._contract.graph import Graph
from .._contract.tensors import Array, Shape, with_extent
from .._graph.builder import GraphBuilder
from .._graph.values import Operand, Value
from .._layers.layer import GraphPart, Layer
from .graph_reference import CURVES

_EXTENTS = (1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 33)
MOST_ELEMENTS = 40_000


class WrittenGraph(GraphPart, Layer):
    """A layer made of a graph as it travels."""

    def __init__(self, graph: Graph) -> None:
        self.name, self.fixed, self._parts = None, graph, (self,)
        self.inputs = [each.name for each in graph.inputs]
        self.outputs = [each.name for each in graph.outputs]
        self.states = [each.name for each in graph.states]

    def describe(self, shapes: Sequence[Shape]) -> Graph:
        assert self.fixed
        return self.fixed


class RandomGraph:
    def __init__(self, random: np.random.Generator, extents: Shape = _EXTENTS) -> None:
        self._random, self._writer, self._extents = random, GraphBuilder(), extents
        self._values: list[Value] = []

    def _grow(self, rules: Sequence[object], steps: int) -> None:
        while len(self._values) < steps + 2:
            source = self._pick(*self._values[-1:] * len(self._values), *self._values)
            try:
                made = self._pick(*rules)(source)
            except InvalidArgument:  # a window that does not fit
                continue
            if isinstance(made, Value) and math.prod(made.shape) <= MOST_ELEMENTS:
                self._values.append(made)

    def write(self, steps: int) -> Graph:
        w, shape = self._writer, (self._pick(1, 1, 2), *(self._pick(*self._extents) for _ in "chw"))
        x, state = w.new(shape), w.new(shape)
        self._values = [state, x]
        rules = [self._curve, self._binary, self._binary, self._convolve, self._separable]
        rules += [self._pool, self._product, self._reduce, self._recur, self._resample]
        rules += [self._transpose, self._reshape, self._slice, self._concat, self._concat]
        self._grow(rules, steps)
        # A cache that shifts, or any value of its shape.
        shifted = w.concat([w.slice(state, 2, range(1, shape[2])), w.slice(x, 2, range(1))], 2)
        following = self._pick(shifted, *(each for each in self._values if each.shape == shape))
        outputs = {"y": self._values[-1], "z": self._pick(*self._values)}
        return w.finish({"x": x}, {"state": (state, following, None)}, dict(outputs))

    def _pick(self, *choices: Any) -> Any:
        return choices[self._random.integers(len(choices))]

    def _normal(self, *shape: int, terms: int = 1) -> Array:
        return np.asarray(self._random.standard_normal(shape) / math.sqrt(terms), np.float32)

    def _axis(self, x: Operand) -> int:
        return int(self._random.integers(len(x.shape)))

    def _like(self, x: Operand) -> Operand:
        """Something that broadcasts to x."""
        fitting = [
            each
            for each in self._values
            if all(a in (1, b) for a, b in zip(each.shape, x.shape, strict=True))
        ]
        axis = self._pick(1, 3)
        shapes = (), with_extent((1,) * 4, axis, x.shape[axis]), [self._pick(1, n) for n in x.shape]
        operand: Operand = self._pick(self._normal(*self._pick(*shapes)), *fitting[-2:])
        return operand

    def _curve(self, x: Operand) -> Operand:
        kind = self._pick("relu", "clip", *(name for name in CURVES if name != "thresholded_relu"))
        return self._writer.emit(operators.Activation(kind, self._pick(0, 0.25), 1.25), x)

    def _binary(self, x: Operand) -> Operand:
        function = self._pick("add", "add", "sub", "mul", "minimum", "maximum", "div", "fma")
        w, other = self._writer, self._like(x)
        if function == "div":
            return w.apply("div", x, w.apply("add", w.apply("abs", other), 1.0))
        if function in ("mul", "fma") and isinstance(other, Value):
            other = w.apply("tanh", other)
        pair = self._pick((x, other), (other, x))
        return w.apply(function, *pair, *[self._like(x)] * (function == "fma"))

    def _windows(self) -> tuple[Shape, Shape, Shape, Shape]:
        kernel = self._pick((3, 3), (3, 3), (5, 5), (1, 1), (1, 3), (2, 4), (7, 7))
        stride = self._pick((1, 1), (1, 1), (2, 2), (1, 2), (3, 1))
        padding = self._pick(
            [n // 2 for n in kernel * 2], [self._pick(0, n - 1) for n in kernel * 2]
        )
        return kernel, stride, self._pick(*[(1, 1)] * 4, (2, 1), (1, 3)), tuple(padding)

    def _convolve(self, x: Operand, groups: int = 0) -> Operand:
        (kernel, *slide), channels = self._windows(), x.shape[1]
        outputs = groups
        if not groups:
            groups = self._pick(1, 1, channels, math.gcd(channels, 4))
            outputs = groups * self._pick(*(self._extents if groups == 1 else (1, 1, 2, 3)))
        shape = channels // groups, *kernel
        weights = [self._normal(outputs, *shape, terms=math.prod(shape)), self._normal(outputs)]
        rule = operators.Convolve(slide[0], slide[1], slide[2], groups)
        return self._writer.emit(rule, x, *weights[: self._pick(1, 2)])

    def _separable(self, x: Operand) -> Operand:
        channels, middle = x.shape[1], self._convolve(x, x.shape[1])
        weight = self._normal(self._pick(channels, *self._extents), channels, 1, 1, terms=channels)
        rule = operators.Convolve((1, 1), (1, 1), (0, 0, 0, 0), 1)
        return self._writer.emit(rule, self._pick(middle, self._curve(middle)), weight)

    def _pool(self, x: Operand) -> Operand:
        kernel, stride, _, padding = self._windows()
        averages, rounds_up, counts = (self._pick(False, True) for _ in range(3))
        rule = operators.Pool(averages, kernel, stride, (1, 1), padding, rounds_up, counts)
        return self._writer.emit(rule, x)

    def _product(self, x: Operand) -> Operand:
        w, (rows, depth), columns = self._writer, x.shape[2:], self._pick(*self._extents)
        weights_last = x, self._normal(depth, columns, terms=depth)
        weights_first = self._normal(columns, rows, terms=rows), x
        squared = x, w.transpose(w.apply("div", w.apply("tanh", x), depth), (0, 1, 3, 2))
        return w.emit(operators.MatMul(), *self._pick(weights_last, weights_first, squared))

    def _reduce(self, x: Operand) -> Operand:
        w, kind = self._writer, self._pick("sum", "mean", "maximum", "minimum", "softmax")
        if kind == "softmax":
            return w.emit(operators.Softmax(self._axis(x)), x)
        y = w.reduce(kind, x, sorted({self._axis(x), self._axis(x)}))
        return w.apply("div", y, math.prod(x.shape) // math.prod(y.shape)) if kind == "sum" else y

    def _recur(self, x: Operand) -> Operand:
        w, kind = self._writer, self._pick("lstm", "gru_reset_after", "gru_reset_before")
        size, gates, (images, steps, batch, inputs) = (
            self._pick(*self._extents),
            3 + (kind == "lstm"),
            x.shape,
        )
        curves = tuple(map(operators.Activation, ("sigmoid", "tanh", "tanh")[: gates - 1]))
        y, *state = w.emit_all(
            operators.Recur(kind, self._pick(False, True), curves),
            w.reshape(x, (images * steps, batch, inputs)),
            *(self._normal(depth, gates * size, terms=2 * depth) for depth in (inputs, size)),
            *self._normal(2, gates * size, terms=4),
            *self._normal(gates - 2, batch, size),
        )
        chosen = self._pick(y, y, *state)
        return w.reshape(chosen, (*[1] * (4 - len(chosen.shape)), *chosen.shape))

    def _resample(self, x: Operand) -> Operand:
        size = self._pick(*self._extents), self._pick(*self._extents)
        resize = operators.Resize(size, mode=self._pick("nearest", "bilinear", "bicubic"))
        return self._writer.emit(operators.Resample(axis=self._pick(1, 2, 2), resize=resize), x)

    def _transpose(self, x: Operand) -> Operand:
        return self._writer.transpose(x, self._random.permutation(4).tolist())

    def _reshape(self, x: Operand) -> Operand:
        a, b, c, d = x.shape
        return self._writer.reshape(x, self._pick((a, b * c, 1, d), (1, a * b, d, c), (a, c, b, d)))

    def _slice(self, x: Operand) -> Operand:
        w, axis = self._writer, self._axis(x)
        extent = x.shape[axis]
        if self._pick(False, False, True):
            return w.take(x, axis, self._random.integers(0, extent, self._pick(*self._extents)))
        start, stop = sorted(self._random.integers(0, extent, 2).tolist())
        return w.slice(x, axis, range(start, stop + 1, self._pick(1, 1, 2)))

    def _concat(self, x: Operand) -> Operand:
        w, axis = self._writer, self._axis(x)
        other = w.expand(self._like(x), x.shape)
        return w.concat(self._pick([x, other], [other, x, self._curve(x)], [x, x]), axis)
