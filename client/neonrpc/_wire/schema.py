"""Pairs each message of neonrpc.proto with the contract's class for it.

Fields are matched by name through the descriptors, so a new field or enum value needs no code here.
A oneof is one attribute, and a message that is nothing but a oneof is just its member.
"""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from .._contract import graph, layers, operators, pictures, requests, results, saved, sound, tensors
from .._contract.parts import MAX_NUMBERS
from .._contract.tensors import FLOAT32, INT16, INT32, UINT8, DType
from .methods import messages

_CLASSES: dict[str, Any] = {
    "NamedTensor": layers.Named,
    "Curve": operators.Activation,
    "Timing": results.ServerTiming,
    "Result": results.Result,
    "Refusal": results.Refusal,
    "Benchmark": results.Benchmark,
    "Benchmark.Measurement": results.Timed,
    "Benchmark.Conditions": results.Conditions,
    "ElementwiseRequest": requests.Elementwise,
    "EvaluateRequest": requests.Evaluate,
    "AddBiasRequest": requests.AddBias,
    "DenseRequest": requests.Dense,
    "SoftmaxRequest": requests.Softmax,
    "GruStepRequest": requests.GruStep,
    "LstmStepRequest": requests.LstmStep,
    "InterpolateRequest": requests.Interpolate,
    "WinogradWeightTransformRequest": requests.WinogradWeights,
    "LoadRequest": requests.Load,
    "InferRequest": requests.Infer,
    "DescribeRequest": requests.Describe,
    "Description": saved.Description,
    "SavedModel": saved.SavedModel,
    "UnloadRequest": requests.Unload,
    "RunRequest": requests.Run,
    "BenchRequest": requests.Bench,
    "Resize": operators.Resize,
    "DenseLayer": layers.Dense,
    "Conv2dLayer": layers.Conv2d,
    "RecurrentLayer": layers.Recurrent,
    "RecurrentLayer.Cell": layers.Cell,
    "CropLayer": layers.Crop,
    "TransposeLayer": operators.Transpose,
    "SoftmaxLayer": operators.Softmax,
    "ExpressionLayer": layers.Expression,
    "ReshapeLayer": operators.Reshape,
    "DecodeLayer": pictures.Decode,
    "LetterboxLayer": pictures.Letterbox,
    "DetectionsLayer": pictures.Detections,
    "TopKLayer": pictures.TopK,
    "FramesLayer": sound.Frames,
    "StftLayer": sound.Stft,
    "IstftLayer": sound.Istft,
    "LogMelLayer": sound.LogMel,
    "Model": layers.Model,
    "Graph": graph.Graph,
    "Node": graph.Node,
}
# The messages nested in these have classes of their own names.
_MODULES = {"StreamRequest": requests, "Graph": graph, "Node": operators}

DTYPES: dict[int, DType] = {0: FLOAT32} | {
    messages.DataType.Value(f"DATA_TYPE_{dtype.name.upper()}"): dtype
    for dtype in (*tensors.DTYPES, INT16)
}
_ALLOWED_DTYPES = {
    "InterpolateRequest.x": (FLOAT32, UINT8),
    "Gather.indices": (INT32,),
    **dict.fromkeys(("RunRequest.x", "Feed.x"), (*tensors.DTYPES, INT16)),
    **dict.fromkeys(
        (
            "RunRequest.more_inputs",
            "RunRequest.state",
            "Open.state",
            "Reset.state",
            "Feed.more_inputs",
            "Result.outputs",
            "Graph.constants",
            "State.initial",
        ),
        tensors.DTYPES,
    ),
}
_MOST_ENTRIES = {
    "RunRequest.lengths": requests.MAX_LENGTHS,
    "Graph.nodes": graph.MAX_NODES,
    "Graph.constants": graph.MAX_NODES,
}

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5  # protobuf's wire types
_KINDS = {
    FieldDescriptor.TYPE_BOOL: ("flag", VARINT),
    FieldDescriptor.TYPE_ENUM: ("enum", VARINT),
    FieldDescriptor.TYPE_INT64: ("integer", VARINT),
    FieldDescriptor.TYPE_UINT32: ("uint32", VARINT),
    FieldDescriptor.TYPE_UINT64: ("uint64", VARINT),
    FieldDescriptor.TYPE_DOUBLE: ("real", FIXED64),
    FieldDescriptor.TYPE_STRING: ("text", DELIMITED),
    FieldDescriptor.TYPE_BYTES: ("bytes", DELIMITED),
    FieldDescriptor.TYPE_MESSAGE: ("message", DELIMITED),
}


@dataclass(slots=True)
class Field:
    number: int
    name: str
    attribute: str  # its name, or its oneof's
    kind: str  # one of _KINDS, or "tensor"
    wire_type: int
    most: int  # entries, or 0 if it is not repeated
    zero_is_absent: bool
    default: Any
    message: "Message"
    names: dict[int, str]  # of an enum
    numbers: dict[str, int]
    dtypes: tuple[DType, ...]


@dataclass(slots=True, eq=False)
class Message:
    name: str
    make: Any = None  # None if it is nothing but a oneof
    fields: dict[int, Field] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    members: dict[type, Field] = field(default_factory=dict)  # of its oneof, by class
    written: list[Field] = field(default_factory=list)  # what the class has, the oneof only once


_described: dict[str, Message] = {}


def _describe(descriptor: Any) -> Message:
    name = descriptor.full_name.removeprefix("neonrpc.v1.")
    if name in _described:
        return _described[name]
    outer, _, inner = name.partition(".")
    make = getattr(_MODULES[outer], inner) if inner and outer in _MODULES else _CLASSES.get(name)
    message = _described[name] = Message(descriptor.name, make)
    defaults = {each.name: each.default for each in fields(make)} if make else {}
    message.required = [name for name, default in defaults.items() if default is MISSING]
    for described in sorted(descriptor.fields, key=lambda each: each.number):
        each = _describe_field(message, described, defaults)
        message.fields[each.number] = each
        if each.attribute in defaults and not (each.attribute != each.name and message.members):
            message.written.append(each)
        if each.attribute != each.name and each.kind == "message":
            message.members[each.message.make] = each
    return message


def _describe_field(owner: Message, described: Any, defaults: dict[str, Any]) -> Field:
    (kind, wire_type), name, oneof = (
        _KINDS[described.type],
        described.name,
        described.containing_oneof,
    )
    path = f"{owner.name}.{name}"
    if described.message_type is messages.Tensor.DESCRIPTOR:
        kind = "tensor"
    # `label` is gone from new releases of protobuf, and `is_repeated` absent from old ones.
    repeated = (
        described.is_repeated
        if hasattr(described, "is_repeated")
        else described.label == described.LABEL_REPEATED
    )
    names = {}
    if kind == "enum":
        unspecified, *values = described.enum_type.values
        prefix = unspecified.name.removesuffix("UNSPECIFIED")
        names = {value.number: value.name.removeprefix(prefix).lower() for value in values}
    return Field(
        described.number,
        name,
        oneof.name if oneof and not oneof.name.startswith("_") else name,
        kind,
        wire_type,
        _MOST_ENTRIES.get(path, MAX_NUMBERS) if repeated else 0,
        not repeated and not oneof,
        defaults.get(name),
        _describe(described.message_type) if kind == "message" else owner,
        names,
        {text: number for number, text in names.items()},
        _ALLOWED_DTYPES.get(path, (FLOAT32,)),
    )


TRANSFER = _describe(messages.TransferRequest.DESCRIPTOR)
STREAM = _describe(messages.StreamRequest.DESCRIPTOR)
REPLY = _describe(messages.Reply.DESCRIPTOR)
RESULT = _describe(messages.Result.DESCRIPTOR)
UNLOAD = _describe(messages.UnloadRequest.DESCRIPTOR)
DESCRIBE = _describe(messages.DescribeRequest.DESCRIPTOR)
DESCRIPTION = _describe(messages.Description.DESCRIPTOR)
SAVED_MODEL = _describe(messages.SavedModel.DESCRIPTOR)
REPLY_LIMIT_FIELD = CHUNK_FIELD = 15  # in every unary request, and in every streamed message
