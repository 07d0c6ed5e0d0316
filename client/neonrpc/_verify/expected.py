"""A tensor's right value, with how far from it each element may be."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._contract.tensors import FLOAT32, Array

# Of the noisy runs. So few of them understate the noise at some of a million elements.
_DEVIATIONS = 12
_LOST = 0.03  # of a tensor's size: noise beyond it is no longer a small change
_AS_GOOD_AS_ZERO = 1e-30
_SMALLEST_CHANNEL = 16  # elements


class Miss(NamedTuple):
    """Shares of the channel's largest value, at the element that is furthest beyond its bound."""

    error: float
    bound: float
    at: tuple[int, ...]

    @property
    def is_wrong(self) -> bool:
        return self.error > self.bound


class Expected(NamedTuple):
    value: Array
    bound: Array
    is_noise: bool  # rounding alone changes it by much of its size

    @classmethod
    def of(cls, runs: Sequence[Array]) -> "Expected":
        """From a plain run and then the noisy ones."""
        plain = _finite(runs[0])
        changes = (_finite(run, plain) - plain for run in runs[1:])
        variance = sum(map(np.square, changes), np.zeros(plain.shape)) / max(len(runs) - 1, 1)
        slight = np.square(_LOST * plain + _AS_GOOD_AS_ZERO)
        # One wild element, as a quotient may have, must not excuse the others.
        is_noise = bool(variance.sum() > slight.sum() and (variance > slight).mean() > 0.25)
        if is_noise:  # the next run may stray where none of these did
            variance = np.full(plain.shape, variance.max())
        bound = np.minimum(_DEVIATIONS * np.sqrt(variance), np.finfo(FLOAT32).max)
        return cls(runs[0], np.asarray(bound, FLOAT32), is_noise)

    def _errors(self, got: Array) -> Array:
        """Infinite where a NaN or an infinity differs, and everywhere if the shape does."""
        if got.shape != self.value.shape:
            return np.full(self.value.shape, np.inf)
        is_same = (got == self.value) | (np.isnan(got) & np.isnan(self.value))
        differences = np.abs(_finite(got, np.inf) - _finite(self.value))
        return np.where(is_same, 0, np.where(np.isfinite(self.value), differences, np.inf))

    def miss(self, got: Array) -> Miss:
        if got.shape != self.value.shape or not got.size:
            return Miss(0 if got.shape == self.value.shape else np.inf, 0, ())
        errors, scales = self._errors(got), self._scales()
        with np.errstate(divide="ignore", invalid="ignore"):
            excess = np.where(errors > 0, errors / self.bound, 0)
        at = tuple(map(int, np.unravel_index(excess.argmax(), got.shape)))
        return Miss(float(errors[at] / scales[at]), float(self.bound[at] / scales[at]), at)

    def largest_error(self, got: Array) -> float:
        return float((self._errors(got) / self._scales()).max(initial=0))

    def _scales(self) -> Array:
        """The largest value in each element's channel, along whichever axis gives the least.

        So coordinates do not hide the scores beside them. Channels that stay below 1 share a
        scale, since any error would dwarf one that happens to be idle.
        """
        sizes = np.abs(_finite(self.value))
        largest = sizes.max(initial=0) or 1
        channels = (
            sizes.max(tuple(np.delete(range(sizes.ndim), axis)), keepdims=True)
            for axis, extent in enumerate(sizes.shape)
            if sizes.size >= _SMALLEST_CHANNEL * extent > 0
        )
        scales: Array = reduce(np.minimum, channels, np.full(sizes.shape, largest, float))
        return np.maximum(scales, min(largest, 1))


def _finite(x: Array, otherwise: Array | float = 0) -> Array:
    return np.where(np.isfinite(x), x.astype(float), otherwise)
