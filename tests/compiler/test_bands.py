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
from quantised_graphs import quantised_network

SHAPE, CACHE = (1, 4, 64, 64), 16 << 10  # the image is as large as four such shares


def two_convolutions(random, b, x):
    return conv(b, conv(b, x, random(4, 4, 5, 5)), random(4, 4, 5, 5), stride=2)


def test_each_row_is_computed_once_and_the_image_between_never_exists_whole(random):
    graph = after(cut_into_bands, partial(two_convolutions, random), SHAPE, cache_bytes=CACHE)
    nodes = running(graph, "Conv")
    first, second = ([n for n in nodes if n.operator.rule.stride[0] == stride] for stride in (1, 2))
    assert len(second) == 8
    assert [sum(n.outputs[0].shape[2] for n in own) for own in (first, second)] == [64, 32]
    assert nodes.index(second[0]) < nodes.index(first[-2])
    assert max(node.inputs[0].shape[2] for node in second) <= 11
    assert [n.operator.rule.padding[::2] for n in second] == [(2, 0), *[(0, 0)] * 6, (0, 1)]


def test_threads_share_larger_bands(random):
    write = partial(two_convolutions, random)
    assert kinds(after(cut_into_bands, write, SHAPE, cache_bytes=CACHE, threads=4)) == ["Conv"] * 2


@pytest.mark.parametrize(
    ("shape", "cache"), [(SHAPE, 2 * CACHE), ((2, *SHAPE[1:]), CACHE), ((1, 4, 16, 256), CACHE)]
)
def test_an_image_that_fits_a_batch_and_a_low_image_stay_whole(random, shape, cache):
    graph = after(cut_into_bands, partial(two_convolutions, random), shape, cache_bytes=cache)
    assert kinds(graph) == ["Conv", "Conv"]


def test_a_value_that_is_read_twice_ends_a_run(random):
    def write(b, x):
        return (y := conv(b, x, random(4, 4, 5, 5))), conv(b, y, random(4, 4, 5, 5))

    assert kinds(after(cut_into_bands, write, SHAPE, cache_bytes=CACHE)) == ["Conv", "Conv"]


def block_of_a_detector(random, b, x):
    y = conv(b, x, random(32, 8, 1, 1))
    half = b.slice(y, 1, range(16, 32))
    inner = conv(b, conv(b, half, random(16, 16, 3, 3)), random(16, 16, 3, 3))
    return conv(b, b.concat([y, b.apply("add", inner, half)], 1), random(8, 48, 1, 1))


def test_a_run_goes_through_tiles_shortcuts_and_concatenations(random):
    write = partial(block_of_a_detector, random)
    graph = after(cut_into_bands, write, (1, 8, 64, 64), cache_bytes=96 << 10)
    assert any(node.operator.tile for node in running(graph, "Conv"))
    assert all(node.outputs[0].shape[2] < 32 for node in running(graph)[:-1])


def space_to_depth(b, x):
    rows = [b.slice(x, 2, range(top, x.shape[2] - 1 + top, 2)) for top in (0, 1)]
    return b.concat([b.slice(y, 3, range(left, 64, 2)) for left in (0, 1) for y in rows], 1)


def stem_of_a_detector(random, b, x):
    return conv(b, space_to_depth(b, x), random(8, 32, 3, 3))


def test_a_concatenation_starts_a_run_only_if_a_window_follows(random):
    cut = partial(after, cut_into_bands, cache_bytes=3 * CACHE)
    graph = cut(partial(stem_of_a_detector, random), (1, 8, 64, 64))
    joined = [node.outputs[0] for node in running(graph, "Concat")[:-1]]
    assert max(y.shape[2] for y in joined) < 16
    graph = cut(lambda b, x: b.apply("tanh", space_to_depth(b, x)), (1, 8, 64, 64))
    assert len(running(graph, "Concat")) == 1


def results_by_cache(monkeypatch, graph, x, cache):
    """Whole, and in bands; and whether those differ in their steps."""
    results, steps = [], []
    for size in (1 << 30, cache):
        monkeypatch.setattr("neonrpc_server.engine.model.Target", partial(Target, cache_bytes=size))
        model = neonrpc.local(1).load(graph)
        ((program, _),) = model._residents.only.model.programs.values()
        results.append(model(x))
        steps.append(len(program.origins))
    return *results, steps[1] > steps[0]


@pytest.mark.parametrize("height", [61, 62, 64, 65])
def test_no_bit_of_tiles_or_of_levels_depends_on_the_bands(random, monkeypatch, height):
    x = random(1, 8, height, 64)
    x[0, 3, 40, 9] = np.inf
    for write, cache in (
        (partial(block_of_a_detector, random), 96 << 10),
        (partial(stem_of_a_detector, random), 3 * CACHE),
        (partial(quantised_network, random, np.int8), 4 << 10),
    ):
        x = x[:, :, : height - height % 4] if cache < CACHE else x
        whole, banded, is_cut = results_by_cache(monkeypatch, layer(write, x.shape), x, cache)
        assert is_cut
        assert_same_bits(banded, whole)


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
        x = random(1, 3, random.between(20, 90), 40)
        graph = layer(partial(any_stages, random), x.shape)
        whole, cut, is_cut = results_by_cache(monkeypatch, graph, x, random.pick(250, 500, 2000))
        assert_same_bits(cut, whole)
        assert np.isfinite(whole).all()
        banded += is_cut
    assert banded > 90
