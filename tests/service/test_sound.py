"""The forms that samples come in, and what the layers of sound refuse."""

from dataclasses import replace

import numpy as np
import pytest

import neonrpc
from graphs import layer
from neonrpc import ISTFT, STFT, Frames, LogMel, Reshape, Sequential
from neonrpc._contract.abilities import missing_for
from neonrpc._contract.layers import Model
from neonrpc._contract.requests import Run


def test_int16_is_scaled_however_it_comes(remote):
    x = np.int16([-32768, 16384, 1, 32767])
    model = remote.load(Sequential(Reshape((-1,)), Frames(2, 2)))
    for given in (x, x[:, None], x.astype(">i2"), x.repeat(2)[::2], (x / 32768).tolist()):
        assert model(given)[0].ravel().tolist() == (x / 32768).tolist()
    for given in (x.astype(np.int32), x.tolist(), x.astype(np.uint8)):
        with pytest.raises(neonrpc.InvalidArgument, match="floats from -1 to 1, or int16"):
            model(given)


def test_only_samples_travel_as_int16(remote):
    model, x = remote.load(Reshape((-1,))), np.int16([1, 2])
    assert model(x).tolist() == [1, 2]
    with pytest.raises(neonrpc.InvalidArgument, match="x is int16"):
        model._residents.only.run(model._settings, Run(x))


def around_three_frames():
    return Sequential(Frames(6, 4), layer(lambda w, x: w.reduce("sum", x, (0,)), (3, 6)))


def test_a_graph_runs_for_as_many_frames_as_it_takes(remote, random):
    x = random(36)
    frames = remote.load(Frames(6, 4))(x)[0]
    y, (state,) = remote.load(around_three_frames())(x)
    np.testing.assert_allclose(y, frames.reshape(3, 3, 6).sum(1), atol=1e-6)
    np.testing.assert_array_equal(state, x[-2:])


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Frames(4, 5), (), "hop is 5"),
        (lambda: Frames(0, 0), (), "size is 0"),
        (lambda: Frames(8, 4), (6,), "a whole number of hops of 4"),
        (lambda: STFT(8, 4), (8, 2), "one axis of samples"),
        (lambda: STFT(8, 4, window="blackman"), (), "one of hann"),
        (lambda: STFT(8, 4, window=np.ones(7)), (), r"window has shape \(7,\)"),
        (lambda: STFT(2, 1, window=[1, np.nan]), (), "not finite"),
        (lambda: ISTFT(8, 8), (), "cannot be undone"),
        (lambda: ISTFT(512, 511), (), "cannot be undone"),
        (lambda: ISTFT(4, 2, window=[1, 0, 1, 0]), (), "loses sample 1"),
        (lambda: ISTFT(8, 4), (3, 4, 2), r"\[frames, 5, 2\]"),
        (lambda: LogMel(rate=16), (), "rate is 16"),
        (lambda: LogMel(0), (), "bins is 0"),
        (around_three_frames, (16,), "a multiple of the 12 samples"),
    ],
)
def test_mistakes_are_named(remote, make, shape, message):
    with pytest.raises(neonrpc.InvalidArgument, match=message):
        remote.load(make())(np.zeros(shape))


def test_limits():
    with pytest.raises(neonrpc.LimitExceeded, match="65536 samples"):
        STFT(1 << 40, 1)
    with pytest.raises(neonrpc.LimitExceeded, match="prime factor 2053"):
        STFT(2053, 1)


@pytest.mark.parametrize(("kind", "feature"), [(LogMel(), "sound"), (neonrpc.TopK(1), "pictures")])
def test_an_older_server_is_told_by_its_features(remote, kind, feature):
    info, model = remote.info(), Model(kind._parts)
    older = replace(info, features=tuple(set(info.features) - {feature}))
    assert (missing_for(model, info), missing_for(model, older)) == ([], [f"the feature {feature}"])
