"""Values at which a quicker algorithm would give another answer."""

import numpy as np
import pytest

import neonrpc
from arrays import assert_close
from graphs import conv, layer, matmul
from neonrpc._contract import operators
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify import reference
from neonrpc._verify.random_graphs import WrittenGraph
from neonrpc_server.backend import native


@pytest.mark.parametrize("function", ["mul", "div"])
def test_a_small_scale_leaves_float16_its_three_digits(device, random, function):
    weight, x, factor = (
        random(256, 256, scale=1 / 16),
        random(4, 256),
        2.0 ** (-15 if function == "mul" else 15),
    )
    graph = layer(lambda b, x: b.apply(function, matmul(b, x, weight), factor), x.shape)
    got = device.load(graph, precision="float16")(x)
    assert reference.relative_error(got, x.astype(float) @ weight / 32768) < 1e-3


def bright_with_a_black_patch(random):
    x = random.bytes(1, 16, 56, 56).astype(np.float32)
    x[..., 13:30, 9:41] = 0
    return x, np.full((16, 16, 3, 3), 1 / 144, np.float32)


@pytest.mark.parametrize(
    "text", ["sqrt(y + 1e-5)", "log(y + 1e-5)", "(y + 1e-5)**0.75", "1 / (y + 1e-5)", "exp(-y)"]
)
def test_a_dark_pixel_beside_a_bright_one_keeps_its_digits(device, random, text):
    x, weight = bright_with_a_black_patch(random)
    chain = neonrpc.Sequential(
        neonrpc.Expression("x * x"),
        neonrpc.Conv2d(weight, padding=1),
        neonrpc.Expression(text.replace("y", "x")),
    )
    exact = reference.conv2d(x * x, weight, 0, (1, 1), 1).astype(np.float32)
    assert_close(device.load(chain)(x), device.evaluate(text, y=exact), 1e-4)


def test_a_root_at_the_next_step_rules_winograd_out_too(device, random):
    (x, weight), b = bright_with_a_black_patch(random), GraphBuilder()
    fed, state = b.new(x.shape), b.new(x.shape)
    states = {"energy": (state, conv(b, b.apply("mul", fed, fed), weight), None)}
    graph = WrittenGraph(b.finish({"x": fed}, states, {"y": b.apply("sqrt", state)}))
    got = device.load(graph).stream().feed([x, x])[1]
    assert_close(got, np.sqrt(reference.conv2d(x * x, weight, 0, (1, 1), 1)), 1e-4)


@pytest.mark.parametrize("groups", [1, 4])
def test_padding_times_an_infinite_weight_is_nan_in_every_kernel(device, groups):
    weight, x = np.ones((4, 4 // groups, 3, 3), np.float32), np.ones((1, 4, 1, 3), np.float32)
    weight[2, 0, 0, 0] = np.inf
    got = device.load(layer(lambda b, x: conv(b, x, weight, groups=groups), x.shape))(x)
    assert np.isnan(got).all((0, 2, 3)).tolist() == [False, False, True, False]


def test_a_convolution_of_one_column_may_be_mostly_padding(device, random):
    x, weight = random(1, 4, 1), random(1, 4, 1, 16)
    rule = operators.Convolve((1, 1), (1, 1), (0, 15, 0, 15), 1)
    got = device.load(layer(lambda b, x: b.emit(rule, x, weight), x.shape))(x)
    assert_close(got[0, 0], (x[0, :, 0] @ weight[0, :, 0])[::-1])


def test_magnitudes(random):
    for count in (1, 3, 16, 67):
        for odd in (1e-44, -3e38, 0.0, -0.0, np.inf, np.nan):
            values = random(count)
            values[random.between(0, count - 1)] = odd
            sizes = np.nan_to_num(abs(values), nan=np.inf, posinf=np.inf)
            assert native.magnitudes(values) == (
                sizes[sizes > 0].min(initial=np.inf),
                sizes.max(),
                odd == 0,
            )
