"""One stream with lanes against a stream for each lane."""

import numpy as np
import pytest

import neonrpc
from arrays import assert_close, assert_same_bits
from neonrpc._contract import operators
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify.random_graphs import RandomGraph, WrittenGraph


def alone(model, frames):
    """[time, lanes, ...] from a stream for each lane."""
    ys = [model.stream().feed(own) for own in frames.swapaxes(0, 1)]
    return np.stack([y[0] if isinstance(y, tuple) else y for y in ys], 1)


def test_random_graphs(device, random):
    for _ in range(25):
        graph, lanes = (
            RandomGraph(random.generator).write(random.between(1, 12)),
            random.pick(1, 2, 3),
        )
        model, frames = device.load(WrittenGraph(graph)), random(2, lanes, *graph.inputs[0].shape)
        with model.stream(lanes=lanes) as stream:
            got = np.stack([stream.step(frames[0])[0], *stream.feed(frames[1:])[0]])
            assert stream.state["state"].shape == frames.shape[1:]
        assert_close(got, alone(model, frames), 1e-4)


def test_weights_that_differ_between_lanes(device, random):
    writer = GraphBuilder()
    x = writer.new((2, 2, 3, 3))
    y = writer.emit(operators.Convolve((1, 1), (1, 1), (1, 1, 1, 1), 1), x, x)
    model, frames = (
        device.load(WrittenGraph(writer.finish({"x": x}, {}, {"y": y}))),
        random(2, 3, *x.shape),
    )
    assert_same_bits(model.stream(lanes=3).feed(frames), alone(model, frames))


def chains(random):
    conv = neonrpc.Conv2d(random(2, 1, 3, 3))
    dense, softmax = neonrpc.Dense(random(6, 4)), neonrpc.Softmax()
    return [
        (
            neonrpc.Sequential(dense, random.lstm(4, 5), neonrpc.Expression("x*a", a=random(5))),
            (6,),
        ),
        (neonrpc.Sequential(conv, neonrpc.Reshape((0, -1)), random.gru(8, 3), softmax), (1, 4, 4)),
        (neonrpc.Sequential(dense, softmax), (2, 6)),
    ]


def test_chains(device, random):
    for chain, shape in chains(random):
        model, frames = device.load(chain), random(4, 3, *shape)
        with model.stream(lanes=3) as stream:
            got = np.stack([stream.step(frames[0]), *stream.feed(frames[1:])])
        assert_same_bits(got, alone(model, frames))


def test_a_reset_for_each_lane(device, random):
    model, frames = device.load(random.gru(4, 5)), random(3, 4, 4)
    with model.stream(lanes=4) as stream:
        assert_same_bits(stream.state, np.zeros((1, 4, 5), np.float32))
        stream.feed(frames)
        before, given = stream.state, random(1, 4, 5)
        stream.reset(lanes=[3])
        stream.reset(lanes=[])
        stream.reset(given, lanes=np.array([0]))
        stream.reset(given[:, 3:], lanes=1)
        expected = np.stack(
            [given[:, 0], given[:, 3], before[:, 2], np.zeros((1, 5), np.float32)], 1
        )
        assert_same_bits(stream.state, expected)
        assert_same_bits(stream.feed(frames), model(frames, expected)[0])


def test_a_graphs_lane_is_reset(device, random):
    graph = RandomGraph(random.generator).write(1)
    state = {"state": random(3, *graph.inputs[0].shape)}
    with device.load(WrittenGraph(graph)).stream(state, lanes=3) as stream:
        stream.reset(lanes=[1])
        state["state"][1] = 0
        assert_same_bits(stream.state["state"], state["state"])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model: model.stream(lanes=0), "positive"),
        (lambda model: model.stream(lanes=5000), "limit is 1024"),
        (lambda model: model.stream(lanes=2).step(np.ones((3, 4))), r"\(3, 4\).*2 lanes"),
        (lambda model: model.stream(lanes=4).step(np.ones(4)), r"\(4,\)"),
        (lambda model: model.stream(np.ones((1, 3, 5)), lanes=2), r"\(1, 3, 5\).*\(1, 2, 5\)"),
        (lambda model: model.stream(lanes=2).reset(lanes=[2]), "0 to 1"),
        (lambda model: model.stream(lanes=2).reset(lanes=[True, False]), "0 to 1"),
        (lambda model: model.stream(lanes=3).reset(np.ones((1, 2, 5)), lanes=[0]), r"\(1, 1, 5\)"),
        (lambda model: model.stream().reset(lanes=[0]), "without lanes="),
    ],
)
def test_mistakes_are_named(device, random, use, message):
    with pytest.raises((neonrpc.InvalidArgument, neonrpc.LimitExceeded), match=message):
        use(device.load(random.gru(4, 5)))
