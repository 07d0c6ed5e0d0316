"""The layers that take and give sound. Each mirrors its message, and checks itself."""

from dataclasses import dataclass

import numpy as np

from .errors import InvalidArgument, LimitExceeded, refuse
from .operators import Fourier
from .tensors import FLOAT32, Array

MAX_FRAME = 1 << 16  # samples
_MOST_BINS = 1024
_LEAST_COVER = 1e-6  # as a share of the most; below it, ISTFT would magnify rounding 1000 times


def check_frames(size: int, hop: int) -> None:
    if size < 1:
        raise refuse("size", size, "a positive number")
    if size > MAX_FRAME:
        raise LimitExceeded(f"size is {size}; the limit on a frame is {MAX_FRAME} samples")
    if not 1 <= hop <= size:
        raise refuse("hop", hop, f"1 to the size, {size}")


@dataclass(frozen=True, slots=True)
class Frames:
    size: int = 0
    hop: int = 0

    def check(self) -> None:
        check_frames(self.size, self.hop)


@dataclass(frozen=True, slots=True)
class Stft:
    size: int = 0
    hop: int = 0
    window: tuple[float, ...] = ()

    def check(self) -> None:
        _check_transform(self)


@dataclass(frozen=True, slots=True)
class Istft:
    size: int = 0
    hop: int = 0
    window: tuple[float, ...] = ()

    def cover(self) -> Array:
        """At each place in a hop, the sum of the squared windows that overlap there."""
        return np.bincount(np.arange(self.size) % self.hop, np.square(self.window))

    def check(self) -> None:
        _check_transform(self)
        cover = self.cover()
        if not cover.min() > _LEAST_COVER * cover.max():
            raise InvalidArgument(
                f"with a hop of {self.hop}, this window of {self.size} all but loses sample "
                f"{cover.argmin()} of each hop, so the STFT cannot be undone; use a shorter hop"
            )


def _check_transform(layer: Stft | Istft) -> None:
    check_frames(layer.size, layer.hop)
    Fourier(layer.size).check()
    if len(layer.window) != layer.size:
        raise InvalidArgument(f"window has {len(layer.window)} values; the size is {layer.size}")
    if not (np.abs(layer.window) <= np.finfo(FLOAT32).max).all():
        raise InvalidArgument("window has a value that is not finite")


@dataclass(frozen=True, slots=True)
class LogMel:
    bins: int = 80
    like: str = "kaldi"
    rate: int = 16000

    @property
    def size(self) -> int:
        return self.rate * 25 // 1000

    @property
    def hop(self) -> int:
        return self.rate // 100

    def check(self) -> None:
        if not 1 <= self.bins <= _MOST_BINS:
            raise refuse("bins", self.bins, f"1 to {_MOST_BINS}")
        if not 1000 <= self.rate <= 1_000_000:
            raise refuse("rate", self.rate, "1,000 to 1,000,000 samples a second")
