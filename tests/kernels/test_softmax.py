import numpy as np
import pytest

import neonrpc
from arrays import EDGES, assert_close
from neonrpc._verify.reference import softmax


@pytest.mark.parametrize(
    "shape", [(0, 3), (2, 0), (3, 257), (700, 900), *((2, size, 3) for size in EDGES)]
)
def test_each_axis(device, random, shape):
    x = random(*shape, scale=10) + 1000
    for axis in range(-1, len(shape) - 1):
        assert_close(device.softmax(x, axis), softmax(x, axis), 1e-6)


def test_long_sums_do_not_drift(device):
    for shape in [(300_000,), (60_000, 2)]:
        x = np.full(shape, 0.3, np.float32)
        x[0] = 1
        np.testing.assert_allclose(device.softmax(x, 0), softmax(x, 0), rtol=1e-6)


def test_spread_logits(device):
    np.testing.assert_allclose(
        device.softmax([8, 18, 28, 38, 48])[-2:], [4.5398e-5, 0.9999546], rtol=1e-5
    )


def test_masked_and_broken_rows(device):
    got = device.softmax([[0, -np.inf, 0], [1, np.nan, 2], [-3e38, 3e38, 0]])
    np.testing.assert_array_equal(got, [[0.5, 0, 0.5], [np.nan] * 3, [0, 1, 0]])


def test_a_missing_axis_is_named(device):
    with pytest.raises(neonrpc.InvalidArgument, match="axis is 2"):
        device.softmax(np.ones((2, 3)), axis=2)
