"""A model as a file keeps it, and as a server describes one of its folder's."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from .contents import with_tensors
from .graph import Graph
from .layers import Layer, Model

SUFFIX = ".neonrpc"
_NO_WEIGHTS = np.empty(0, np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class SavedModel:
    model: Model
    is_chain: bool = False
    rate: float = 0.0  # samples a second; 0 if it is not stated


@dataclass(frozen=True, slots=True, eq=False)
class Description:
    """All that a client needs in order to call a model. New weights leave it as it was."""

    outline: SavedModel
    outline_id: str = ""


def describe(saved: SavedModel) -> Description:
    layers = tuple(map(_outline, saved.model.layers))
    outline = replace(saved, model=replace(saved.model, layers=layers))
    return Description(outline, hashlib.sha256(repr(outline).encode()).hexdigest()[:16])


def _outline(layer: Layer) -> Layer:
    if not isinstance(layer, Graph):
        return with_tensors(layer, lambda tensor: _NO_WEIGHTS)
    states = tuple(replace(state, initial=None) for state in layer.states)
    return Graph(layer.inputs, states, outputs=layer.outputs)
