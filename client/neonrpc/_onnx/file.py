"""Reads an ONNX file, which may be damaged or hostile, and holds it to the limits."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .._contract.errors import InvalidArgument, LimitExceeded, refuse
from .._contract.sizes import format_size
from .._contract.tensors import FLOAT16, FLOAT32, Array, DType

MAX_FILE_NODES = 100_000  # with each call of a function written out
MAX_DEPTH = 32  # of branches and functions within one another
MAX_EXTERNAL_BYTES = 4 << 30
# What people are given in place of an ONNX file, by how it starts.
_OTHER_FILES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]": "a web page; download the raw file that it shows",
    rb"....TFL3": "a TensorFlow Lite (.tflite) model; convert it, as with tf2onnx",
    rb"....ORTM": "in onnxruntime's own .ort format; use the .onnx file that it was made from",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint; unpack or export it",
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; export it to ONNX",
    rb'....\0\0\0\0\{"': "a safetensors file, which has only weights; export its model to ONNX",
}


def _other_file(data: bytes) -> str | None:
    return next((what for start, what in _OTHER_FILES.items() if re.match(start, data, re.S)), None)


@cache
def dtype_of(kind: int) -> DType:
    """Older releases of onnx give bfloat16 and the narrower types as other types."""
    if kind not in helper.get_all_tensor_dtypes():
        raise InvalidArgument(f"onnx {onnx.__version__} knows no type of tensor numbered {kind}")
    dtype: DType = np.dtype(helper.tensor_dtype_to_np_dtype(kind))
    if kind >= onnx.TensorProto.BFLOAT16 and dtype.type.__module__ != "ml_dtypes":
        raise InvalidArgument(f"{onnx.TensorProto.DataType.Name(kind)} needs onnx 1.19 or later")
    return dtype


def computed_as(dtype: DType) -> DType:
    """Only a model's inputs, outputs and state keep float16."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def versions(opset_imports: Iterable[Any]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in opset_imports}


def subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


class OnnxFile:
    """It holds its own copy of everything, so the file may change afterwards."""

    def __init__(self, source: Any) -> None:
        is_path = isinstance(source, str | os.PathLike)
        self.path = Path(os.fsdecode(source)).expanduser() if is_path else None
        self.label = str(self.path or "the model")
        self.model = self._parse(source)
        if not _is_text(self.model):
            raise InvalidArgument(f"{self.label} is damaged: one of its names is not text")
        self.versions = versions(self.model.opset_import)
        self._arrays: dict[tuple[DType, tuple[int, ...], bytes], Array] = {}
        self.array_bytes = 0  # of those that have been read
        self._functions = {
            (each.domain, each.name, getattr(each, "overload", "")): each
            for each in self.model.functions
        }
        self._count_nodes(self.model.graph.node, 0, 0)
        self._read_external_data()

    def function(self, node: Any) -> Any:
        """The local function that a node calls, if it calls one."""
        return self._functions.get((node.domain, node.op_type, getattr(node, "overload", "")))

    def array(self, tensor: Any) -> Array:
        """Equal tensors give one array."""
        try:
            dtype = dtype_of(tensor.data_type)
            array: Array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidArgument(
                f"the tensor {tensor.name!r} in {self.label} cannot be read: {error}"
            ) from None
        if dtype.hasobject:
            return array
        dtype = computed_as(dtype)
        array = array.astype(dtype, copy=False)
        # A sample tells most weights apart, and saves reading them whole.
        sample = array.ravel()[:: array.size // 32 + 1].tobytes()
        known = self._arrays.setdefault((dtype, array.shape, sample), array)
        if known is not array and known.tobytes() != (whole := array.tobytes()):
            known = self._arrays.setdefault((dtype, array.shape, whole), array)
        if known is array:
            self.array_bytes += array.nbytes
        return known

    def _parse(self, source: Any) -> Any:
        model, data, cause = onnx.ModelProto(), b"", ""
        if isinstance(source, onnx.ModelProto):
            model.CopyFrom(source)
        else:
            data, suffix = self._read(source), self.path.suffix if self.path else ""
            form = onnx.serialization.registry.get_format_from_file_extension(suffix)
            try:
                model = onnx.load_from_string(data, form or "protobuf")
            except Exception as error:  # onnx passes on whatever its parsers raise
                cause = f" {error}"
        if model.HasField("graph") and model.opset_import:
            return model
        if other := _other_file(data):
            raise InvalidArgument(f"{self.label} is not an ONNX model: it is {other}")
        raise InvalidArgument(f"{self.label} is not a whole ONNX model; is it cut short?{cause}")

    def _read(self, source: Any) -> bytes:
        try:
            if self.path:
                return self.path.read_bytes()
            data = source.read() if hasattr(source, "read") else source
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidArgument(f"{self.label} cannot be read: {cause}") from None
        if not isinstance(data, bytes | bytearray | memoryview):
            raise refuse("the model", source, "the path of an ONNX file, or an onnx.ModelProto")
        return bytes(data)

    def _count_nodes(self, nodes: Any, depth: int, count: int) -> int:
        if depth > MAX_DEPTH:
            raise LimitExceeded(
                f"{self.label} nests branches or functions beyond the limit on depth, {MAX_DEPTH}"
            )
        count += len(nodes)
        if count > MAX_FILE_NODES:
            raise LimitExceeded(f"{self.label} has more nodes than the limit, {MAX_FILE_NODES}")
        for node in nodes:
            for body in filter(None, [*subgraphs(node), self.function(node)]):
                count = self._count_nodes(body.node, depth + 1, count)
        return count

    def _read_external_data(self) -> None:
        bodies = [self.model.graph, *self.model.functions]
        tensors = [
            tensor
            for body in bodies
            for tensor in _tensors_in(body)
            if tensor.data_location == onnx.TensorProto.EXTERNAL
        ]
        places = [self._locate(tensor) for tensor in tensors]
        if (total := sum(length for _, _, length in places)) > MAX_EXTERNAL_BYTES:
            raise LimitExceeded(
                f"{self.label} has {format_size(total)} of external data; "
                f"the limit is {format_size(MAX_EXTERNAL_BYTES)}"
            )
        for tensor, (path, offset, length) in zip(tensors, places, strict=True):
            with path.open("rb") as data:
                data.seek(offset)
                tensor.raw_data = data.read(length)
            tensor.data_location = onnx.TensorProto.DEFAULT

    def _locate(self, tensor: Any) -> tuple[Path, int, int]:
        if self.path is None:
            raise InvalidArgument(
                f"{tensor.name!r} is external data, stored beside the model; give the model's path"
            )
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the external data of {self.label}, {location!r},"
        try:
            path = (self.path.parent / location).resolve()
            # A model hub's cache links both files into one other folder.
            folders = self.path.parent.resolve(), self.path.resolve().parent
            if not any(map(path.is_relative_to, folders)):
                raise InvalidArgument(f"{subject} is outside the model's folder")
            if not path.is_file() or not os.access(path, os.R_OK):
                raise InvalidArgument(f"{subject} is missing; keep it beside the model")
            with path.open("rb") as data:
                start = data.read(32)
            # Weights may start with any bytes, so only long signatures count here.
            if start.lower().startswith((b"version https://git-lfs", b"<!doctype html")):
                raise InvalidArgument(f"{subject} is {_other_file(start)}")
            item = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", math.prod(tensor.dims) * item))
            if min(offset, length) < 0 or offset + length > path.stat().st_size:
                raise InvalidArgument(f"{subject} is cut short: it lacks {tensor.name!r}")
        except InvalidArgument:
            raise
        except (ValueError, KeyError, OSError, RuntimeError) as error:
            raise InvalidArgument(f"{subject} cannot be read: {error}") from None
        return path, offset, length


def _tensors_in(body: Any) -> Iterator[Any]:
    yield from getattr(body, "initializer", ())
    for node in body.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from _tensors_in(graph)


def _is_text(message: Any) -> bool:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    if isinstance(message, onnx.TensorProto):  # whose data is not worth a copy
        return isinstance(message.name, str) and all(map(_is_text, message.external_data))
    for field, value in message.ListFields():
        if field.message_type:
            if not all(map(_is_text, [value] if hasattr(value, "ListFields") else value)):
                return False
        elif field.type == field.TYPE_STRING and "doc" not in field.name:
            texts = [value] if isinstance(value, (str, bytes)) else value
            if bytes in map(type, texts):
                return False
    return True
