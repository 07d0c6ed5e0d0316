"""A layer that a file or a server has described."""

from collections.abc import Sequence
from pathlib import Path

from .._contract.graph import Graph
from .._contract.saved import SavedModel
from .._contract.tensors import Shape
from .layer import GraphPart, Layer


class _FixedPart(GraphPart):
    def __init__(self, graph: Graph) -> None:
        self.name, self.fixed, self._graph = None, graph, graph
        self.inputs = [port.name for port in graph.inputs]
        self.outputs = [port.name for port in graph.outputs]
        self.states = [port.name for port in graph.states]

    def describe(self, shapes: Sequence[Shape]) -> Graph:
        return self._graph


class SavedLayer(Layer):
    def __init__(self, saved: SavedModel, name: str) -> None:
        model = saved.model
        self.name, self.precision, self.arithmetic = name, model.precision, model.arithmetic
        self._parts = tuple(_FixedPart(x) if isinstance(x, Graph) else x for x in model.layers)
        self._is_chain = saved.is_chain or len(model.layers) > 1

    @classmethod
    def read(cls, path: Path) -> "SavedLayer":
        from .._wire.model_file import read_model  # `local` loads protobuf only for a file

        return cls(read_model(path), path.stem)
