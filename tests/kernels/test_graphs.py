"""Graphs as they travel, against NumPy. These need no ONNX, so they run on every build."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import neonrpc
from arrays import assert_close, assert_same_bits
from graphs import conv, layer
from neonrpc._contract import graph as wire
from neonrpc._contract import operators
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify.graph_reference import CURVES, run_graph
from neonrpc._verify.random_graphs import RandomGraph, WrittenGraph
from neonrpc._verify.reference import relative_error, ulp_error
from quantised_graphs import quantised_network


def one_node(rule, shape, *constants):
    writer = GraphBuilder()
    x = writer.new(shape)
    return writer.finish({"x": x}, {}, {"y": writer.emit(rule, x, *constants)})


def check(device, graph, x, tolerance=2e-5):
    assert_close(device.load(WrittenGraph(graph))(x), run_graph(graph, [x])[0], tolerance)


@pytest.mark.parametrize("part", range(4))
def test_random_graphs(device, random, part):
    for _ in range(20):
        graph = RandomGraph(random.generator).write(random.between(1, 16))
        x, state = random(2, *graph.inputs[0].shape)
        outputs, final = device.load(WrittenGraph(graph))(x, {"state": state})
        for got, exact in zip(
            [*outputs, final["state"]], run_graph(graph, [x, state]), strict=True
        ):
            assert relative_error(got, exact, least=1) < 1e-4


def test_the_largest_of_wide_windows(device, random):
    def pair(*choices):
        return random.pick(*choices), random.pick(*choices)

    for _ in range(25):
        rule = operators.Pool(
            kernel=pair(5, 6, 9),
            stride=pair(1, 1, 1, 2),
            dilation=pair(1, 1, 2),
            padding=pair(0, 2, 4) + pair(0, 2, 4),
            rounds_up=random.pick(True, False),
        )
        x = random(2, random.pick(3, 20), random.between(17, 22), random.between(17, 22))
        x[0, 0, 8, 8] = np.nan
        graph = one_node(rule, x.shape)
        np.testing.assert_array_equal(device.load(WrittenGraph(graph))(x), run_graph(graph, [x])[0])


def test_a_stream_gives_the_bits_of_single_calls(device, random):
    for _ in range(8):
        graph = RandomGraph(random.generator).write(8)
        model, frames = device.load(WrittenGraph(graph)), random(6, *graph.inputs[0].shape)
        expected, state = [], None
        for frame in frames:
            (y, _), state = model(frame, state)
            expected.append(y)
        with model.stream() as stream:
            got = [
                stream.step(frames[0])[0],
                *stream.feed(frames[1:4])[0],
                *stream.feed(frames[4:])[0],
            ]
            assert_same_bits(np.stack(got), np.stack(expected))
            assert_same_bits(stream.state["state"], state["state"])


@pytest.mark.parametrize("kind", CURVES)
def test_curves_over_the_whole_range(device, random, kind):
    x = np.concatenate([random.any_floats(3000), random(3000, scale=3), np.float32([0, np.nan])])
    graph = one_node(operators.Activation(kind, 0.25, 0.5), x.shape)
    got, (exact,) = device.load(WrittenGraph(graph))(x), run_graph(graph, [x])
    assert np.isnan(got[np.isnan(x)]).all()
    with np.errstate(all="ignore"):
        assert ((ulp_error(got, exact) <= 8) | (abs(got - exact) < 2e-7)).all()


@pytest.mark.parametrize("kernel", [3, 5, 7, 4])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_at_the_edges_of_its_blocks(device, random, kernel, stride):
    for channels, width in zip(random.edges(5), (1, 4, 9, 20, 37), strict=True):
        x, pad = random(2, channels, 5, width), kernel // 2
        rule = operators.Convolve((stride, stride), (1, 1), (pad,) * 4, channels)
        weights = random(channels, 1, kernel, kernel, scale=1 / kernel), random(channels)
        check(device, one_node(rule, x.shape, *weights), x)


def test_conv2d_with_groups_and_dilation(device, random):
    for _ in range(20):
        groups, dilation, stride = random.pick(1, 2, 5, 17), random.pick(1, 2, 3), random.pick(1, 2)
        weight = random(groups * random.pick(1, 2, 9), random.pick(1, 3), 3, 2, scale=0.3)
        x, bias = random(2, groups * weight.shape[1], 9, 11), random(len(weight))
        layer = neonrpc.Conv2d(
            weight, bias, groups=groups, dilation=dilation, stride=stride, padding=1
        )
        rule = operators.Convolve((stride,) * 2, (dilation,) * 2, (1,) * 4, groups)
        assert_close(
            device.load(layer)(x), run_graph(one_node(rule, x.shape, weight, bias), [x])[0]
        )


@pytest.mark.parametrize("kind", ["sum", "mean", "maximum", "minimum"])
def test_reductions(device, random, kind):
    for _ in range(15):
        x = random(*random.edges(2), random.pick(1, 3, 17, 300))
        axes = random.pick((0,), (1,), (2,), (0, 2), (0, 1, 2))
        check(
            device,
            one_node(operators.Reduce(kind, axes), x.shape),
            x,
            2e-5 * (1 + 30 * (kind == "sum")),
        )


@pytest.mark.parametrize(
    "rule",
    [
        operators.Reduce("maximum", (2, 3)),
        operators.Reduce("minimum", (1,)),
        operators.Pool(False, (2, 2), (1, 1), (1, 1), (1, 1, 0, 0)),
    ],
)
def test_extremes_keep_a_nan_and_work_below_zero(device, random, rule):
    x = -abs(random(1, 19, 5, 6)) - 1
    x[0, 3, 2, 2] = np.nan
    check(device, one_node(rule, x.shape), x, 0)


def test_reshape_lets_a_convolution_feed_a_gru(device, random):
    conv, gru, x = neonrpc.Conv2d(random(4, 1, 3, 3)), random.gru(24, 5), random(7, 1, 4, 5)
    chain = neonrpc.Sequential(conv, neonrpc.Reshape((0, -1)), gru)
    assert_close(device.load(chain)(x)[0], device.load(gru)(device.load(conv)(x).reshape(7, -1))[0])
    with pytest.raises(neonrpc.InvalidArgument, match=r"\(7, 1, 4, 5\).*\(3, -1\)"):
        device.load(neonrpc.Reshape((3, -1)))(x)


GATHER = one_node(operators.Gather(indices=np.int32([1, 0])), (2,))
RELU = one_node(operators.Apply("relu"), (2,))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (replace(RELU, nodes=(replace(RELU.nodes[0], inputs=(1,)),)), "value 1 is used"),
        (replace(RELU, nodes=(replace(RELU.nodes[0], inputs=(-1,)),)), "value -1 is used"),
        (replace(RELU, nodes=(replace(RELU.nodes[0], inputs=(0, 0)),)), "2 inputs"),
        (replace(RELU, outputs=(wire.Output("y", 7),)), "value 7"),
        (replace(RELU, states=(wire.State("s", (3,), 0),)), "state 's'"),
        (replace(GATHER, inputs=(wire.Input("x", (1,)),)), "out of range"),
        (replace(RELU, inputs=(wire.Input("x", (2**40, 2**40)),)), "beyond any"),
        (replace(RELU, nodes=RELU.nodes * 20000), "16384"),
    ],
)
def test_a_malformed_graph_is_refused(device, graph, message):
    with pytest.raises((neonrpc.InvalidArgument, neonrpc.LimitExceeded), match=message):
        device.load(WrittenGraph(graph))


@pytest.mark.parametrize("length", [4, 5, 8, 9, 16, 17, 33])
def test_every_other_element_up_to_the_very_last(device, random, length):
    x = random.any_floats(3 * (2 * length - 1)).reshape(3, -1)
    model = device.load(layer(lambda b, x: b.slice(x, 1, range(0, x.shape[1], 2)), x.shape))
    assert_same_bits(model(x), x[:, ::2])


def test_threads_that_cut_blocks_of_their_own_change_no_bit(random):
    weights = random(96, 8, 1, 1), random(96, 1, 3, 3), random(24, 96, 1, 1)

    def write(b, x):
        wide = b.apply("relu", conv(b, x, weights[0]))
        return conv(b, conv(b, wide, weights[1], groups=96), weights[2])

    x = random(1, 8, 101, 87)
    networks = layer(write, x.shape), layer(partial(quantised_network, random, np.int8), x.shape)
    for network in networks:
        assert_same_bits(*(neonrpc.local(threads).load(network)(x) for threads in (1, 3)))
