"""What scikit-learn's exporter writes around a network."""

import math
from collections.abc import Callable

import numpy as np

from ..._contract.tensors import FLOAT32
from ..._graph.builder import GraphBuilder
from ..._graph.values import Operand
from ..node import Node
from .indexing import gathered


def _scaler(w: GraphBuilder, node: Node) -> Operand:
    offset, scale = np.float32(node.get("offset", 0)), np.float32(node.get("scale", 1))
    centred = w.apply("sub", w.cast(node[0], FLOAT32), np.asarray(offset))
    return w.apply("mul", centred, np.asarray(scale))


def _extract(w: GraphBuilder, node: Node) -> Operand:
    x = node[0] if len(node[0].shape) > 1 else w.reshape(node[0], (1, *node[0].shape))
    return gathered(w, x, len(x.shape) - 1, w.reshape(node[1], (math.prod(node[1].shape),)))


RULES: dict[str, Callable[[GraphBuilder, Node], Operand]] = {
    "ml.ArrayFeatureExtractor": _extract,
    "ml.Scaler": _scaler,
}
