"""Seeded graphs of integers, masks, indices and quantised values, with one right answer each.

Floats are added and multiplied only while they are small whole numbers, so that no order of
summing can change a bit, nor a decision that follows.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._contract import operators
from .._contract.graph import Graph
from .._contract.tensors import (
    BOOL,
    BYTES,
    DTYPES,
    FLOAT32,
    INT8,
    INT32,
    INT64,
    INTEGERS,
    Array,
    DType,
    Shape,
)
from .._graph.values import Operand, Value
from .graph_reference import STEPS
from .random_graphs import RandomGraph


def any_values(random: np.random.Generator, dtype: DType, shape: Sequence[int]) -> Array:
    """Small ones that often tie, any at all, and the type's extremes."""
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    small = np.asarray(random.integers(-9, 10, shape))
    kinds: tuple[Array, ...]
    if dtype.kind == "f":
        extremes = [np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).max, np.finfo(dtype).min]
        kinds = small / 2, 300 * random.standard_normal(shape), random.choice(extremes, shape)
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        anything = random.integers(least, most, shape, endpoint=True)
        kinds = small, anything, random.choice([least, least + 1, most - 1, most], shape)
    which = random.choice(3, shape, p=(0.6, 0.3, 0.1))
    return np.asarray(np.choose(which, kinds)).astype(dtype)


def is_same(got: Array, exact: Array) -> bool:
    """`exact` is the reference's, in which float64 stands for float32."""
    dtype = FLOAT32 if exact.dtype == float else exact.dtype
    return got.dtype == dtype and np.array_equal(got, exact, equal_nan=dtype.kind == "f")


class RandomTypedGraph(RandomGraph):
    def write(self, steps: int) -> Graph:
        w, shape = self._writer, (self._pick(1, 1, 2), *(self._pick(*self._extents) for _ in "chw"))
        x, state = (w.new(shape, self._pick(*DTYPES)) for _ in range(2))
        self._values = [state, x]
        rules = [self._cast, self._exact, self._exact, self._where, self._step, self._total]
        rules += [self._lookup, self._scatter, self._top_k, self._non_zero, self._suppress]
        rules += [self._quantize, self._dequantize, self._sums, self._whole_floats]
        rules += [self._transpose, self._transpose, self._reshape, self._slice, self._concat]
        self._grow(rules, steps)
        following = self._pick(*(each for each in self._values if each.shape == shape))
        states = {"state": (state, w.cast(following, state.dtype), None)}
        outputs = {"y": self._values[-1], "z": self._pick(*self._values)}
        return w.finish({"x": x}, dict(states), dict(outputs))

    def _any(self, dtype: DType, *shape: int) -> Array:
        return any_values(self._random, dtype, shape)

    def _as(self, x: Operand, *dtypes: DType) -> Operand:
        return x if x.dtype in dtypes else self._writer.cast(x, self._pick(*dtypes))

    def _within(self, x: Operand) -> Shape:
        shape: Shape = self._pick((), tuple(self._pick(1, extent) for extent in x.shape))
        return shape

    def _like(self, x: Operand, dtype: DType | None = None) -> Operand:
        dtype = x.dtype if dtype is None else dtype
        other = super()._like(x)
        return self._as(other, dtype) if type(other) is Value else self._any(dtype, *other.shape)

    def _curve(self, x: Operand) -> Operand:
        return self._where(x)

    def _cast(self, x: Operand) -> Operand:
        return self._writer.cast(x, self._pick(*DTYPES))

    def _exact(self, x: Operand) -> Operand:
        w, function = self._writer, self._pick(*operators.EXACT_FUNCTIONS)
        x = self._as(x, *operators.EXACT_FUNCTIONS[function])
        a, b = self._pick((x, other := self._like(x)), (other, x))
        if function in ("div", "mod", "fmod") and x.dtype != FLOAT32:
            b = w.exact("or", b, 1)
        return w.exact(function, w.exact("or", a, 1) if function == "pow" else a, b)

    def _where(self, x: Operand) -> Operand:
        a, b = self._pick((x, other := self._like(x)), (other, x))
        return self._writer.where(self._like(x, BOOL), a, b)

    def _step(self, x: Operand) -> Operand:
        return self._writer.emit(operators.Activation(self._pick(*STEPS)), self._as(x, FLOAT32))

    def _total(self, x: Operand) -> Operand:
        kind = self._pick("sum", "product", "maximum", "minimum", "running")
        x = self._as(x, *INTEGERS, *[FLOAT32] * (kind in ("maximum", "minimum")))
        if kind == "running":
            return self._writer.emit(operators.CumSum(self._axis(x)), x)
        return self._writer.reduce(kind, x, sorted({self._axis(x), self._axis(x)}))

    def _indices(self, table: Operand) -> Operand:
        """From the values of any tensor, and in range."""
        w, dtype, extents = self._writer, self._pick(INT32, INT64), table.shape[1:-1]
        source, batch = self._pick(*self._values), self._pick(1, table.shape[0])
        flat = w.reshape(self._as(source, dtype), (math.prod(source.shape),))
        shape = batch, self._pick(*self._extents), len(extents)
        taken = w.take(flat, 0, self._random.integers(0, flat.shape[0], math.prod(shape)))
        return w.exact(self._pick("mod", "fmod"), w.reshape(taken, shape), np.array(extents, dtype))

    def _table(self, x: Operand) -> Operand:
        a, b, c, d = x.shape
        shapes = x.shape, (a, b, c * d), (a * b, c, d), (1, a, b, c, d), (a, b * c, d, 1)
        return self._writer.reshape(x, self._pick(*shapes))

    def _of_four_axes(self, x: Operand) -> Operand:
        return self._writer.reshape(x, (*[1] * (4 - len(x.shape)), *x.shape))

    def _lookup(self, x: Operand) -> Operand:
        table = self._table(self._pick(x, x, self._any(x.dtype, *x.shape)))
        y = self._writer.emit(operators.Lookup(), table, self._indices(table))
        return self._of_four_axes(y)

    def _scatter(self, x: Operand) -> Operand:
        w, table = self._writer, self._table(x)
        reductions = ("add", "mul", "minimum", "maximum") if x.dtype in INTEGERS else ()
        indices = self._indices(table)
        others = w.reshape(w.expand(self._like(x), x.shape), table.shape)
        updates = w.emit(operators.Lookup(), others, indices)
        updates = self._pick(updates, self._any(x.dtype, *updates.shape))
        rule = operators.Scatter(self._pick("none", *reductions))
        return w.reshape(w.emit(rule, table, indices, updates), x.shape)

    def _top_k(self, x: Operand) -> Operand:
        axis = self._axis(x)
        count = self._pick(1, x.shape[axis], int(self._random.integers(x.shape[axis])) + 1)
        rule = operators.TopK(axis, count, self._pick(False, True))
        chosen: Operand = self._pick(*self._writer.emit_all(rule, self._as(x, FLOAT32, *INTEGERS)))
        return chosen

    def _non_zero(self, x: Operand) -> Operand:
        made = self._writer.emit_all(operators.NonZero(), self._as(x, BOOL))
        return self._of_four_axes(self._pick(*made))

    def _suppress(self, x: Operand) -> Operand:
        w, (a, b, c, d) = self._writer, x.shape
        scores = w.reshape(self._as(x, FLOAT32), (a * b, c, d))
        corners = w.exact("and", self._as(w.slice(scores, 1, range(1)), INT32), 3)
        offsets = self._random.integers(0, 6, (a * b, d, 4), INT32)
        boxes = w.cast(w.exact("add", w.reshape(corners, (a * b, d, 1)), offsets), FLOAT32)
        limits = [np.array(self._pick(0, 0.25, 0.5), FLOAT32), np.array(1, FLOAT32)]
        rule = operators.Suppress(self._pick(1, d, (d + 1) // 2))
        return self._of_four_axes(w.emit(rule, boxes, scores, *limits[: self._pick(1, 2)]))

    def _scale(self, x: Operand) -> Array:
        return np.asarray(2.0 ** self._random.integers(-2, 3, self._within(x)), FLOAT32)

    def _quantize(self, x: Operand) -> Operand:
        w, x = self._writer, self._as(x, FLOAT32)
        zero = self._like(x, self._pick(*BYTES))
        return w.emit(operators.Quantize(), x, self._scale(x), zero)

    def _dequantize(self, x: Operand) -> Operand:
        x = self._as(x, *BYTES)
        return self._writer.emit(operators.Dequantize(), x, self._scale(x), self._like(x))

    def _sums(self, x: Operand) -> Operand:
        w, x, dtype = self._writer, self._as(x, *BYTES), self._pick(*BYTES)
        outputs, zero = self._pick(*self._extents), self._any(x.dtype)
        if self._pick(False, True):
            b = self._pick(self._any(dtype, x.shape[3], outputs), w.transpose(x, (0, 1, 3, 2)))
            zeros = self._any(b.dtype, *self._pick((), b.shape[-1:]))
            return w.emit(operators.IntegerMatMul(), x, b, zero, zeros)
        (kernel, *slide), groups = self._windows(), self._pick(1, x.shape[1])
        weight = self._any(dtype, outputs if groups == 1 else groups, x.shape[1] // groups, *kernel)
        zeros = self._any(dtype, *self._pick((), (len(weight), 1, 1, 1)))
        rule = operators.Convolve(slide[0], slide[1], slide[2], groups)
        return w.emit(operators.IntegerConvolve(rule), x, weight, zero, zeros)

    def _whole_floats(self, x: Operand) -> Operand:
        """The float kernels have layouts of their own, which the rest must read."""
        w, channels, outputs = self._writer, x.shape[1], self._pick(*self._extents)
        x, strides = w.cast(self._as(x, INT8), FLOAT32), ((1, 1), (1, 1))
        choices: list[tuple[Any, Shape]] = [
            (operators.Convolve(*strides, (0, 0, 0, 0), 1), (outputs, channels, 1, 1)),
            (operators.Convolve(*strides, (1, 1, 1, 1), channels), (channels, 1, 3, 3)),
            (operators.MatMul(), (x.shape[3], outputs)),
        ]
        rule, shape = self._pick(*choices)
        return w.emit(rule, x, self._random.integers(-3, 4, shape).astype(FLOAT32))
