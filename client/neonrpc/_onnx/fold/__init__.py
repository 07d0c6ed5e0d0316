"""Evaluates a node whose inputs are constant, by the rule that lowers it, if it has one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from ..._contract.tensors import FLOAT32
from ..._graph.values import Known
from ..lower import RULES, Rule, elementwise, lower, norms, products
from ..node import Node
from ..refusals import unsupported
from ..scope import Scope, Site
from . import arithmetic, tensors
from .folder import Folder, is_float

FOLDS: dict[str, Rule] = {**RULES, **arithmetic.RULES, **tensors.RULES}
_COMPUTES = {*elementwise.RULES, *norms.RULES, *products.RULES, "Einsum", "Mean"}


def fold(node: Node) -> tuple[Sequence[Known], bool]:
    """The results, and whether every machine would give just these bits."""
    folder, narrow = Folder(), None
    if node.operator in _COMPUTES and is_float(node[0].dtype) and node[0].dtype.itemsize < 4:
        # A node rounds to its type once, however many steps its rule has.
        narrow = node[0].dtype
        inputs = [
            x.astype(FLOAT32) if isinstance(x, np.ndarray) and x.dtype == narrow else x
            for x in node.inputs
        ]
        node = replace(node, inputs=inputs)
    with np.errstate(all="ignore"):
        made = [
            np.asarray(x) if isinstance(x, np.generic) else x for x in lower(folder, node, FOLDS)
        ]
        if narrow is not None:
            made[0] = np.asarray(made[0]).astype(narrow)
    return made, folder.is_exact


def definition(site: Site, inputs: Sequence[Known]) -> Scope:
    """For an operator without a rule, the function of others that the standard defines it as."""
    if not onnx.defs.has(site.operator) or site.operator == "Bernoulli":
        raise unsupported(site.proto)
    opset, function = site.node(inputs).opset, onnx.FunctionProto()
    try:
        schema = onnx.defs.get_schema(site.operator, opset)
    except onnx.defs.SchemaError:
        raise unsupported(site.proto) from None
    if versions := schema.function_opset_versions:
        function.ParseFromString(schema.get_function_with_opset_version(max(versions)))
    elif versions := schema.context_dependent_function_opset_versions:
        types = [
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            if isinstance(x, np.ndarray)
            else onnx.TypeProto()
            for x in inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), site.proto.SerializeToString(), [t.SerializeToString() for t in types]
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
