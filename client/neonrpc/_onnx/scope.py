"""A file's nodes, each read once for all shapes, in the scopes that give their names a meaning."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any

import onnx
from onnx import helper

from .._contract.errors import InvalidArgument
from .._contract.tensors import Array
from .._graph.values import Known
from .file import OnnxFile, versions
from .node import Node


def label(node: Any) -> str:
    return str(node.name or max(node.output, default=""))


class Scope:
    """A graph, one of its branches, or one call of a function."""

    def __init__(self, file: OnnxFile, body: Any, within: "Site | None" = None) -> None:
        self.file, self.within, self.proto = file, within, body
        outer = within.scope if within else None
        self.opsets: dict[str, int] = outer.opsets if outer else file.versions
        self.callers_attributes: dict[str, Any] = outer.callers_attributes if outer else {}
        self.arguments: dict[str, str] = {}  # a function's inputs, with the caller's names for them
        self.inputs: list[str] = []  # of a loop's body
        if within and isinstance(body, onnx.FunctionProto):
            self.opsets = self.opsets | versions(body.opset_import)
            given = *body.attribute_proto, *within.proto.attribute
            self.callers_attributes = {each.name: each for each in given}
            self.arguments = dict.fromkeys(body.input, "")
            self.arguments.update(zip(body.input, within.inputs, strict=False))
            self._parent, self.outputs = None, list(body.output)
        else:
            self.inputs = [each.name for each in body.input] if within else []
            self._parent, self.outputs = outer, [each.name for each in body.output]
        self._stored = {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
        self._arrays: dict[str, Array] = {}
        self._hold([Site(self, node) for node in body.node])

    def _hold(self, sites: list["Site"]) -> None:
        self.sites = sites
        self.makers: dict[str, tuple[Site, int]] = {}  # with the place among its outputs
        for site in self.sites:
            for place, name in enumerate(site.outputs):
                if name in self.makers:
                    raise InvalidArgument(f"two nodes of the model make {name!r}")
                if name:
                    self.makers[name] = site, place

    def again(self) -> "Scope":
        """For another pass of a loop. It shares what has been read of the nodes."""
        scope = copy(self)
        scope._hold([site.moved_to(scope) for site in self.sites])
        return scope

    def owner(self, name: str) -> "Scope":
        """The outermost one, if none has the name."""
        is_own = name in self.makers or name in self._stored or name in self.inputs
        return self if is_own or not self._parent else self._parent.owner(name)

    def stored(self, name: str) -> Array | None:
        if name in self._stored and name not in self._arrays:
            self._arrays[name] = self.file.array(self._stored[name])
        return self._arrays.get(name)

    def every_site(self) -> Iterator["Site"]:
        """Those of all branches, loops and calls too."""
        for site in self.sites:
            yield site
            for inner in filter(None, (site.function, *site.bodies.values())):
                yield from inner.every_site()


class Site:
    """A node where it stands in the file."""

    def __init__(self, scope: Scope, proto: Any) -> None:
        self.scope, self.proto = scope, _bound(proto, scope.callers_attributes)
        self.inputs, self.outputs, self.label = (
            tuple(proto.input),
            tuple(proto.output),
            label(proto),
        )
        self.operator: str = f"{proto.domain}.{proto.op_type}".removeprefix("ai.onnx.").lstrip(".")
        function = scope.file.function(proto)
        self.function = Scope(scope.file, function, self) if function else None

    def moved_to(self, scope: Scope) -> "Site":
        if self.function or self.bodies:
            return Site(scope, self.proto)
        with suppress(InvalidArgument):  # it is raised again if the node is needed
            _ = self.attributes, self.meaning
        site = copy(self)
        site.scope = scope
        return site

    @cached_property
    def bodies(self) -> dict[str, Scope]:
        """The branches of an If, or the body of a loop."""
        graphs = (each for each in self.proto.attribute if each.HasField("g"))
        return {each.name: Scope(self.scope.file, each.g, self) for each in graphs}

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """They are checked against the schema, unless all that the node has is a tensor."""
        if self.operator != "Constant" or [each.type for each in self.proto.attribute] != [
            onnx.AttributeProto.TENSOR
        ]:
            self.check()
        given = self.proto.attribute
        return {each.name: self._plain(helper.get_attribute_value(each)) for each in given}

    @cached_property
    def meaning(self) -> bytes:
        """Nodes that have the same one give the same results for the same inputs."""
        kind = f"{self.operator} {self.scope.opsets.get('')} {[*map(bool, self.outputs)]}".encode()
        return b" ".join([kind, *(each.SerializeToString() for each in self.proto.attribute)])

    def node(self, inputs: Sequence[Known]) -> Node:
        return Node(
            self.operator, self.scope.opsets.get("", 0), self.attributes, inputs, self.outputs
        )

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._plain, value))
        if isinstance(value, onnx.TensorProto):
            return self.scope.file.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def check(self) -> None:
        if "." in self.operator:  # of another domain, as in "ml.Scaler" or "com.microsoft.QGemm"
            return
        opset = self.scope.opsets.get("", 0)
        try:
            is_current = not onnx.defs.get_schema(self.operator, opset).deprecated
        except onnx.defs.SchemaError:
            is_current = False
        # onnxruntime writes LayerNormalization into older opsets, and newer releases of onnx
        # withdraw GroupNormalization from opset 18.
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = {"": opset if is_current else onnx.defs.onnx_opset_version()}
        self.proto.domain = ""
        try:
            onnx.checker.check_node(self.proto, context)
        except onnx.checker.ValidationError as error:
            raise InvalidArgument(str(error).partition("\n")[0]) from None


def _bound(node: Any, callers: dict[str, Any]) -> Any:
    """The node with the caller's attributes in place of those that refer to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        wanted = attribute.ref_attr_name
        if given := callers.get(wanted) if wanted else attribute:
            bound.attribute.append(given)
            bound.attribute[-1].name = attribute.name
    return bound
