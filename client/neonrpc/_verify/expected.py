"""A tensor's right value, with how far from it each element may be."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._contract.tensors import BYTES, FLOAT16, FLOAT32, Array

# Of the noisy runs. So few of them understate the noise at some of a million elements.
DEVIATIONS = 12
_LOST = 0.03  # of a tensor's size: noise beyond it is no longer a small change
_AS_GOOD_AS_ZERO = 1e-30
_SMALLEST_CHANNEL = 16  # elements
_SPREADS, _FEWEST_FOR_A_SPREAD = 3, 64  # times the noisy runs' distance; elements
_ANY = np.finfo(FLOAT32).max


class Miss(NamedTuple):
    """Shares of the channel's largest value, at the element that is furthest beyond its bound.

    Those of integers are plain differences.
    """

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
    distance: float = np.inf  # a bound on the root of the mean squared error

    @classmethod
    def of(cls, runs: Sequence[Array], is_quantised: bool = False) -> "Expected":
        """From a plain run and then the noisy ones, which may each have rounded to other steps."""
        if runs[0].dtype.kind != "f" and not (is_quantised and runs[0].dtype in BYTES):
            is_open = np.any([run != runs[0] for run in runs], 0)
            return cls(runs[0], np.where(is_open, _ANY, FLOAT32.type(0)), False)
        plain = _finite(runs[0])
        changes = (_finite(run, plain) - plain for run in runs[1:])
        variance = sum(map(np.square, changes), np.zeros(plain.shape)) / max(len(runs) - 1, 1)
        slight = np.square(_LOST * plain + _AS_GOOD_AS_ZERO)
        # One wild element, as a quotient may have, must not excuse the others.
        is_noise = bool(variance.sum() > slight.sum() and (variance > slight).mean() > 0.25)
        distance = np.inf
        if is_quantised and plain.size >= _FEWEST_FOR_A_SPREAD:
            distance = _SPREADS * float(np.sqrt(variance.mean()))
        if is_noise or is_quantised:  # the next run may stray where none of these did
            variance = np.full(plain.shape, variance.max(initial=0))
        bound = np.minimum(DEVIATIONS * np.sqrt(variance), _ANY)
        return cls(runs[0], np.asarray(bound, FLOAT32), is_noise, distance)

    @classmethod
    def among(cls, runs: Sequence[Array], got: Array) -> "Expected":
        """Of integers. Either side of a tie is right; with more sides than two, anything is."""
        sides = 1 + np.count_nonzero(np.diff(np.sort(runs, 0), axis=0), 0)
        value = np.where(np.any([run == got for run in runs], 0), got, runs[0])
        return cls(value, np.where(sides > 2, _ANY, FLOAT32.type(0)), False)

    def in_float16(self) -> "Expected":
        """For a result that is rounded to it at the end."""
        with np.errstate(over="ignore"):
            rounded = self.value.astype(FLOAT16)
            step = np.maximum((np.abs(_finite(self.value)) + self.bound) * 2.0**-11, 2.0**-25)
            bound = np.asarray(np.minimum(self.bound + step, _ANY), FLOAT32)
        value = np.where(np.isfinite(rounded), self.value, rounded)
        return Expected(value, bound, self.is_noise, self.distance + float(step.max(initial=0)))

    def _errors(self, got: Array) -> Array:
        """Infinite where a NaN or an infinity differs, and everywhere if the shape does."""
        if got.shape != self.value.shape:
            return np.full(self.value.shape, np.inf)
        if self.value.dtype.kind != "f":  # float64 cannot tell all int64s apart
            differences = np.maximum(np.abs(_finite(got) - _finite(self.value)), 1)
            return np.where(got == self.value, 0, differences)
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
        if excess[at] <= 1 and (distance := np.sqrt(np.square(errors).mean())) > self.distance:
            return Miss(float(distance / scales[at]), float(self.distance / scales[at]), at)
        return Miss(float(errors[at] / scales[at]), float(self.bound[at] / scales[at]), at)

    def largest_error(self, got: Array) -> float:
        return float((self._errors(got) / self._scales()).max(initial=0))

    def _scales(self) -> Array:
        """The largest value in each element's channel, along whichever axis gives the least.

        So coordinates do not hide the scores beside them. Channels that stay below 1 share a
        scale, since any error would dwarf one that happens to be idle.
        """
        if self.value.dtype.kind != "f":
            return np.ones(self.value.shape)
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
