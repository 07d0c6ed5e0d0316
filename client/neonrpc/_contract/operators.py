"""The operators of a graph, each with a rule that checks its inputs' types and gives its outputs'.

The importer and the server both hold a graph to these. neonrpc.proto says what the fields mean.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .errors import InvalidArgument, refuse
from .functions import ARITY
from .tensors import (
    FLOAT32,
    Array,
    DType,
    Shape,
    TensorType,
    broadcast,
    check_axes,
    check_rank,
    expect_dtype,
    expect_numbers,
    expect_shape,
    resolve_axis,
    with_extent,
    wrong_shape,
)

Shapes: TypeAlias = Sequence[Shape]


class Arithmetic(ABC):
    """An operator whose inputs and outputs have one element type."""

    __slots__ = ()

    @abstractmethod
    def shapes(self, inputs: Shapes) -> Shapes: ...

    def dtype(self, inputs: Sequence[TensorType]) -> DType:
        return FLOAT32

    def types(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        shapes, dtype = self.shapes([each.shape for each in inputs]), self.dtype(inputs)
        expect_dtype(inputs, dtype)
        return [TensorType(dtype, shape) for shape in shapes]


class Movement(Arithmetic):
    """One that works on any element type."""

    __slots__ = ()

    def dtype(self, inputs: Sequence[TensorType]) -> DType:
        return inputs[0].dtype


def _counted(inputs: Shapes, *counts: int) -> Shapes:
    if len(inputs) not in counts:
        raise InvalidArgument(
            f"it has {len(inputs)} inputs; expected {' or '.join(map(str, counts))}"
        )
    return inputs


def as_image(shape: Shape) -> Shape:
    """A signal is an image of one row."""
    return shape if len(shape) == 4 else (*shape[:2], 1, *shape[2:])


def _slide(
    x: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: Shape, rounds_up: bool = False
) -> Shape:
    """How many places a window has, down and across."""
    expect_numbers("the kernel", kernel, 2, least=1)
    expect_numbers("stride", stride, 2, least=1)
    expect_numbers("dilation", dilation, 2, least=1)
    expect_numbers("padding", padding, 4, least=0)
    padded = [x[2 + i] + padding[i] + padding[2 + i] for i in (0, 1)]
    reach = tuple((kernel[i] - 1) * dilation[i] + 1 for i in (0, 1))
    check_axes("the padded input", (x[0], *padded))
    places = [(padded[i] - reach[i] + rounds_up * (stride[i] - 1)) // stride[i] + 1 for i in (0, 1)]
    if min(places) < 1:
        raise wrong_shape("x", x, f"an image that, padded, is at least the kernel's {reach}")
    for i in (0, 1):
        # A window that only rounding made must not start in the padding.
        if rounds_up and (places[i] - 1) * stride[i] >= x[2 + i] + padding[i]:
            places[i] -= 1
    return tuple(places)


@dataclass(frozen=True, slots=True)
class Apply(Arithmetic):
    function: str

    def check(self) -> None:
        if self.function not in ARITY:
            raise refuse("function", self.function, "one with a single result")

    def shapes(self, inputs: Shapes) -> Shapes:
        self.check()
        return [broadcast(_counted(inputs, ARITY[self.function]))]


@dataclass(frozen=True, slots=True)
class Activation(Arithmetic):
    kind: str
    alpha: float = 0.0
    beta: float = 0.0

    def __repr__(self) -> str:
        return f"{self.kind}({self.alpha}, {self.beta})".removesuffix("(0.0, 0.0)")

    def shapes(self, inputs: Shapes) -> Shapes:
        return _counted(inputs, 1)


@dataclass(frozen=True, slots=True)
class Convolve(Arithmetic):
    stride: Shape = ()
    dilation: Shape = ()
    padding: Shape = ()
    groups: int = 0

    def check_weight(self, weight: Shape) -> None:
        if len(weight) != 4 or 0 in weight:
            raise wrong_shape("weight", weight, "[out, in, height, width], none of them 0")
        if self.groups < 1 or weight[0] % self.groups:
            raise refuse("groups", self.groups, f"a divisor of the weight's {weight[0]} outputs")
        expect_numbers("stride", self.stride, 2, least=1)
        expect_numbers("dilation", self.dilation, 2, least=1)
        expect_numbers("padding", self.padding, 4, least=0)

    def is_pointwise(self, weight: Shape) -> bool:
        return weight[2:] == self.stride == (1, 1) and self.groups == 1 and not any(self.padding)

    def shapes(self, inputs: Shapes) -> Shapes:
        x, weight, *bias = _counted(inputs, 2, 3)
        self.check_weight(weight)
        if len(x) == 3 and not any(self.padding[::2]):
            ((batch, outputs, _, length),) = self.shapes([as_image(x), weight, *bias])
            return [(batch, outputs, length)]
        if len(x) != 4 or x[1] != weight[1] * self.groups:
            raise wrong_shape("x", x, f"[batch, {weight[1] * self.groups}, height, width]")
        if bias:
            expect_shape("bias", bias[0], weight[:1])
        return [(x[0], weight[0], *_slide(x, weight[2:], self.stride, self.dilation, self.padding))]


@dataclass(frozen=True, slots=True)
class MatMul(Arithmetic):
    def shapes(self, inputs: Shapes) -> Shapes:
        a, b = _counted(inputs, 2)
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise InvalidArgument(f"matrices of shapes {a} and {b} cannot be multiplied")
        return [(*broadcast([a[:-2], b[:-2]]), a[-2], b[-1])]


@dataclass(frozen=True, slots=True)
class Recur(Arithmetic):
    kind: str
    reverse: bool = False
    curves: tuple[Activation, ...] = ()
    gate_clip: float | None = None
    couples_gates: bool = False
    lengths: tuple[int, ...] = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        is_lstm = self.kind == "lstm"
        x, _, hidden, *_ = _counted(inputs, 7, 8) if is_lstm else _counted(inputs, 6)
        if len(x) != 3 or x[2] == 0:
            raise wrong_shape("x", x, "[time, batch, features]")
        if len(hidden) != 2 or 0 in hidden:
            raise wrong_shape("the hidden weight", hidden, "[size, gates * size]")
        steps, batch, size, width = x[0], x[1], hidden[0], (3 + is_lstm) * hidden[0]
        expected = {
            "the input weight": (x[2], width),
            "the hidden weight": (size, width),
            "the input bias": (width,),
            "the hidden bias": (width,),
            "h": (batch, size),
            "c": (batch, size),
            "the peepholes": (3, size),
        }
        for (name, wanted), shape in zip(expected.items(), inputs[1:], strict=False):
            expect_shape(name, shape, wanted)
        if len(self.curves) != 2 + is_lstm:
            raise InvalidArgument(f"it has {len(self.curves)} activations; expected {2 + is_lstm}")
        if self.gate_clip is not None and not self.gate_clip > 0:
            raise refuse("clip", self.gate_clip, "a positive number")
        if self.lengths:
            check_lengths(self.lengths, steps, batch)
        return [(steps, batch, size), *[(batch, size)] * (1 + is_lstm)]


def check_lengths(lengths: Sequence[int], steps: int, batch: int) -> None:
    if len(lengths) != batch:
        raise InvalidArgument(f"lengths has {len(lengths)} entries; the batch has {batch}")
    if not 0 <= min(lengths) <= max(lengths) <= min(steps, 2**31 - 1):
        raise InvalidArgument(
            f"lengths runs from {min(lengths)} to {max(lengths)}; expected 0 to {steps}"
        )


@dataclass(frozen=True, slots=True)
class Pool(Arithmetic):
    averages: bool = False
    kernel: Shape = ()
    stride: Shape = ()
    dilation: Shape = ()
    padding: Shape = ()
    rounds_up: bool = False
    counts_padding: bool = False

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = _counted(inputs, 1)
        if len(x) != 4:
            raise wrong_shape("x", x, "[batch, channels, height, width]")
        size = _slide(x, self.kernel, self.stride, self.dilation, self.padding, self.rounds_up)
        return [(*x[:2], *size)]


@dataclass(frozen=True, slots=True)
class Reduce(Arithmetic):
    kind: str
    axes: tuple[int, ...] = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = _counted(inputs, 1)
        axes = {resolve_axis("one of the axes", axis, x) for axis in self.axes}
        return [tuple(1 if axis in axes else extent for axis, extent in enumerate(x))]


@dataclass(frozen=True, slots=True)
class Softmax(Arithmetic):
    axis: int = -1

    def shapes(self, inputs: Shapes) -> Shapes:
        resolve_axis("axis", self.axis, _counted(inputs, 1)[0])
        return inputs


@dataclass(frozen=True, slots=True)
class Resize:
    size: Shape | None = None
    scale: tuple[float, ...] | None = None
    mode: str = "bilinear"
    layout: str = "nchw"
    like: str | None = None
    align_corners: bool | None = None
    antialias: bool | None = None
    coordinates: str | None = None
    rounding: str | None = None
    cubic_coefficient: float | None = None
    exclude_outside: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Resample(Arithmetic):
    axis: int = 0
    resize: Resize

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,), size = _counted(inputs, 1), self.resize.size or ()
        if not 0 <= self.axis < len(x) - 1:
            raise refuse("axis", self.axis, f"one that another follows in {x}")
        expect_numbers("size", size, 2, least=1)
        return [(*x[: self.axis], *size, *x[self.axis + 2 :])]


@dataclass(frozen=True, slots=True)
class Reshape(Movement):
    shape: Shape = ()

    def check(self) -> None:
        check_rank("shape", len(self.shape))
        if min(self.shape, default=0) < -1 or self.shape.count(-1) > 1:
            raise refuse("shape", self.shape, "extents, with 0 for the input's and at most one -1")

    def shapes(self, inputs: Shapes) -> Shapes:
        self.check()
        (x,) = _counted(inputs, 1)
        if 0 not in self.shape[len(x) :]:
            shape = [extent or x[axis] for axis, extent in enumerate(self.shape)]
            if -1 in shape and 0 not in shape:
                shape[shape.index(-1)] = math.prod(x) // -math.prod(shape)
            if -1 not in shape and math.prod(shape) == math.prod(x):
                return [tuple(shape)]
        raise InvalidArgument(f"x has shape {x}, which cannot be reshaped to {self.shape}")


@dataclass(frozen=True, slots=True)
class Transpose(Movement):
    axes: tuple[int, ...] = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = _counted(inputs, 1)
        axes = [resolve_axis("one of the axes", axis, x) for axis in self.axes]
        if sorted(axes) != list(range(len(x))):
            raise refuse("axes", self.axes, f"each axis of x, of shape {x}, once")
        return [tuple(x[axis] for axis in axes)]


@dataclass(frozen=True, slots=True)
class Slice(Movement):
    start: Shape = ()
    step: Shape = ()
    shape: Shape = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = _counted(inputs, 1)
        if not len(x) == len(self.start) == len(self.step) == len(self.shape) or not all(
            start >= 0 and step > 0 and (count == 0 or start + (count - 1) * step < extent)
            for start, step, count, extent in zip(self.start, self.step, self.shape, x, strict=True)
        ):
            raise InvalidArgument(f"{self} is out of range for x of shape {x}")
        return [self.shape]


@dataclass(frozen=True, slots=True)
class Expand(Movement):
    shape: Shape = ()

    def shapes(self, inputs: Shapes) -> Shapes:
        return [broadcast([_counted(inputs, 1)[0], self.shape], ["x", "the target"])]


@dataclass(frozen=True, slots=True)
class Concat(Movement):
    axis: int = 0

    def shapes(self, inputs: Shapes) -> Shapes:
        if not inputs:
            raise InvalidArgument("it has no inputs")
        first = inputs[0]
        axis = resolve_axis("axis", self.axis, first)
        for shape in dict.fromkeys(inputs):
            if len(shape) != len(first) or with_extent(shape, axis, first[axis]) != first:
                raise InvalidArgument(f"shapes {first} and {shape} cannot be joined on axis {axis}")
        return [with_extent(first, axis, sum(shape[axis] for shape in inputs))]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Gather(Arithmetic):
    axis: int = 0
    indices: Array

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,) = _counted(inputs, 1)
        axis = resolve_axis("axis", self.axis, x)
        if self.indices.ndim != 1 or (self.indices.size and not x[axis]):
            raise wrong_shape("indices", self.indices.shape, f"one axis, of places in {x}")
        return [with_extent(x, axis, len(self.indices))]


Operator: TypeAlias = (
    Apply
    | Activation
    | Convolve
    | MatMul
    | Recur
    | Pool
    | Reduce
    | Softmax
    | Resample
    | Reshape
    | Transpose
    | Slice
    | Expand
    | Concat
    | Gather
)
