"""Operators that take indices from data, or give them."""

from dataclasses import dataclass

from ..errors import refuse
from ..tensors import (
    BOOL,
    DTYPES,
    FLOAT32,
    INT32,
    INT64,
    INTEGERS,
    TensorType,
    broadcast,
    check_axes,
    expect_dtype,
    expect_shape,
    resolve_axis,
    with_extent,
    wrong_shape,
)
from .rules import Types, counted, one_of


def _picked(x: TensorType, indices: TensorType) -> TensorType:
    one_of(x, DTYPES)
    one_of(indices, (INT32, INT64))
    if len(indices.shape) != 3 or not 0 < indices.shape[2] == len(x.shape) - 2:
        raise wrong_shape("indices", indices.shape, f"[batch, count, axes] for x of {x.shape}")
    batch = broadcast([x.shape[:1], indices.shape[:1]], ["x's batch", "the indices'"])
    return TensorType(x.dtype, (*batch, indices.shape[1], x.shape[-1]))


@dataclass(frozen=True, slots=True)
class Lookup:
    def types(self, inputs: Types) -> Types:
        return [_picked(*counted(inputs, 2))]


@dataclass(frozen=True, slots=True)
class Scatter:
    reduction: str = "none"

    def types(self, inputs: Types) -> Types:
        x, indices, updates = counted(inputs, 3)
        if self.reduction != "none":
            one_of(x, (FLOAT32, *INTEGERS))
        expect_dtype([updates], x.dtype)
        expect_shape("updates", updates.shape, _picked(x, indices).shape)
        expect_shape("x's batch", x.shape[:1], updates.shape[:1])
        return [x]


@dataclass(frozen=True, slots=True)
class TopK:
    axis: int = 0
    count: int = 0
    smallest: bool = False

    def types(self, inputs: Types) -> Types:
        (x,) = counted(inputs, 1)
        dtype, axis = one_of(x, (FLOAT32, *INTEGERS)), resolve_axis("axis", self.axis, x.shape)
        check_axes("its axis", x.shape[axis : axis + 1])
        if not 0 <= self.count <= x.shape[axis]:
            raise refuse("k", self.count, f"0 to the axis's {x.shape[axis]}")
        shape = with_extent(x.shape, axis, self.count)
        return [TensorType(dtype, shape), TensorType(INT64, shape)]


@dataclass(frozen=True, slots=True)
class NonZero:
    def types(self, inputs: Types) -> Types:
        (mask,) = counted(inputs, 1)
        expect_dtype([mask], BOOL)
        resolve_axis("axis", -1, mask.shape)
        return [TensorType(INT64, mask.shape), TensorType(INT64, mask.shape[:-1])]


@dataclass(frozen=True, slots=True)
class Suppress:
    most: int = 0

    def types(self, inputs: Types) -> Types:
        boxes, scores, *thresholds = counted(inputs, 3, 4)
        expect_dtype(inputs, FLOAT32)
        if len(scores.shape) != 3:
            raise wrong_shape("scores", scores.shape, "[batch, classes, boxes]")
        batch, classes, count = scores.shape
        check_axes("the number of boxes", [count])
        expect_shape("boxes", boxes.shape, (batch, count, 4))
        for threshold in thresholds:
            expect_shape("a threshold", threshold.shape, ())
        if not 0 <= self.most <= count:
            raise refuse("most", self.most, f"0 to the {count} boxes")
        return [TensorType(INT64, (batch, classes, self.most))]
