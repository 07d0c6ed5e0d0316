"""What every layer is, and chains of them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .._arguments import options
from .._contract import layers
from .._contract.errors import InvalidArgument, refuse
from .._contract.graph import Graph, Input, State
from .._contract.pictures import Decode, Detections, TopK
from .._contract.saved import SavedModel
from .._contract.tensors import DType, Shape


class GraphPart(ABC):
    """A graph as a link of a chain. It can be described only once its inputs' shapes are known."""

    name: str | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    states: Sequence[str]
    fixed: Graph | None  # if no shape is open

    @abstractmethod
    def describe(self, shapes: Sequence[Shape]) -> Graph: ...

    def dtypes(self) -> Mapping[str, DType]:
        """Of its inputs and states. One that is left out is float32."""
        ports: list[Input | State] = [*self.fixed.inputs, *self.fixed.states] if self.fixed else []
        return {port.name: np.dtype(port.dtype) for port in ports}


Part: TypeAlias = layers.Layer | GraphPart


class Layer:
    """A description for `Device.load`. It holds its own copy of its weights."""

    _parts: tuple[Part, ...]
    _is_chain = False

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        precision: str = "float32",
        arithmetic: str = "float32",
    ) -> None:
        """Write a file for `Device.load`, or for a server's folder of models as NAME.neonrpc.

        It serves every board, and every later release. `precision` and `arithmetic` say how it is
        loaded; the file keeps the weights as they are. A graph's shapes must be fixed.
        """
        self._save(path, precision, arithmetic)

    def _save(
        self, path: str | os.PathLike[str], precision: str, arithmetic: str, rate: float = 0
    ) -> None:
        """`rate` is of the sound that it is meant for, if that is stated."""
        from .._wire.model_file import write_model  # `local` loads protobuf only for a file

        model = layers.Model(
            tuple(map(_fixed, self._parts)),
            precision=options.choice("precision", precision, layers.PRECISIONS),
            arithmetic=options.choice("arithmetic", arithmetic, layers.ARITHMETICS),
        )
        write_model(options.path("path", path), SavedModel(model, self._is_chain, rate))


def _fixed(part: Part) -> layers.Layer:
    if not isinstance(part, GraphPart):
        return part
    if part.fixed is None:
        raise InvalidArgument(
            "a saved graph's shapes are fixed, and this one's file leaves some open; give them to "
            f"from_onnx, as in shapes={{{part.inputs[0]!r}: (...)}}"
        )
    return part.fixed


class Sequential(Layer):
    """Layers that run one after another in a single call."""

    _is_chain = True

    def __init__(self, *layers: Layer) -> None:
        if not layers:
            raise InvalidArgument("Sequential needs at least one layer")
        for index, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                raise refuse(f"layer {index}", layer, "a neonrpc layer")
        self._parts = tuple(part for layer in layers for part in layer._parts)
        for index, part in enumerate(self._parts):
            if isinstance(part, Decode) and index > 0:
                raise InvalidArgument(f"layer {index} is Decode, which must come first")
            if isinstance(part, Detections | TopK) and index < len(self._parts) - 1:
                kind = type(part).__name__
                raise InvalidArgument(f"layer {index} is {kind}, which must come last")
            if not isinstance(part, GraphPart):
                continue
            if len(part.inputs) > 1:
                raise InvalidArgument(
                    f"layer {index} is a graph that is fed {', '.join(part.inputs)}; in a "
                    "Sequential it may be fed only one, so name the rest in state= or constants="
                )
            if len(part.outputs) > 1 and index < len(self._parts) - 1:
                raise InvalidArgument(
                    f"layer {index} is a graph with the outputs {', '.join(part.outputs)}; put it "
                    "last, or keep one with outputs="
                )
