"""Writes a graph's nodes. What changes nothing, or moves a constant, gets no node."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._contract import operators
from .._contract.errors import InvalidArgument
from .._contract.functions import ARITY
from .._contract.tensors import (
    FLOAT32,
    INT32,
    Array,
    DType,
    Shape,
    TensorType,
    broadcast,
    check_shape,
    resolve_axis,
    type_of,
    with_extent,
)
from .draft import Draft
from .memo import Memo
from .values import Operand, Value, check_constant, folded

# IEEE 754 fixes their results, so it does not matter which machine works them out.
EXACT: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "add": np.add,
    "div": np.divide,
    "mul": np.multiply,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "sub": np.subtract,
}
_APPLY = {function: operators.Apply(function) for function in ARITY}


class ZeroPadding(NamedTuple):
    source: Operand
    before: Sequence[int]
    after: Sequence[int]


def positions(count: int) -> Array:
    check_constant(count * INT32.itemsize)
    return np.arange(count, dtype=INT32)


def _exactly(function: str, operands: Sequence[Array]) -> Array:
    check_constant(4 * math.prod(broadcast([each.shape for each in operands])))
    with np.errstate(all="ignore"):
        return np.asarray(EXACT[function](*operands))


class GraphBuilder(Draft):
    def __init__(self, memo: Memo | None = None) -> None:
        super().__init__(memo)
        self.paddings: dict[int, ZeroPadding] = {}  # by value, for a convolution to take over
        self._types: dict[Hashable, Sequence[TensorType]] = {}

    def zeros(self, shape: Shape, dtype: DType = FLOAT32) -> Array:
        check_constant(math.prod(shape) * dtype.itemsize)
        return self.memo.get(("zeros", shape, dtype), lambda: np.zeros(shape, dtype))

    def holds(self, test: Callable[[Array], Any], x: Operand) -> bool:
        """Whether x is a constant, and each of its values passes the test."""
        array = folded(x)
        return isinstance(array, np.ndarray) and self.memo.get(
            test, lambda array: bool(np.all(test(array))), array
        )

    def emit_all(self, operator: operators.Operator, *inputs: Operand) -> list[Operand]:
        given = tuple(map(type_of, inputs))
        if (types := self._types.get((operator, given))) is None:
            types = operator.types(given)
            for type_ in types:
                check_shape("its result", type_.shape)
            self._types[operator, given] = types  # most models repeat a few layers
        made = self._add(operator, inputs, len(types))
        return [
            np.zeros(shape, dtype) if 0 in shape else Value(number, shape, dtype)
            for number, (dtype, shape, _) in enumerate(types, made.start)
        ]

    def as_value(self, x: Operand) -> Value:
        """So that rules take a constant for data."""
        if isinstance(x, Value) and x.folded is None:
            return x
        return Value(self._number(x), x.shape, x.dtype)

    def emit(self, operator: operators.Operator, *inputs: Operand) -> Operand:
        return self.emit_all(operator, *inputs)[0]

    def apply(self, function: str, *given: Operand | float) -> Operand:
        """Of floats, or of integers where Exact has it. Plain numbers take the others' type."""
        dtype = next((x.dtype for x in given if not isinstance(x, (int, float))), FLOAT32)
        operands = [np.array(x, dtype) if isinstance(x, (int, float)) else x for x in given]
        if dtype != FLOAT32 and function in operators.EXACT_FUNCTIONS:
            return self.exact(function, *operands)
        is_exact = Value not in map(type, operands) and function in EXACT
        if is_exact and all(each.dtype == FLOAT32 for each in operands):
            return self.memo.get(function, lambda *arrays: _exactly(function, arrays), *operands)
        return self.emit_all(_APPLY[function], *operands)[0]

    def cast(self, x: Operand, dtype: DType) -> Operand:
        return x if x.dtype == dtype else self.emit(operators.Cast(dtype.name), x)

    def exact(self, function: str, a: Operand, b: Operand | float) -> Operand:
        """A function of integers, or a comparison. A plain number takes the type of `a`."""
        other = np.array(b, a.dtype) if isinstance(b, (int, float)) else b
        return self.emit(operators.Exact(function), a, other)

    def where(self, mask: Operand, a: Operand, b: Operand | float) -> Operand:
        other = np.array(b, a.dtype) if isinstance(b, (int, float)) else b
        return self.emit(operators.Where(), mask, a, other)

    def reduce(self, kind: str, x: Operand, axes: Sequence[int]) -> Operand:
        return self.emit(operators.Reduce(kind, tuple(axes)), x) if axes else x

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        shape = tuple(shape)
        if shape == x.shape:
            return x
        if math.prod(shape) != math.prod(x.shape) or min(shape, default=0) < 0:
            raise InvalidArgument(f"its input of shape {x.shape} cannot be reshaped to {shape}")
        if isinstance(x, Value):
            return self.emit(operators.Reshape(shape), x)
        return self.memo.get(("reshape", shape), lambda array: np.reshape(array, shape), x)

    def transpose(self, x: Operand, axes: Sequence[int]) -> Operand:
        axes = tuple(axes)
        if axes == tuple(range(len(x.shape))):
            return x
        if isinstance(x, Value):
            return self.emit(operators.Transpose(axes), x)
        return self.memo.get(("transpose", axes), lambda array: np.transpose(array, axes), x)

    def expand(self, x: Operand, shape: Sequence[int]) -> Operand:
        if broadcast([x.shape, tuple(shape)], ["its input", "the target"]) == x.shape:
            return x
        return self.emit(operators.Expand(tuple(shape)), x)

    def slice(self, x: Operand, axis: int, places: range) -> Operand:
        rank = len(x.shape)
        if places == range(x.shape[axis]):
            return x
        if not isinstance(x, Value):
            cut = slice(places.start, places.stop if places.stop >= 0 else None, places.step)
            index = (*[slice(None)] * axis, cut if places else slice(0))
            return self.memo.get(("slice", axis, places), lambda array: np.asarray(array[index]), x)
        if places.step < 0 and len(places) > 1:
            steps = positions(len(places)).astype(int)
            return self.take(x, axis, places.start + places.step * steps)
        start = with_extent((0,) * rank, axis, max(places.start, 0))
        step = with_extent((1,) * rank, axis, places.step if len(places) > 1 else 1)
        return self.emit(operators.Slice(start, step, with_extent(x.shape, axis, len(places))), x)

    def take(self, x: Operand, axis: int, places: Array) -> Operand:
        """The places are in range, on one axis, and none is negative."""
        if not isinstance(x, Value):
            check_constant(x.nbytes // max(x.shape[axis], 1) * max(len(places) - x.shape[axis], 0))
            how = "take", axis, places.dtype, places.tobytes()
            return self.memo.get(how, lambda array: np.take(array, places, axis), x)
        steps = np.diff(places)
        if len(places) and (steps > 0).all() and (steps == steps[:1]).all():
            step = int(steps[0]) if len(steps) else 1
            return self.slice(x, axis, range(int(places[0]), int(places[-1]) + 1, step))
        check_constant(x.shape[axis])  # so that its indices fit their type
        return self.emit(operators.Gather(axis=axis, indices=places.astype(INT32)), x)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        # Exporters leave empty parts of any shape.
        parts = [part for part in parts if 0 not in part.shape] or parts
        axis = resolve_axis("axis", axis, parts[0].shape)
        if len(parts) == 1:
            return parts[0]
        arrays = [part for part in parts if not isinstance(part, Value)]
        if len(arrays) < len(parts):
            return self.emit(operators.Concat(axis), *parts)
        check_constant(sum([array.nbytes for array in arrays]))
        how = "concat", axis
        return self.memo.get(how, lambda *all: np.concatenate(all, axis, casting="no"), *arrays)
