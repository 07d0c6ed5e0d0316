"""The operators that the layers of pictures and sound become."""

from dataclasses import dataclass
from typing import NamedTuple

from neonrpc._contract.operators import Types
from neonrpc._contract.tensors import FLOAT32, UINT8, DType, Shape, TensorType, expect_dtype

from .operators import Resize, expect


class Span(NamedTuple):
    """Along one axis: `count` scaled pixels from `first` go after `before` others, of `total`."""

    first: int
    count: int  # type: ignore[assignment]
    before: int
    total: int


@dataclass(frozen=True, slots=True)
class Picture:
    """Converts colours, scales, crops or pads, and lays out, in that order and in one pass.

    x is uint8 [batch, height, width, channels] if it is "packed", and else [batch, rows, bytes].
    A [table] of [channels, 256] gives the float that each byte becomes.
    """

    size: Shape  # of the source
    spans: tuple[Span, ...]  # down and across
    format: str = "packed"
    colours: str = "bt601"
    blue_first: bool = False
    resize: Resize | None = None
    fill: int = 0
    channels_first: bool = False
    dtype: DType = UINT8

    @staticmethod
    def whole(size: Shape) -> tuple[Span, ...]:
        return tuple(Span(0, extent, 0, extent) for extent in size)

    def channels(self, x: Shape) -> int:
        return x[3] if self.format == "packed" else 3

    def types(self, inputs: Types) -> Types:
        x, table = inputs
        expect_dtype([x], UINT8)
        channels, canvas = self.channels(x.shape), [span.total for span in self.spans]
        expect("the table", table, (channels, 256))
        shape = (channels, *canvas) if self.channels_first else (*canvas, channels)
        return [TensorType(self.dtype, (x.shape[0], *shape))]


@dataclass(frozen=True, slots=True)
class Windows:
    """The frames of a last axis that are `hop` apart. They are a view of it."""

    size: int
    hop: int

    def types(self, inputs: Types) -> Types:
        *batch, length = inputs[0].shape
        count = (length - self.size) // self.hop + 1
        return [inputs[0]._replace(shape=(*batch, count, self.size))]


@dataclass(frozen=True, slots=True)
class Filterbank:
    """frames, window, weights. native/kernels/fourier.h says what it does."""

    length: int  # of the transform
    preemphasis: float
    first: Shape
    count: Shape

    def types(self, inputs: Types) -> Types:
        frames, window, weights = inputs
        expect("the window", window, frames.shape[-1:])
        expect("the weights", weights, (sum(self.count),))
        return [TensorType(FLOAT32, (*frames.shape[:-1], len(self.first)))]


@dataclass(frozen=True, slots=True)
class OverlapAdd:
    """Frames [..., n, size] onto a tail [..., size - hop]: n * hop samples, and the next tail."""

    hop: int

    def types(self, inputs: Types) -> Types:
        (*batch, count, size), tail = inputs[0].shape, inputs[1]
        expect("the tail", tail, (*batch, size - self.hop))
        return [TensorType(FLOAT32, (*batch, count * self.hop + size - self.hop))]
