"""This client against the last release's server."""

from pathlib import Path

import numpy as np
import pytest

import neonrpc
import surface
import tour
from neonrpc._contract.features import FEATURES
from releases import released, run_released
from servers import Server


@pytest.fixture(scope="module")
def old():
    with Server(env=released("server")) as server, server.connect() as device:
        assert device.info().features == ()
        yield device


def test_a_released_program_gets_the_same_answers(old):
    tour.assert_same(list(tour.tour(old)), list(tour.tour(neonrpc.local())))


@pytest.mark.parametrize(
    "layer",
    [
        neonrpc.Reshape([-1]),
        neonrpc.Conv2d(np.ones((2, 2, 3, 3)), dilation=2),
        neonrpc.LSTM.from_keras(np.ones((2, 1, 4)), recurrent_activation="hard_sigmoid"),
    ],
)
def test_what_it_lacks_is_named(old, layer):
    with pytest.raises(neonrpc.Error, match="too old for"):
        old.load(layer)


def test_an_older_replica_is_not_trusted_for_a_newer_ones_features(old):
    old._transport._features = tuple(FEATURES)  # as if another replica had answered Info
    with pytest.raises(neonrpc.Error, match="too old for a Conv2d"):
        old.load(neonrpc.Conv2d(np.ones((64, 64, 3, 3)), dilation=2))


def test_it_is_never_silently_given_float32(old):
    for features in ((), tuple(FEATURES)):
        old._transport._features = features
        with pytest.raises(neonrpc.Error, match="too old for float16 and int8"):
            old.load(neonrpc.Dense(np.ones((256, 256))), precision="int8")


def test_closing_a_model_is_harmless(old):
    with old.load(neonrpc.Softmax()) as model:
        assert model([0, 0]).tolist() == [0.5, 0.5]


def test_the_kept_surface_is_the_releases():
    kept = Path(surface.__file__).parent / "service/released_surface.txt"
    assert run_released("server", surface.__file__) == kept.read_text()
