import itertools

import numpy as np
import pytest

import neonrpc
from arrays import EDGES, assert_close
from neonrpc._verify import reference


def gru_arguments(random, batch, size):
    scale = max(size, 1) ** -0.5
    return {
        "gates": random(batch, 3 * size),
        "hidden": random(batch, size, scale=0.5),
        "gate_weight": random(size, 2 * size, scale=scale),
        "state_weight": random(size, size, scale=scale),
        "bias": random(3 * size),
    }


def check_gru(device, arguments):
    before = arguments["gates"].copy()
    for got, expected in zip(
        device.gru_step(**arguments, return_gates=True),
        reference.gru_step(**arguments),
        strict=True,
    ):
        assert_close(got, expected)
    np.testing.assert_array_equal(arguments["gates"], before)


@pytest.mark.parametrize(
    ("gate", "candidate"), list(itertools.product(reference.ACTIVATIONS, repeat=2))
)
def test_gru_activations_and_modes(device, random, gate, candidate):
    for origin_mode, batch in itertools.product([False, True], [1, 2, 7]):
        rules = {"origin_mode": origin_mode, "gate_activation": gate, "activation": candidate}
        check_gru(device, gru_arguments(random, batch, random.pick(*EDGES)) | rules)


@pytest.mark.parametrize(("batch", "size"), [(0, 4), (3, 0), (1, 300), (301, 130)])
def test_gru_empty_and_large(device, random, batch, size):
    check_gru(device, gru_arguments(random, batch, size))


def test_gru_without_a_state_skips_the_weights(device, random):
    arguments = gru_arguments(random, 3, 9)
    expected = reference.gru_step(**arguments | {"hidden": np.zeros((3, 9))})[0]
    arguments["gate_weight"][:] = np.nan
    assert_close(device.gru_step(**arguments | {"hidden": None}), expected)


@pytest.mark.parametrize("name", ["gates", "hidden", "gate_weight", "state_weight", "bias"])
def test_gru_names_the_wrong_shape(device, random, name):
    arguments = gru_arguments(random, 2, 4)
    with pytest.raises(neonrpc.InvalidArgument, match=f"^{name} has shape"):
        device.gru_step(**arguments | {name: arguments[name][..., 1:]})


@pytest.mark.parametrize(
    ("batch", "size"), [(0, 3), (2, 0), (270, 130), *zip(itertools.cycle([1, 2, 7]), EDGES)]
)
def test_lstm(device, random, batch, size):
    weight = random(size, 4 * size, scale=max(size, 1) ** -0.5)
    arguments = (
        random(batch, 4 * size),
        random(batch, size),
        random(batch, size),
        weight,
        random(4 * size),
    )
    for rules in ({}, {"peepholes": random(3, size), "cell_clip": 0.6}):
        for got, expected in zip(
            device.lstm_step(*arguments, **rules),
            reference.lstm_step(*arguments, **rules),
            strict=True,
        ):
            assert_close(got, expected)


def test_lstm_saturated_gates(device):
    hidden, cell = device.lstm_step([[200, 200, -200, 200]], None, [[1]], np.zeros((1, 4)))
    assert cell == 1
    assert_close(hidden, [[0.7616]], 1e-4)


@pytest.mark.parametrize("clip", [0, -1, np.nan])
def test_lstm_refuses_a_clip_that_is_not_positive(device, clip):
    with pytest.raises(neonrpc.InvalidArgument, match="cell_clip"):
        device.lstm_step(np.ones((1, 4)), None, None, np.ones((1, 4)), cell_clip=clip)
