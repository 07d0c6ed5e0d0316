"""Whole models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from .._contract import graph
from .._contract.tensors import DType, Shape
from .._extras import import_extra
from .layer import GraphPart, Layer

if TYPE_CHECKING:
    from .._onnx.importer import Importer


class OnnxPart(GraphPart):
    def __init__(self, importer: "Importer") -> None:
        self.importer, ports = importer, importer.ports
        self.name, self.fixed, self.outputs = importer.name, importer.fixed, ports.outputs
        self.inputs = [port.name for port in ports.fed]
        self.states = [port.name for port in ports.states]

    def describe(self, shapes: Sequence[Shape]) -> graph.Graph:
        return self.importer.describe(shapes)

    def dtypes(self) -> Mapping[str, DType]:
        ports = (*self.importer.ports.fed, *self.importer.ports.states)
        return {port.name: port.dtype for port in ports if port.dtype is not None}


class Graph(Layer):
    """A whole model, made by `Graph.from_onnx`. Print it to see its inputs, outputs and nodes."""

    _part: OnnxPart

    def __init__(self) -> None:
        raise TypeError("a Graph is made by Graph.from_onnx(path)")

    @classmethod
    def from_onnx(
        cls,
        path_or_model: Any,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
        state: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> "Graph":
        """From an ONNX file or an onnx.ModelProto.

        `shapes` fixes what the file leaves open; what stays open is taken from each call.
        `constants` gives inputs that never change. `state` maps an input to the output that feeds
        it at the next step. `outputs` keeps only these tensors, which may be inner ones.
        """
        import_extra("onnx", "onnx", "from_onnx")
        from .._onnx.importer import Importer

        made = cls.__new__(cls)
        made._part = OnnxPart(Importer(path_or_model, shapes, constants, state, outputs))
        made._parts = (made._part,)
        return made

    def __repr__(self) -> str:
        lines = (f"\n  {heading:8} {text}" for heading, text in self._part.importer.summary())
        return f"Graph {self._part.name or ''}".strip() + "".join(lines)
