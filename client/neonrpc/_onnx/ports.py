"""Sorts a file's inputs and outputs by what the caller says of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from onnx import helper

from .._arguments import options
from .._contract.errors import InvalidArgument, refuse
from .._contract.ports import Extents, Port
from .._contract.tensors import FLOAT32, Array, DType, check_shape, wrong_shape
from .file import OnnxFile, computed_as


def read_port(info: Any) -> Port:
    tensor = info.type.tensor_type
    known = tensor.elem_type in helper.get_all_tensor_dtypes()
    extents = tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or "?"
        for axis in tensor.shape.dim
    )
    return Port(
        info.name,
        helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else None,
        extents if tensor.HasField("shape") else None,
    )


def _entries(argument: str, given: Any) -> Iterator[tuple[Any, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise refuse(argument, given, "a dict, by the names of the file's inputs")
    return iter((given or {}).items())


def _check_name(argument: str, name: Any, kind: str, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        listed = ", ".join(map(repr, known))
        raise InvalidArgument(f"{argument} names {name!r:.80}, but the file's {kind} are {listed}")


def _constant(port: Port, value: Any) -> Array:
    subject = f"constants[{port.name!r}]"
    try:
        given = np.asarray(value.detach() if hasattr(value, "detach") else value)
    except (ValueError, TypeError) as error:
        raise InvalidArgument(f"{subject} cannot be read as an array: {error}") from None
    if given.dtype.kind not in "biuf":
        raise refuse(subject, value, "a number, or an array of them")
    with np.errstate(all="ignore"):
        array = given.astype(port.dtype or FLOAT32)
    if array.dtype.kind in "biu" and not np.array_equal(array, given):
        raise refuse(subject, value, f"values that {array.dtype} holds")
    if array.size == 1 and port.extents is not None:
        array = array.reshape([1] * len(port.extents))
    port.check(array.shape)
    return array.astype(computed_as(array.dtype), copy=False)


def _with_shape(port: Port, value: Any) -> Port:
    def extent(name: str, item: Any) -> int:
        return -1 if item is None else options.integer(name, item)

    subject = f"shapes[{port.name!r}]"
    given = options.several(subject, value, extent)
    check_shape(subject, tuple(1 if each == -1 else each for each in given))
    asked: Extents = tuple("?" if each == -1 else each for each in given)
    if not port.fits(asked):
        raise wrong_shape(f"input {port.name!r}", given, f"the file's {port.describe()}")
    own = port.extents or asked
    return port._replace(
        extents=tuple(a if b == "?" else b for a, b in zip(own, asked, strict=True))
    )


class Signature:
    def __init__(
        self, file: OnnxFile, shapes: Any, constants: Any, state: Any, outputs: Any
    ) -> None:
        graph = file.model.graph
        inputs = {each.name: read_port(each) for each in graph.input}
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self.declared = {each.name: read_port(each) for each in graph.output}
        # All whose types the file gives.
        self.tensors = {each.name: read_port(each) for each in graph.value_info}
        self.tensors |= inputs | self.declared
        tensors = {*inputs, *stored, *(name for node in graph.node for name in node.output if name)}
        # Old files list their weights among their inputs.
        free = [name for name in inputs if name not in stored]

        def input_named(argument: str, name: Any) -> Port:
            if not isinstance(name, str) or name not in inputs:
                _check_name(argument, name, "inputs", free)
            return inputs[name]

        def tensor_named(argument: str, name: Any) -> str:
            if not isinstance(name, str) or name not in tensors:
                similar = get_close_matches(str(name), tensors - self.declared.keys())
                kind = "outputs, and inner tensors with such a name," if similar else "outputs"
                _check_name(argument, name, kind, [*self.declared, *similar])
            return str(name)

        self.as_declared = dict(inputs)
        for name, value in _entries("shapes", shapes):
            inputs[name] = _with_shape(input_named("shapes", name), value)
        self.constants = {
            name: _constant(input_named("constants", name), value)
            for name, value in _entries("constants", constants)
        }
        self.feedback = {
            input_named("state", name).name: tensor_named("state", source)
            for name, source in _entries("state", state)
        }
        if both := self.constants.keys() & self.feedback.keys():
            raise InvalidArgument(f"{both.pop()!r} is named in both constants and state")
        self.states = [port for name, port in inputs.items() if name in self.feedback]
        self.initial = {
            name: np.require(file.array(stored[name]), inputs[name].dtype, ["C", "A"])
            for name in self.feedback
            if name in stored
        }
        taken, sources = {*self.constants, *self.feedback}, set(self.feedback.values())
        self.fed = [inputs[name] for name in free if name not in taken]
        self.is_cut = outputs is not None
        wanted: Sequence[str] = (
            options.several("outputs", outputs, tensor_named)
            if self.is_cut
            else [each.name for each in graph.output]
        )
        self.outputs = [name for name in wanted if name not in sources]
        if not self.outputs:
            raise InvalidArgument("the model has no output besides its state; name one in outputs=")


def type_name(dtype: DType | None) -> str:
    return "not a tensor" if dtype is None else dtype.name
