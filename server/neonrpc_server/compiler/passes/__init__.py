"""The passes, in order. Each takes time in proportion to the graph."""

from collections.abc import Callable, Sequence

from ..graph import Graph
from ..target import Target
from .activations import recognise_activations
from .algorithms import choose_algorithms
from .bands import cut_into_bands
from .dequantise import dequantise_late
from .fold import fold_scales_and_shifts
from .fuse import fuse_epilogues, fuse_formulas, fuse_separable
from .halves import compute_in_halves
from .integers import compute_in_integers
from .lanes import add_lanes
from .levels import stay_in_levels
from .pack import pack_weights
from .pictures import fuse_pictures
from .pools import separate_max_pools
from .simplify import simplify
from .split import split_quantised_products
from .transformers import fuse_attention, fuse_norms
from .widen import widen_the_rest

Pass = Callable[[Graph, Target], Graph]

# These need the weights as the client has them, so they run once, when a model is loaded.
AT_LOAD: list[Pass] = [
    simplify,
    dequantise_late,
    stay_in_levels,
    compute_in_integers,
    split_quantised_products,
    dequantise_late,
    widen_the_rest,
    recognise_activations,
    fold_scales_and_shifts,
    compute_in_halves,
    pack_weights,
]
# These run first, on the layers that prepare a picture, for each size of it.
FOR_A_PICTURE: list[Pass] = [fuse_formulas, fuse_pictures]
# These run for each shape of input, on all of a chain's layers together.
FOR_A_SHAPE: list[Pass] = [
    add_lanes,
    choose_algorithms,
    separate_max_pools,
    fold_scales_and_shifts,
    fuse_norms,
    fuse_attention,
    fuse_epilogues,
    fuse_separable,
    fuse_formulas,
    cut_into_bands,
]
# The tests add one that verifies the graph.
observers: list[Callable[[Pass, Graph], None]] = []


def run_passes(passes: Sequence[Pass], graph: Graph, target: Target) -> Graph:
    for each in passes:
        target.meter.spend(0)
        graph = each(graph, target)
        for observe in observers:
            observe(each, graph)
    return graph
