"""Data for a model whose owner gave none."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from .._arguments.tensors import as_typed
from .._contract.graph import Graph
from .._contract.tensors import INT32, INT64, Array
from .._runtime.made_up import made_up_inputs

Frame = dict[str, Array]


def _is_counter(x: Array) -> bool:
    """Or a length, or anything else that is not known to be an index."""
    return x.dtype in (INT32, INT64) and bool((x == 1).all())


def _padding_mask(like: Array) -> Array:
    mask = np.ones_like(like)
    if like.ndim:
        mask[..., like.shape[-1] - like.shape[-1] // 4 :] = 0
    return mask


def candidate_frames(graph: Graph, given: Mapping[str, Array], count: int) -> Iterator[list[Frame]]:
    """Seeded frames, from those that exercise a model most to those that most models accept.

    `given` has a leading axis of time, which overrides `count`.
    """
    count = min(map(len, given.values()), default=count)
    free = [port for port in graph.inputs if port.name not in given]
    has_integers = any(np.dtype(port.dtype) in (INT32, INT64) for port in free)
    has_floats = any(np.dtype(port.dtype).kind == "f" for port in free)
    longest = max([8, *(extent for port in graph.inputs for extent in port.shape[1:2])])

    def frame(index: int, random: np.random.Generator, low: float, most: int) -> Frame:
        arrays = made_up_inputs(graph, random, low)
        for name, x in arrays.items():
            if name in given:
                arrays[name] = as_typed(name, given[name][index, ...], x.dtype)
            elif "mask" in name.lower() and x.dtype.kind != "b":
                arrays[name] = _padding_mask(x)
            elif _is_counter(x):
                arrays[name] = np.asarray(random.integers(min(most, 1), most + 1, x.shape), x.dtype)
        return arrays

    # Floats below zero leave nothing to compare after a logarithm or a root.
    lows, mosts = (-1, 0.1) if has_floats else (-1,), (longest, 3, 1, 0) if has_integers else (1,)
    for low, most in product(lows, mosts):
        random = np.random.default_rng(0)
        yield [frame(index, random, low, most) for index in range(count)]
