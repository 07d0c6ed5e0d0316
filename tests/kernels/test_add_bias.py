import numpy as np
import pytest

import neonrpc
from arrays import EDGES


@pytest.mark.parametrize(
    "shape", [(0, 5), (3, 0), (4,), (2, 3, 7), (1500, 1001), *((2, width) for width in EDGES)]
)
def test_adds_to_the_chosen_columns(device, random, shape):
    x, width = random(*shape), int(np.prod(shape[1:]))
    for start, end in [(0, None), (random.between(0, width), random.between(0, width + 3))]:
        bias = random(width)
        expected = x.reshape(len(x), width).copy()
        expected[:, start:end] += bias[start:end]
        np.testing.assert_array_equal(
            device.add_bias(x, bias[:end], start, end), expected.reshape(shape)
        )


@pytest.mark.parametrize(
    ("bias", "start", "message"), [(4, -1, "start is -1"), (3, 0, "bias has shape")]
)
def test_mistakes_are_named(device, bias, start, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.add_bias(np.ones((2, 4)), np.ones(bias), start)
