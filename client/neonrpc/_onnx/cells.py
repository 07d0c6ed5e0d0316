"""Finds the GRU and LSTM nodes of a file, with whatever constants reach them."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._contract.errors import InvalidArgument
from .._graph.values import Known, Unknown
from .file import OnnxFile
from .lower import movement
from .node import Node
from .refusals import is_quantised
from .scope import Scope, label
from .walk import Walk

_FAMILIES = ("GRU", "LSTM")


class _Guessing(Walk):
    """A stored state is usually spread over a batch whose size is a guess here."""

    def __init__(self, file: OnnxFile, extent: int) -> None:
        super().__init__(file, None)
        self._extent = extent
        self.nodes = list(self.top.every_node(file))

    def shape_of_unknown(self, node: Any) -> Known:
        given = Node(node, 0, ())
        shape = np.full(3, self._extent, np.int64)[given.get("start") : given.get("end")]
        return shape if node.op_type == "Shape" else np.array(self._extent, np.int64)

    def missing(self, name: str) -> Known:
        return Unknown(is_data=True)


class FoundCell(NamedTuple):
    name: str
    outputs: list[str]
    operator: str
    place: int


class Cells:
    def __init__(self, source: Any) -> None:
        self._file = file = OnnxFile(source)
        self._walks = _Guessing(file, 1), _Guessing(file, 2)
        self.operators = Counter(node.op_type for _, node in self._walks[0].nodes)
        self.found = [
            FoundCell(label(node), list(node.output), node.op_type, place)
            for place, (_, node) in enumerate(self._walks[0].nodes)
            if node.op_type in _FAMILIES and not file.function(node)
        ]

    def none_found(self, wanted: str) -> InvalidArgument:
        held = self.operators
        missing = f"{self._file.label} has no {wanted} node"
        if quantised := [name for name in held if is_quantised(name) and name.endswith(_FAMILIES)]:
            return InvalidArgument(
                f"{self._file.label} holds {quantised[0]}, which is quantised; use the float model"
            )
        if loops := [name for name in held if name in ("Loop", "Scan")]:
            return InvalidArgument(
                f"{missing}, but a {loops[0]}, as Keras 3 exports its layers; "
                "pass the layer's get_weights() to from_keras"
            )
        if self.found:
            return InvalidArgument(f"{missing}; use {self.found[0].operator}.from_onnx")
        return InvalidArgument(f"{missing}; Graph.from_onnx runs a whole model")

    def read(self, cell: FoundCell) -> Node:
        """Its constant inputs are arrays. x, and whatever else is computed, is Unknown."""
        (scope, node), (other_scope, _) = (walk.nodes[cell.place] for walk in self._walks)
        first, second = self._walks
        inputs: list[Known] = [Unknown(is_data=True)]
        for position, name in enumerate(node.input[1:], 1):
            value = first.value(scope, name)
            if position == 4 and isinstance(value, np.ndarray):
                # Lengths that follow the input's shape are no stored lengths.
                other = second.value(other_scope, name)
                if not isinstance(other, np.ndarray) or set(value.flat) != set(other.flat):
                    value = None
            inputs.append(value)
        return Node(node, scope.opsets.get("", 0), inputs)

    def hides_a_constant(self, cell: FoundCell, position: int) -> bool:
        """Whether a computed input is joined from a stored part that is not zero."""
        walk = self._walks[0]
        start, node = walk.nodes[cell.place]
        waiting: list[tuple[Scope, str]] = [(start, name) for name in node.input[position:][:1]]
        seen = set()
        while waiting:
            scope, name = waiting.pop()
            owner, value = scope.owner(name), walk.value(scope, name)
            if isinstance(value, np.ndarray) and value.any():
                return True
            if isinstance(value, Unknown) and owner and (owner, name) not in seen:
                seen.add((owner, name))
                maker = owner.makers.get(name)
                if name in owner.links:
                    waiting.append(owner.links[name])
                elif maker and maker.op_type in movement.RULES:
                    sources = maker.input[: None if maker.op_type == "Concat" else 1]
                    waiting += [(owner, source) for source in sources]
        return False
