"""What a server says that it has, and what a model needs of that."""

import re
from collections.abc import Iterable
from typing import get_args

from .graph import Graph
from .layers import Model, PictureLayer, SoundLayer
from .operators import Activation, Cast, Operator
from .results import Info
from .tensors import DTYPES

MODEL_FEATURES = ("digests", "types")  # that this client needs for any model
HALF_ARITHMETIC = "fp16"  # among the processor's features
_NAMES = {
    kind: re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__).lower() for kind in get_args(Operator)
} | {Activation: "curve"}  # as Node in neonrpc.proto has them
OPERATORS = tuple(sorted(_NAMES.values()))
DTYPE_NAMES = tuple(dtype.name for dtype in DTYPES)


def missing_features(features: Iterable[str]) -> list[str]:
    return [f"the feature {name}" for name in sorted(set(MODEL_FEATURES).difference(features))]


def missing_for(model: Model, info: Info) -> list[str]:
    """What the server lacks, for a message."""
    if missing := missing_features(info.features):
        return missing
    needs = {
        "arithmetic": model.arithmetic != "float32",
        "pictures": any(isinstance(layer, PictureLayer) for layer in model.layers),
        "sound": any(isinstance(layer, SoundLayer) for layer in model.layers),
    }
    if lacking := [name for name, needed in needs.items() if needed and name not in info.features]:
        return [f"the feature {name}" for name in lacking]
    graphs = [layer for layer in model.layers if isinstance(layer, Graph)]
    rules = [node.operator for graph in graphs for node in graph.nodes]
    operators = {_NAMES[type(rule)] for rule in rules}
    dtypes = {rule.dtype for rule in rules if isinstance(rule, Cast)}
    for graph in graphs:
        dtypes.update(each.dtype.name for each in graph.fed_types())
        dtypes.update(dtype.name for dtype in {each.dtype for each in graph.constants})
    return [
        *(f"the operator {name}" for name in sorted(operators.difference(info.operators))),
        *(f"the type {name}" for name in sorted(dtypes.difference(info.dtypes))),
    ]
