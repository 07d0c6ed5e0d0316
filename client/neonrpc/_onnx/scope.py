"""A name has its own meaning in each branch of a graph, and in each call of a function."""

from collections.abc import Iterator
from typing import Any

import onnx

from .._contract.errors import InvalidArgument
from .._graph.values import Known
from .file import OnnxFile, subgraphs, versions


def label(node: Any) -> str:
    return str(node.name or max(node.output, default=""))


class Scope:
    def __init__(self, body: Any, opsets: dict[str, int], parent: "Scope | None" = None) -> None:
        self.body, self.opsets, self._parent = body, opsets, parent
        # The caller's, within a function.
        self._attributes: dict[str, Any] = parent._attributes if parent else {}
        self.may_be_dead: bool = parent.may_be_dead if parent else False  # an undecided branch
        self.stored = {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
        self.values: dict[str, Known] = {}
        self.links: dict[str, tuple[Scope, str]] = {}  # to and from branches and functions
        self.pending: set[str] = set()
        self.makers: dict[str, Any] = {}
        for node in body.node:
            for name in filter(None, node.output):
                if name in self.makers:
                    raise InvalidArgument(f"two nodes of the model make {name!r}")
                self.makers[name] = node

    def owner(self, name: str) -> "Scope | None":
        if any(name in own for own in (self.values, self.makers, self.stored, self.links)):
            return self
        return self._parent and self._parent.owner(name)

    def branch(self, graph: Any) -> "Scope":
        return Scope(graph, self.opsets, self)

    def call(self, node: Any, function: Any) -> "Scope":
        inner = Scope(function, self.opsets | versions(function.opset_import))
        inner.may_be_dead = self.may_be_dead
        inner._attributes = {
            each.name: each for each in (*function.attribute_proto, *node.attribute)
        }
        inner.links = {
            formal: (self, given) for formal, given in zip(function.input, node.input, strict=False)
        }
        inner.values = dict.fromkeys(function.input[len(node.input) :])
        return inner

    def bound(self, node: Any) -> Any:
        """The node with the caller's attributes in place of those that refer to them."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        del copy.attribute[:]
        for attribute in node.attribute:
            wanted = attribute.ref_attr_name
            if given := self._attributes.get(wanted) if wanted else attribute:
                copy.attribute.append(given)
                copy.attribute[-1].name = attribute.name
        return copy

    def every_node(self, file: OnnxFile) -> Iterator[tuple["Scope", Any]]:
        """Those of all branches, loops and calls too."""
        for node in map(self.bound, self.body.node):
            yield self, node
            if function := file.function(node):
                yield from self.call(node, function).every_node(file)
            for graph in subgraphs(node):
                yield from self.branch(graph).every_node(file)
