"""Seeded inputs, and comparisons."""

import numpy as np

import neonrpc

# Below, at and above a vector, a panel and a group of four vectors, on every back end.
EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]


class Random:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def __call__(self, *shape, scale=1.0):
        return np.asarray(scale * self.generator.standard_normal(shape), np.float32)

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def edges(self, count):
        return [self.pick(*EDGES) for _ in range(count)]

    def between(self, low, high):
        return int(self.generator.integers(low, high + 1))

    def bytes(self, *shape):
        return self.generator.integers(0, 256, shape, np.uint8)

    def any_floats(self, count):
        """Every bit pattern is as likely as any other."""
        return self.generator.integers(0, 2**32, count, np.uint32).view(np.float32)

    def gru(self, inputs, size, **options):
        weights = (
            self(3 * size, inputs, scale=inputs**-0.5),
            self(3 * size, size, scale=size**-0.5),
            self(3 * size),
        )
        return neonrpc.GRU(*weights, gate_order="rzn", reset_after=True, **options)

    def lstm(self, inputs, size, **options):
        weights = (
            self(4 * size, inputs, scale=inputs**-0.5),
            self(4 * size, size, scale=size**-0.5),
            self(4 * size),
        )
        return neonrpc.LSTM(*weights, gate_order="ifgo", **options)


def assert_close(got, expected, tolerance=2e-5):
    assert (got.dtype, got.shape) == (np.float32, np.shape(expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def assert_same_bits(got, expected):
    """NaN payloads aside."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    canonical = [np.where(np.isnan(array), np.float32("nan"), array) for array in (got, expected)]
    np.testing.assert_array_equal(*(array.view(np.uint32) for array in canonical))
