"""Between the Open Inference Protocol's messages and arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from neonrpc._contract.errors import InvalidArgument, LimitExceeded, refuse
from neonrpc._contract.parts import check_counts, check_text
from neonrpc._contract.sizes import format_size
from neonrpc._contract.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Array,
    DType,
    Shape,
    check_rank,
    check_shape,
)
from neonrpc._wire.reader import fields_of
from neonrpc._wire.writer import field_head

from ..limits import MAX_TYPED_CONTENTS_BYTES, Limits
from . import inference_pb2

messages: Any = inference_pb2

VERSION, BYTES = "1", "BYTES"
# Each datatype, and the list that has its typed contents.
_DATATYPES: dict[str, tuple[DType, str]] = {
    "BOOL": (BOOL, "bool_contents"),
    "UINT8": (UINT8, "uint_contents"),
    "INT8": (INT8, "int_contents"),
    "INT16": (INT16, "int_contents"),
    "INT32": (INT32, "int_contents"),
    "INT64": (INT64, "int64_contents"),
    "FP16": (FLOAT16, ""),
    "FP32": (FLOAT32, "fp32_contents"),
    BYTES: (UINT8, "bytes_contents"),
}
DATATYPE_OF = {dtype: name for name, (dtype, _) in _DATATYPES.items() if name != BYTES}
_LISTED_AS = {"uint_contents": np.dtype(np.uint32), "int_contents": INT32}
# These parameters of Triton's would change what a tensor means, so they cannot be passed over.
_EXTENSIONS = ("classification", "shared_memory_region")
_MAX_SEQUENCE_ID = 256  # characters
_SLICE = 1 << 15  # numbers; other threads run between slices
_UNSURVEYED_BYTES = 64 << 10
_INPUTS, _OUTPUTS, _SHAPE, _CONTENTS, _RAW_OUTPUTS = 5, 6, 3, 5, 6  # fields' numbers
_VARINT_WIDTHS = {1: 1, 2: 4, 3: 8, 4: 4, 5: 8}  # bytes an entry, by the number of its list


class Input(NamedTuple):
    datatype: str
    array: Array | None  # None if no model takes that datatype


class Control(NamedTuple):
    sequence_id: int | str
    starts: bool
    ends: bool


@dataclass(slots=True)
class Inference:
    """A ModelInferRequest, apart from its model."""

    model_name: str
    model_version: str
    id: str
    inputs: dict[str, Input]
    outputs: list[str]
    control: Control | None  # if it is a step of a sequence


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"the message is not a valid {kind.__name__}") from None


def read_inference(data: bytes, limits: Limits) -> Inference:
    if len(data) > _UNSURVEYED_BYTES:
        _survey(memoryview(data), limits)
    request = parse(messages.ModelInferRequest, data)
    tensors, raw = request.inputs, request.raw_input_contents
    if raw and len(raw) != len(tensors):
        raise InvalidArgument(
            f"raw_input_contents has {len(raw)} entries, for {len(tensors)} inputs"
        )
    inputs: dict[str, Input] = {}
    for index, tensor in enumerate(tensors):
        if (name := tensor.name) in inputs:
            raise InvalidArgument(f"input {name!r:.80} is given twice")
        inputs[name] = _read_input(tensor, raw[index] if raw else None, limits)
    outputs = [_without_extensions(output, "output").name for output in request.outputs]
    check_text("id", len(request_id := request.id))
    check_text("model_name", len(model_name := request.model_name))
    control = _read_control(parameters) if (parameters := request.parameters) else None
    return Inference(model_name, request.model_version, request_id, inputs, outputs, control)


def _survey(data: memoryview, limits: Limits) -> None:
    """Refuses what protobuf would blow up in memory, since it parses a message whole."""
    fields = listed_bytes = 0
    waiting: list[tuple[tuple[int, ...], memoryview]] = [((), data)]
    while waiting:
        path, message = waiting.pop()
        for number, raw in fields_of(message, "ModelInferRequest"):
            check_counts(fields := fields + 1, 0)
            place = (*path, number)
            if not isinstance(raw, memoryview):
                continue
            if place in ((_INPUTS,), (_OUTPUTS,), (_INPUTS, _CONTENTS)):
                waiting.append((place, raw))
            elif place == (_INPUTS, _SHAPE):
                check_rank("an input", _count_varints(raw))
            elif path == (_INPUTS, _CONTENTS):
                width = _VARINT_WIDTHS.get(number)
                listed_bytes += width * _count_varints(raw) if width else len(raw)
    if listed_bytes > MAX_TYPED_CONTENTS_BYTES:
        raise LimitExceeded(
            f"the typed contents take {format_size(listed_bytes)}; the limit is "
            f"{format_size(MAX_TYPED_CONTENTS_BYTES)}, so send raw_input_contents"
        )
    limits.check_memory(2 * listed_bytes)


def _count_varints(packed: memoryview) -> int:
    return int(np.count_nonzero(np.frombuffer(packed, UINT8) < 0x80))


def _without_extensions(tensor: Any, kind: str) -> Any:
    if parameters := tensor.parameters:
        for key in _EXTENSIONS:
            if key in parameters:
                raise InvalidArgument(
                    f"{kind} {tensor.name!r:.80} has the parameter {key}, which neonrpc lacks"
                )
    return tensor


def _read_input(tensor: Any, raw: bytes | None, limits: Limits) -> Input:
    label = f"input {_without_extensions(tensor, 'input').name!r:.80}"
    datatype, shape = tensor.datatype.upper(), tuple(tensor.shape)
    if datatype not in _DATATYPES:
        return Input(datatype, None)
    check_shape(label, shape)
    (dtype, list_name), count = _DATATYPES[datatype], math.prod(shape)
    if raw is not None and tensor.HasField("contents") and tensor.contents.ListFields():
        raise InvalidArgument(f"{label} has contents, and the request raw_input_contents; give one")
    if datatype == BYTES:
        array = np.frombuffer(_only_element(label, tensor, count, raw), UINT8)
        limits.check_tensor(label, array.nbytes)
        return Input(datatype, array)
    limits.check_tensor(label, size := count * dtype.itemsize)
    if raw is None:
        return Input(datatype, _from_list(label, tensor.contents, list_name, dtype, shape))
    if len(raw) != size:
        raise InvalidArgument(
            f"{label} has {len(raw)} bytes of data; {datatype} of shape {shape} needs {size}"
        )
    return Input(datatype, np.ndarray(shape, dtype, raw))


def _only_element(label: str, tensor: Any, count: int, raw: bytes | None) -> bytes | memoryview:
    if count != 1:
        raise InvalidArgument(f"{label} is BYTES of shape {tuple(tensor.shape)}; expected (1,)")
    if raw is None:
        if len(elements := tensor.contents.bytes_contents) != 1:
            raise InvalidArgument(f"{label} has {len(elements)} entries in bytes_contents, not 1")
        return bytes(elements[0])
    if int.from_bytes(raw[:4], "little") != len(raw) - 4:
        raise InvalidArgument(
            f"{label} is BYTES, so its raw contents must be a length of 4 bytes, little-endian, "
            "and then that many"
        )
    return memoryview(raw)[4:]


def _from_list(label: str, contents: Any, list_name: str, dtype: DType, shape: Shape) -> Array:
    if not list_name:
        raise InvalidArgument(f"{label} is FP16, which must come in raw_input_contents")
    entries = getattr(contents, list_name)
    if len(entries) != (count := math.prod(shape)):
        raise InvalidArgument(
            f"{label} has {len(entries)} entries in {list_name}; its shape {shape} needs {count}"
        )
    array = np.empty(count, dtype)
    for start in range(0, count, _SLICE):
        given = np.array(entries[start : start + _SLICE], _LISTED_AS.get(list_name, dtype))
        taken = array[start : start + _SLICE]
        taken[...] = given
        if given.dtype != dtype and (lost := taken != given).any():
            raise InvalidArgument(
                f"{label} is {DATATYPE_OF[dtype]}, which cannot hold {given[lost][0]}"
            )
    return array.reshape(shape)


def _read_control(parameters: Any) -> Control | None:
    """As in Triton, an id of 0 or "" is no sequence."""

    def value(key: str, kinds: tuple[type, ...], expected: str) -> Any:
        if key not in parameters:
            return False
        choice = parameters[key].WhichOneof("parameter_choice")
        given = getattr(parameters[key], choice) if choice else None
        if type(given) not in kinds:
            raise refuse(key, given, expected)
        return given

    sequence_id = value("sequence_id", (int, str), "a number or a string")
    starts, ends = (
        value(key, (bool,), "a bool_param") for key in ("sequence_start", "sequence_end")
    )
    if len(str(sequence_id)) > _MAX_SEQUENCE_ID:
        raise refuse("sequence_id", sequence_id, f"at most {_MAX_SEQUENCE_ID} characters")
    if sequence_id:
        return Control(sequence_id, starts, ends)
    if starts or ends:
        raise InvalidArgument('sequence_start and sequence_end need a sequence_id, not 0 or ""')
    return None


def write_response(inference: Inference, outputs: Sequence[tuple[str, Array]]) -> bytes:
    """Protobuf joins messages that follow each other, so the tensors are copied only once."""
    forms = tuple([(name, array.dtype, array.shape) for name, array in outputs])
    parts: list[Any] = [_response_head(inference.model_name, forms)]
    if inference.id:
        parts.append(messages.ModelInferResponse(id=inference.id).SerializeToString())
    for _, array in outputs:
        parts += field_head(_RAW_OUTPUTS, array.nbytes), np.ascontiguousarray(array)
    return b"".join(parts)


@lru_cache(maxsize=64)
def _response_head(model_name: str, forms: tuple[tuple[str, DType, Shape], ...]) -> Any:
    response = messages.ModelInferResponse(model_name=model_name, model_version=VERSION)
    for name, dtype, shape in forms:
        response.outputs.add(name=name, datatype=DATATYPE_OF[dtype], shape=shape)
    return response.SerializeToString()
