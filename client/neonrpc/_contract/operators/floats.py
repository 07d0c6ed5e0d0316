"""Operators that compute in float32."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InvalidArgument, LimitExceeded, refuse
from ..functions import ARITY
from ..tensors import (
    Shape,
    broadcast,
    check_axes,
    expect_numbers,
    expect_shape,
    resolve_axis,
    wrong_shape,
)
from .rules import Arithmetic, Shapes, counted

MAX_PRIME_FACTOR = 2048  # of a Fourier transform's length, whose work grows with it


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
        return [broadcast(counted(inputs, ARITY[self.function]))]


@dataclass(frozen=True, slots=True)
class Activation(Arithmetic):
    kind: str
    alpha: float = 0.0
    beta: float = 0.0

    def __repr__(self) -> str:
        return f"{self.kind}({self.alpha}, {self.beta})".removesuffix("(0.0, 0.0)")

    def shapes(self, inputs: Shapes) -> Shapes:
        return counted(inputs, 1)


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
        x, weight, *bias = counted(inputs, 2, 3)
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
        a, b = counted(inputs, 2)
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
        x, _, hidden, *_ = counted(inputs, 7, 8) if is_lstm else counted(inputs, 6)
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
        (x,) = counted(inputs, 1)
        if len(x) != 4:
            raise wrong_shape("x", x, "[batch, channels, height, width]")
        size = _slide(x, self.kernel, self.stride, self.dilation, self.padding, self.rounds_up)
        return [(*x[:2], *size)]


@dataclass(frozen=True, slots=True)
class Softmax(Arithmetic):
    axis: int = -1

    def shapes(self, inputs: Shapes) -> Shapes:
        resolve_axis("axis", self.axis, counted(inputs, 1)[0])
        return inputs


@dataclass(frozen=True, slots=True)
class Fourier(Arithmetic):
    length: int = 0
    real: bool = False
    inverse: bool = False

    def check(self) -> None:
        expect_numbers("its length", (self.length,), 1, least=1)
        rest, factor = self.length, 2
        while factor * factor <= rest:
            if rest % factor:
                factor += 1
            else:
                rest //= factor
        if rest > MAX_PRIME_FACTOR:
            raise LimitExceeded(
                f"its length has the prime factor {rest}; the limit is {MAX_PRIME_FACTOR}"
            )

    def shapes(self, inputs: Shapes) -> Shapes:
        self.check()
        (x,) = counted(inputs, 1)
        signal: Shape = (self.length,) if self.real else (self.length, 2)
        spectrum: Shape = (self.length // 2 + 1 if self.real else self.length, 2)
        given, made = (spectrum, signal) if self.inverse else (signal, spectrum)
        if x[-len(given) :] != given:
            raise wrong_shape("x", x, f"one that ends with {given}")
        return [(*x[: -len(given)], *made)]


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
    covers: bool = False  # the image keeps its proportions, and `size` is the least


@dataclass(frozen=True, slots=True, kw_only=True)
class Resample(Arithmetic):
    axis: int = 0
    resize: Resize

    def shapes(self, inputs: Shapes) -> Shapes:
        (x,), size = counted(inputs, 1), self.resize.size or ()
        if not 0 <= self.axis < len(x) - 1:
            raise refuse("axis", self.axis, f"one that another follows in {x}")
        expect_numbers("size", size, 2, least=1)
        return [(*x[: self.axis], *size, *x[self.axis + 2 :])]
