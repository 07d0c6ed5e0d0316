"""Reads a GRU or LSTM node out of an ONNX graph."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _options as options
from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import Recurrent
from .._contract.operators import Curve
from .._contract.tensors import Array
from .._extras import import_extra
from .._tensors import as_tensor
from .cells import GRU_FAMILY, LSTM_FAMILY, Family, describe, make_cell

# Exporters leave these between a stored weight and its node when they do not fold constants.
_FOLDABLE = {
    "Constant",
    "Identity",
    "Cast",
    "Slice",
    "Concat",
    "Unsqueeze",
    "Squeeze",
    "Reshape",
    "Transpose",
    "Split",
    "Gather",
}
# `layout` only arranges the graph's own x and y. Alpha and beta mean nothing to our activations.
_BOOKKEEPING = {"layout", "activation_alpha", "activation_beta", "output_sequence"}


class _Graph:
    """A model with its subgraphs, whose constants are evaluated on demand."""

    def __init__(self, path_or_model: Any) -> None:
        self.onnx = import_extra("onnx", "onnx", "from_onnx")
        self.model = self._read(path_or_model)
        graphs = list(self._walk(self.model.graph))
        self.nodes = [node for graph in graphs for node in graph.node]
        self._stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._makers = {name: node for node in self.nodes for name in node.output}
        self._values: dict[str, Any] = {"": None}
        self._tried: set[str] = set()

    def _read(self, source: Any) -> Any:
        if isinstance(source, self.onnx.ModelProto):
            return source
        if not isinstance(source, str | bytes | os.PathLike) and not hasattr(source, "read"):
            raise refuse("path_or_model", source, "a path or an onnx.ModelProto")
        try:
            return (
                self.onnx.load_from_string(source)
                if isinstance(source, bytes)
                else self.onnx.load(source)
            )
        except Exception as error:  # onnx passes on whatever its parsers raise
            raise InvalidArgument(
                f"path_or_model cannot be read as an ONNX model: {error}"
            ) from None

    def _walk(self, graph: Any) -> Iterator[Any]:
        yield graph
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    yield from self._walk(attribute.g)

    def constant(self, name: str) -> Any:
        """The value called `name`. Raises LookupError if it depends on the graph's inputs."""
        if name in self._values:
            return self._values[name]
        if name in self._stored:
            if self.onnx.external_data_helper.uses_external_data(self._stored[name]):
                raise InvalidArgument(f"{name!r} is stored beside the model; give the model's path")
            return self.onnx.numpy_helper.to_array(self._stored[name])
        maker = self._makers[name]
        if maker.op_type not in _FOLDABLE or name in self._tried:
            raise LookupError(name)
        self._tried.add(name)  # so that a cycle ends
        inputs = {source: self.constant(source) for source in maker.input if source}
        versions = {opset.domain: opset.version for opset in self.model.opset_import}
        evaluator = import_extra("onnx.reference", "onnx", "from_onnx").ReferenceEvaluator
        helper = self.onnx.helper
        ends = [
            [helper.make_empty_tensor_value_info(end) for end in names]
            for names in (inputs, maker.output)
        ]
        outputs = evaluator(helper.make_graph([maker], "fold", *ends), opsets=versions).run(
            None, inputs
        )
        self._values.update(zip(maker.output, outputs, strict=True))
        return self._values[name]

    def stored_parts(self, name: str) -> Iterator[Any]:
        """The constants that `name` is made of, even if its shape depends on the graph's inputs."""
        waiting, seen = [name], {""}
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            try:
                yield self.constant(name)
            except LookupError:
                maker = self._makers.get(name)
                if maker and maker.op_type in _FOLDABLE | {"Expand", "Tile"}:
                    waiting += maker.input[: None if maker.op_type == "Concat" else 1]


def read_onnx(family: Family, path_or_model: Any, name: str | None) -> Recurrent:
    graph = _Graph(path_or_model)
    return _read_node(graph, family, _find_node(graph, family, name))


def read_every_onnx_node(path: os.PathLike[str]) -> list[tuple[str, Recurrent]]:
    """Each GRU and LSTM, with a name for it."""
    graph, families = _Graph(path), {family.name: family for family in (GRU_FAMILY, LSTM_FAMILY)}
    nodes = [node for node in graph.nodes if node.op_type in families]
    if not nodes:
        raise InvalidArgument(f"{path} has no GRU or LSTM node")
    return [
        (f"{node.op_type} {_name_of(node)!r}", _read_node(graph, families[node.op_type], node))
        for node in nodes
    ]


def _name_of(node: Any) -> str:
    return str(node.name or max(node.output))


def _read_node(graph: _Graph, family: Family, node: Any) -> Recurrent:
    attributes = {item.name: graph.onnx.helper.get_attribute_value(item) for item in node.attribute}
    direction = attributes.pop("direction", b"forward").decode()
    direction = options.choice(
        "the node's direction", direction, ("forward", "reverse", "bidirectional")
    )
    sides = 2 if direction == "bidirectional" else 1
    reset_after = bool(attributes.pop("linear_before_reset", 0))
    hidden_size = attributes.pop("hidden_size", None)
    settings = _activations(family, attributes.pop("activations", []), sides)
    for attribute, value in attributes.items():
        if attribute not in _BOOKKEEPING and (attribute, value) != ("input_forget", 0):
            raise InvalidArgument(
                f"the {family.name} node sets {attribute}={value}, which neonrpc does not offer"
            )

    inputs = dict(
        zip(
            ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"),
            node.input,
            strict=False,
        )
    )
    _refuse_stored_inputs(graph, inputs)
    weights = {role: _weight(graph, role, inputs.get(role, ""), sides) for role in "WRBP"}
    cells = []
    for side in range(sides):
        w, r, b, p = (None if array is None else array[side] for array in weights.values())
        biases = [] if b is None else np.array_split(b, 2)
        # ONNX orders peepholes input, output, forget.
        peepholes = None if p is None else [np.array_split(p, 3)[index] for index in (0, 2, 1)]
        cells.append(
            make_cell(
                family, family.onnx_order, w, r, *biases, peepholes=peepholes, curves=settings[side]
            )
        )
    if hidden_size not in (None, len(cells[0].hidden_weight)):
        raise InvalidArgument(
            f"the node's hidden_size is {hidden_size}, which its weights do not match"
        )
    return describe(family, reset_after, direction, cells)


def _find_node(graph: _Graph, family: Family, name: str | None) -> Any:
    nodes = [node for node in graph.nodes if node.op_type == family.name]
    chosen = [node for node in nodes if name in (None, node.name) or name in node.output]
    if len(chosen) == 1:
        return chosen[0]
    if not nodes:
        raise InvalidArgument(f"the graph has no {family.name} node")
    names = ", ".join(repr(_name_of(node)) for node in nodes)
    raise refuse("node", name, f"one of the graph's {family.name} nodes: {names}")


def _activations(family: Family, names: list[bytes], sides: int) -> list[list[Curve]]:
    roles = ["gate_activation", "activation", "output_activation"][
        : 2 if family is GRU_FAMILY else 3
    ]
    if names and len(names) != sides * len(roles):
        raise InvalidArgument(
            f"the node lists {len(names)} activations; expected {sides * len(roles)}"
        )
    chosen = [options.activation("the node's activation", name.decode()) for name in names]
    return [list(map(Curve, chosen[side * len(roles) :][: len(roles)])) for side in range(sides)]


def _weight(graph: _Graph, role: str, name: str, sides: int) -> Array | None:
    if not name:
        return None
    try:
        array = as_tensor(role, graph.constant(name))
    except LookupError:
        raise InvalidArgument(
            f"the node's {role} ({name!r}) is not a weight stored in the graph"
        ) from None
    if array.ndim < 2 or len(array) != sides:
        raise InvalidArgument(
            f"the node's {role} has shape {array.shape}; expected a leading axis of {sides}"
        )
    return array


def _refuse_stored_inputs(graph: _Graph, inputs: dict[str, str]) -> None:
    """State and lengths are arguments of each call here, so stored ones would be silently lost."""
    for role, argument in (
        ("initial_h", "state"),
        ("initial_c", "state"),
        ("sequence_lens", "lengths"),
    ):
        if any(map(np.any, graph.stored_parts(inputs.get(role, "")))):
            raise InvalidArgument(
                f"the graph stores the node's {role}; remove it, "
                f"and pass it to each call as {argument}="
            )
