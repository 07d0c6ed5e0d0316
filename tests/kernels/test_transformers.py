"""Layer normalisation, attention and GELU, each of which becomes one step."""

from functools import partial

import numpy as np
import pytest

from arrays import assert_close
from graphs import attention, gelu, layer_norm, written
from neonrpc._verify.graph_reference import run_graph
from neonrpc._verify.random_graphs import WrittenGraph


def check(device, write, *arrays):
    graph = written(write, *(x.shape for x in arrays))
    (got,) = device.load(WrittenGraph(graph))({f"x{i}": x for i, x in enumerate(arrays)}).values()
    assert_close(got, run_graph(graph, arrays)[0])


@pytest.mark.parametrize("centres", [True, False])
def test_layer_norm(device, random, centres):
    for shape in [(16,), (3, 17), (2, 40, 600)]:
        for count in range(3):
            affine = [random(shape[-1]) for _ in range(count)]
            check(device, partial(layer_norm, centres, affine), random(*shape) + 3)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth", "mask"),
    [
        ((), 8, 1, 1, None),
        ((1,), 70, 33, 5, (70, 33)),
        ((2, 3), 9, 50, 16, (2, 1, 1, 50)),
        ((4,), 31, 300, 19, (31, 1)),
    ],
)
def test_attention(device, random, heads, queries, keys, depth, mask):
    arrays = [
        random(*heads, queries, depth),
        random(*heads, keys, depth),
        random(*heads[1:], keys, 21),
    ]
    if mask:
        arrays.append(
            np.where(random(*mask) > 1, np.float32(-np.inf if mask[-1] > 1 else -9), random(*mask))
        )
    check(device, attention, *arrays)


def test_gelu(device, random):
    check(device, gelu, random(1000, scale=3))
