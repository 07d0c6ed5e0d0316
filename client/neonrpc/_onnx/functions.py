"""The functions of other operators that the standard defines some of its own as."""

from collections.abc import Hashable, Sequence
from typing import Any

import onnx
from onnx import helper

from .._graph.values import Bounded, Known
from .refusals import unsupported
from .scope import Scope, Site


def schema_with_body(site: Site) -> Any:
    if not onnx.defs.has(site.operator) or site.operator == "Bernoulli":
        raise unsupported(site.proto)
    try:
        schema = onnx.defs.get_schema(site.operator, site.scope.opsets.get("", 0))
    except onnx.defs.SchemaError:
        raise unsupported(site.proto) from None
    if not (schema.function_opset_versions or schema.context_dependent_function_opset_versions):
        raise unsupported(site.proto)
    return schema


def _described(x: Any) -> bytes:
    if not hasattr(x, "dtype"):
        return b""
    shape: list[int | None] = list(x.shape)
    if isinstance(x, Bounded):
        shape[x.axis] = None
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
    return bytes(kind.SerializeToString())


def signature(inputs: Sequence[Known]) -> tuple[bytes, ...]:
    """All that a body may depend on, besides its node."""
    return tuple(map(_described, inputs))


def definition(site: Site, types: Sequence[Hashable]) -> Scope:
    schema, function = schema_with_body(site), onnx.FunctionProto()
    site.check()
    if versions := schema.function_opset_versions:
        body = schema.get_function_with_opset_version(max(versions))
    else:
        versions = schema.context_dependent_function_opset_versions
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), site.proto.SerializeToString(), list(types)
        )
    function.ParseFromString(body)
    if not function.node:
        raise unsupported(site.proto)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    function.opset_import.append(helper.make_opsetid("", max(versions)))
    for node in function.node:
        node.name = site.label
    return Scope(site.scope.file, function, site)
