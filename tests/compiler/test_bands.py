"""Cutting into bands: the graph that it gives, and that no bit depends on it."""

from functools import partial

import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from graphs import after, conv, kinds, layer, running
from neonrpc._contract import operators
from neonrpc_server.compiler.passes import cut_into_bands
from neonrpc_server.compiler.target import Target

SHAPE, CACHE = (1, 4, 64, 16), 16 << 10  # the image is as large as the cache


def two_convolutions(random, b, x):
    return conv(b, conv(b, x, random(4, 4, 5, 5)), random(4, 4, 5, 5), stride=2)


def test_each_row_is_computed_once_and_the_image_between_never_exists_whole(random):
    graph = after(cut_into_bands, partial(two_convolutions, random), SHAPE, cache_bytes=CACHE)
    nodes = running(graph, "Conv")
    first, second = ([n for n in nodes if n.operator.rule.stride[0] == stride] for stride in (1, 2))
    assert len(first) == len(second) == 6
    assert [sum(n.outputs[0].shape[2] for n in own) for own in (first, second)] == [64, 32]
    assert nodes[:4] == [first[0], second[0], first[1], second[1]]
    assert max(node.inputs[0].shape[2] for node in second) <= 15
    assert [n.operator.rule.padding[::2] for n in second] == [(2, 0), *[(0, 0)] * 4, (0, 1)]


@pytest.mark.parametrize(
    ("shape", "cache"), [(SHAPE, 2 * CACHE), ((2, *SHAPE[1:]), CACHE), ((1, 4, 16, 64), CACHE)]
)
def test_an_image_that_fits_a_batch_and_a_low_image_stay_whole(random, shape, cache):
    graph = after(cut_into_bands, partial(two_convolutions, random), shape, cache_bytes=cache)
    assert kinds(graph) == ["Conv", "Conv"]


def test_a_value_that_is_read_twice_ends_a_run(random):
    def write(b, x):
        return (y := conv(b, x, random(4, 4, 5, 5))), conv(b, y, random(4, 4, 5, 5))

    assert kinds(after(cut_into_bands, write, SHAPE, cache_bytes=CACHE)) == ["Conv", "Conv"]


def test_winograds_tiles_are_not_cut(random):
    def write(b, x):
        return conv(b, conv(b, x, random(32, 32, 3, 3)), random(32, 32, 3, 3))

    assert kinds(after(cut_into_bands, write, (1, 32, 48, 48), cache_bytes=CACHE)) == ["Conv"] * 2


def any_stages(random, b, x):
    for _ in range(random.between(2, 4)):
        taps, channels = random.pick(1, 2, 3, 5), x.shape[1]
        stride = (random.between(1, min(taps, 2)), 1)
        padding = (random.between(0, taps - 1), 0, random.between(0, taps - 1), 0)
        if random.pick(True, False):
            flags = (random.pick(True, False) for _ in range(3))
            x = b.emit(operators.Pool(next(flags), (taps, 1), stride, (1, 1), padding, *flags), x)
        else:
            groups = random.pick(1, channels)
            weight = random(channels, channels // groups, taps, 1, scale=0.4)
            x = b.emit(
                operators.Convolve(stride, (1, 1), padding, groups), x, weight, random(channels)
            )
    return x


def test_no_bit_depends_on_the_bands(random, monkeypatch):
    banded = 0
    for _ in range(120):
        x = random(1, 3, random.between(20, 90), 5)
        graph, results = layer(partial(any_stages, random), x.shape), []
        for cache in (1 << 30, random.pick(64, 400, 1500)):
            monkeypatch.setattr(
                "neonrpc_server.engine.model.Target", partial(Target, cache_bytes=cache)
            )
            model = neonrpc.local(1).load(graph)
            ((program, _),) = model._residents.only.model.programs.values()
            results.append((model(x), len(program.origins)))
        assert_same_bits(results[1][0], results[0][0])
        banded += results[1][1] > results[0][1]
        assert np.isfinite(results[0][0]).all()
    assert banded > 90
