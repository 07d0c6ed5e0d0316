import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits


@pytest.mark.parametrize("batch", [(), (1,), (3,)])
def test_steps_and_feeds_give_the_whole_sequence(device, random, batch):
    chain = neonrpc.Sequential(
        neonrpc.Dense(random(5, 7)),
        random.gru(7, 9),
        random.lstm(9, 6),
        neonrpc.Expression("x * g", g=random(6)),
    )
    model, x = device.load(chain), random(9, *batch, 5)
    y, (gru_state, (_, cell)) = model(x)
    with model.stream() as stream:
        assert_same_bits(
            np.concatenate(
                [[stream.step(x[0])], stream.feed(x[1:1]), stream.feed(x[1:8]), [stream.step(x[8])]]
            ),
            y,
        )
        assert_same_bits(stream.state[0], gru_state)
        assert_same_bits(stream.state[1][1], cell)


def test_starting_from_a_state_and_resetting(device, random):
    model, x, start = device.load(random.gru(3, 4)), random(5, 2, 3), random(1, 2, 4)
    with model.stream(start) as stream:
        stream.state[:] = 0  # only a copy
        assert_same_bits(stream.feed(x), model(x, start)[0])
        stream.reset()
        np.testing.assert_array_equal(stream.state, np.zeros((1, 2, 4), np.float32), strict=True)
        assert_same_bits(stream.feed(x[:, 0]), model(x[:, 0])[0])
        stream.reset(start)
        assert_same_bits(stream.state, start)


def test_feeds_and_states_too_large_for_one_message(device, random):
    model, x, start = device.load(random.gru(2, 2)), random(2, 150_000, 2), random(1, 150_000, 2)
    y, state = model(x, start)
    with model.stream(start) as stream:
        with pytest.raises(neonrpc.InvalidArgument):
            stream.feed(random(2, 150_000, 3))
        assert_same_bits(stream.feed(x), y)
        assert_same_bits(stream.state, state)


def test_a_refused_step_loses_nothing(device, random):
    model, x = device.load(random.gru(3, 4)), random(2, 3)
    with model.stream() as stream:
        stream.step(x[0])
        for bad, message in [
            (random(5), r"frame has shape \(5,\)"),
            (random(2, 3), "batch differs"),
        ]:
            with pytest.raises(neonrpc.InvalidArgument, match=message):
                stream.step(bad)
        with pytest.raises(neonrpc.InvalidArgument, match="state has shape"):
            stream.reset(random(7))
        assert_same_bits(stream.step(x[1]), model(x)[0][1])


def test_a_closed_stream_has_lost_its_state(device, random):
    with device.load(random.gru(3, 4)).stream() as stream:
        pass
    with pytest.raises(neonrpc.StateLost):
        stream.step(random(3))


def test_models_that_cannot_stream(device, random):
    both_ways = neonrpc.GRU(
        random(2, 3, 1),
        random(2, 3, 1),
        gate_order="zrn",
        reset_after=True,
        direction="bidirectional",
    )
    for layer, message in [
        (both_ways, "bidirectional"),
        (random.gru(1, 1, direction="reverse"), "reverse"),
    ]:
        with pytest.raises(neonrpc.InvalidArgument, match=message):
            device.load(layer).stream()
    across_time = device.load(neonrpc.Sequential(random.gru(3, 4), neonrpc.Softmax(axis=0)))
    with across_time.stream() as stream, pytest.raises(neonrpc.InvalidArgument, match="time axis"):
        stream.step(random(3))


def test_a_state_with_a_part_left_out_reads_back_whole(device, random):
    with device.load(random.lstm(3, 4)).stream((random(1, 5, 4), None)) as stream:
        assert_same_bits(stream.state[1], np.zeros((1, 5, 4), np.float32))


def test_a_model_without_state_steps_as_it_is_called(device, random):
    model, frames = device.load(neonrpc.Softmax(axis=0)), random(3, 5, 2)
    with model.stream() as stream:
        assert_same_bits(stream.step(frames[0]), model(frames[0]))
        assert_same_bits(stream.feed(frames), np.stack([model(frame) for frame in frames]))
        assert stream.feed(frames[:0]).shape == (0, 5, 2)
    with pytest.raises(neonrpc.InvalidArgument, match="no recurrent layer"):
        model.stream(frames)
