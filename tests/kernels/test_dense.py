import numpy as np
import pytest

import neonrpc
from arrays import assert_close, assert_same_bits
from neonrpc._verify.reference import ACTIVATIONS, wide


def check(device, random, rows, depth, columns):
    x, weight = random(*rows, depth), random(depth, columns, scale=max(depth, 1) ** -0.5)
    bias, activation = random.pick(None, random(columns)), random.pick(*ACTIVATIONS)
    got = device.dense(x, weight, bias, activation=activation)
    assert_close(got, ACTIVATIONS[activation](wide(x)[0] @ weight + (0 if bias is None else bias)))
    model = device.load(neonrpc.Dense(weight.T, bias, activation=activation, layout="OI"))
    for _ in range(2):  # resident weights are walked in alternate directions
        assert_same_bits(model(x), got)


@pytest.mark.parametrize(
    "rows", [(), (0,), (2, 3), *((count,) for count in (1, 2, 3, 4, 5, 6, 7, 11, 13))]
)
def test_sizes_around_each_tile(device, random, rows):
    for _ in range(10):
        check(device, random, rows, *random.edges(2))
    check(device, random, rows, 0, 17)
    check(device, random, rows, 5, 0)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1500, 1301), (121, 1029, 131), (241, 3, 1100)]
)
def test_sizes_beyond_each_block_on_several_threads(device, random, rows, depth, columns):
    check(device, random, (rows,), depth, columns)


def test_a_row_does_not_depend_on_its_batch(device, random):
    x, weight = random(7, 37), random(37, 70)
    assert_same_bits(device.dense(x, weight)[4], device.dense(x[4], weight))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((2, 5))}, r"x has shape \(2, 5\); expected a last axis of 3"),
        ({"weight": np.ones(3)}, "weight has shape"),
        ({"bias": np.ones(5)}, r"bias has shape \(5,\); expected \(4,\)"),
        ({"activation": "gelu"}, "activation is 'gelu'; expected one of identity"),
    ],
)
def test_mistakes_are_named(device, change, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        device.dense(**{"x": np.ones((2, 3)), "weight": np.ones((3, 4))} | change)
