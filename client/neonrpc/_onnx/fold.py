"""Evaluates nodes whose inputs are constant, by ONNX's reference, after bounding what they make."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from .._contract.errors import InvalidArgument, LimitExceeded
from .._contract.sizes import format_size
from .._graph.values import Known, check_constant

MAX_FOLDED_BYTES = 1 << 30  # in all, besides a few rearrangements of the file's own weights
_MOST_SHAPE_ENTRIES = 64
# What these make has a size that cannot be inferred, but it is bounded by their inputs'.
_BOUNDED = {"Compress", "NonZero", "Reshape", "Slice", "Split", "Squeeze", "Unique", "Unsqueeze"}
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def _nbytes(value: Any) -> int:
    return sum(map(_nbytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


def _type_of(value: Any) -> Any:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(
            _type_of(value[0] if value else np.zeros(0, np.float32))
        )
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _inferred_bytes(node: Any, opsets: dict[str, int], inputs: dict[str, Any]) -> int | None:
    small = {
        name: numpy_helper.from_array(value, name)
        for name, value in inputs.items()
        if isinstance(value, np.ndarray) and value.size <= _MOST_SHAPE_ENTRIES
    }
    types = shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain),
        node,
        {name: _type_of(value) for name, value in inputs.items()},
        small,
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
    )
    total = 0
    for name in filter(None, node.output):
        tensor = types[name].tensor_type if name in types else onnx.TypeProto.Tensor()
        axes = tensor.shape.dim
        if not tensor.HasField("shape") or not all(axis.HasField("dim_value") for axis in axes):
            return None
        item = helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
        total += item * math.prod(axis.dim_value for axis in axes)
    return total


class Folder:
    def __init__(self) -> None:
        self._room = MAX_FOLDED_BYTES

    def allow_for(self, stored_bytes: int) -> None:
        self._room += 4 * stored_bytes

    def spend(self, nbytes: int) -> None:
        self._room -= nbytes
        if self._room < 0:
            raise LimitExceeded(
                "it would take the folded constants past their limit, "
                f"{format_size(MAX_FOLDED_BYTES)}"
            )

    def fold(self, node: Any, opsets: dict[str, int], given: Sequence[Known]) -> list[Known]:
        if node.op_type.startswith(_RANDOM):
            raise InvalidArgument("its result is random")
        inputs = {name: value for name, value in zip(node.input, given, strict=True) if name}
        try:
            self._make_room(node, opsets, inputs)
            ends = (
                [helper.make_empty_tensor_value_info(name) for name in names if name]
                for names in (inputs, node.output)
            )
            evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", *ends), opsets=opsets)
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                made = iter(evaluator.run(None, inputs))
            results = [next(made) if name else None for name in node.output]
        except (InvalidArgument, LimitExceeded):
            raise
        except Exception as error:  # the reference has no error of its own
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InvalidArgument(f"its constant inputs cannot be folded: {cause:.200}") from None
        return [np.asarray(each) if isinstance(each, np.generic) else each for each in results]

    def _make_room(self, node: Any, opsets: dict[str, int], inputs: dict[str, Any]) -> None:
        sizes = [_nbytes(value) for value in inputs.values()]
        nbytes = _inferred_bytes(node, opsets, inputs)
        if nbytes is None:
            handles_sequences = "Sequence" in node.op_type or "Optional" in node.op_type
            if node.op_type not in (*_BOUNDED, "Constant", "Identity") and not handles_sequences:
                raise InvalidArgument("the size of the constant that it makes cannot be told")
            nbytes = sum(sizes)
        if nbytes > max(sizes, default=0):
            check_constant(nbytes)
        self.spend(nbytes)
