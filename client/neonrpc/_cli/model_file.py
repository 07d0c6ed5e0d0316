"""An ONNX file as a command has it: with its flags, and frames to feed it."""

import argparse
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._arguments.options import choice
from .._arguments.tensors import as_typed
from .._contract import graph
from .._contract.errors import InvalidArgument
from .._contract.layers import ARITHMETICS, PRECISIONS
from .._contract.tensors import FLOAT32, Array, Shape, wrong_shape
from .._device import Device
from .._display import printable, shape_text
from .._extras import import_extra
from .._layers.graph import Graph
from .._model import Model
from .files import is_archive, read_array, read_arrays
from .model_flags import advice_in_flags, in_flags, likely_state, missing_flags, read_model_flags

if TYPE_CHECKING:
    from .._onnx.ports import Port


def is_model_file(text: str) -> bool:
    return "." in text or os.path.dirname(text) != ""


def _framed(port: "Port", array: Array) -> tuple[Array, bool]:
    """With a leading axis of time, and whether the file had one."""
    if port.fits(array.shape):
        return array[None], False
    if array.ndim and port.fits(array.shape[1:]):
        return array, True
    if (shape := port.shape) is not None:  # a saved array often lacks the axes of one
        if _without_ones(array.shape) == _without_ones(shape):
            return array.reshape(1, *shape), False
        if array.ndim and _without_ones(array.shape[1:]) == _without_ones(shape):
            return array.reshape(len(array), *shape), True
    expected = f"{port.describe()}, or that after an axis of time"
    raise wrong_shape(f"input {port.name!r}", array.shape, expected)


def _without_ones(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _read_input(name: str, path: str) -> Array:
    if not is_archive(path):
        return read_array(os.path.expanduser(path))
    arrays = read_arrays(os.path.expanduser(path))
    if name not in arrays and len(arrays) != 1:
        raise InvalidArgument(f"{path} has no {name!r}, but {', '.join(map(repr, arrays)):.200}")
    return arrays[name] if name in arrays else arrays.popitem()[1]


def _typed(port: "Port", array: Array) -> Array:
    """So that a value which does not fit is refused before any frame runs."""
    if port.dtype is None or port.dtype == FLOAT32:
        return array
    return as_typed(f"input {port.name!r}", array, port.dtype)


class ModelFile:
    def __init__(
        self, path: str, options: argparse.Namespace, files: Sequence[str], needs_all: bool = False
    ) -> None:
        """`files` are FILE or NAME=FILE. Unless it `needs_all`, the caller makes up the rest."""
        import_extra("onnx", "onnx", "an ONNX file")
        from .._onnx.file import OnnxFile
        from .._onnx.ports import Signature

        self.arguments: dict[str, Any] = read_model_flags(options)
        self.precision = choice("--precision", options.precision or "float32", PRECISIONS)
        self.arithmetic = choice("--arithmetic", options.arithmetic or "float32", ARITHMETICS)
        source = OnnxFile(path)
        self.proto, flags = source.model, ""
        try:
            self.ports = ports = Signature(source, **self.arguments)
            flags = missing_flags(ports, needs_shapes=not files)
            self.graph = Graph.from_onnx(path, **self.arguments)
            self.ports = self.graph._part.importer.ports
            self._read(files, needs_all)
            if not self.graph._part.fixed:
                self._fix_shapes(path)
        except InvalidArgument as error:
            blanks = ", with your own N or VALUE" if "xN" in flags or "=VALUE" in flags else ""
            hint = f"\nThe file seems to need these flags{blanks}:\n  {flags}" if flags else ""
            raise InvalidArgument(f"{in_flags(str(error))}{hint}") from None
        if likely_state(ports):
            flags = printable(missing_flags(self.ports, needs_shapes=False))
            print(f"neonrpc: some inputs look like state; if so, add {flags}", file=sys.stderr)

    @property
    def fixed(self) -> graph.Graph:
        assert self.graph._part.fixed
        return self.graph._part.fixed

    @contextmanager
    def loaded(self, device: Device, arithmetic: str | None = None) -> Iterator[Model]:
        """As the flags say, but for any other `arithmetic`."""
        arithmetic = arithmetic or self.arithmetic
        try:
            with device.load(self.graph, precision=self.precision, arithmetic=arithmetic) as model:
                yield model
        except InvalidArgument as error:
            is_made_up = len(self.frames) < len(self.fixed.inputs)
            raise InvalidArgument(advice_in_flags(str(error), is_made_up)) from None

    def _read(self, files: Sequence[str], needs_all: bool) -> None:
        fed = {port.name: port for port in self.ports.fed}
        listed = ", ".join(map(repr, fed))
        paths: dict[str, str] = {}
        unnamed = []
        for text in files:
            name = max((name for name in fed if text.startswith(f"{name}=")), key=len, default=None)
            if name in paths:
                raise InvalidArgument(f"the input {name!r} is given twice")
            if name:
                paths[name] = text[len(name) + 1 :]
            elif "=" in text and not os.path.exists(text):
                raise InvalidArgument(f"{text!r} names no input; the model is fed {listed}")
            else:
                unnamed.append(text)
        arrays = {name: _read_input(name, path) for name, path in paths.items()}
        if len(fed) > 1:  # an archive gives inputs by name
            for path in filter(is_archive, unnamed):
                stored = read_arrays(os.path.expanduser(path))
                if not (names := [name for name in fed if name in stored]):
                    raise InvalidArgument(f"{path} names no input; the model is fed {listed}")
                if twice := [name for name in names if name in arrays]:
                    raise InvalidArgument(f"the input {twice[0]!r} is given twice")
                arrays |= {name: stored[name] for name in names}
            unnamed = [path for path in unnamed if not is_archive(path)]
        free = [name for name in fed if name not in arrays]
        if len(unnamed) > len(free) or (needs_all and len(unnamed) < len(free)):
            raise InvalidArgument(f"the model is fed {listed}; give one FILE or NAME=FILE for each")
        arrays |= {name: _read_input(name, path) for name, path in zip(free, unnamed, strict=False)}
        framed = {name: _framed(fed[name], _typed(fed[name], x)) for name, x in arrays.items()}
        for name, (frames, has_time) in framed.items():
            is_batch = not has_time and fed[name].shape is None and frames.shape[1:2] > (1,)
            if is_batch and self.arguments["state"]:
                flag = f"--shape {name}={shape_text((1, *frames.shape[2:]))}"
                note = f"{name!r} is taken as one step; if its first axis is time, add {flag}"
                print(f"neonrpc: {printable(note)}", file=sys.stderr)
        self.frames = {name: frames for name, (frames, _) in framed.items()}
        self.has_time = any(has_time for _, has_time in framed.values())
        counts = {name: len(frames) for name, frames in self.frames.items()}
        if len(set(counts.values())) > 1 or not math.prod(counts.values()):
            told = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise InvalidArgument(f"the inputs need one number of frames, and not 0, but {told}")

    def _fix_shapes(self, path: str) -> None:
        shapes = {name: frames.shape[1:] for name, frames in self.frames.items()}
        for port in self.ports.fed:
            if port.shape is None and port.name not in shapes:
                raise InvalidArgument(
                    f"the file leaves the shape of {port.name!r} open: {port.describe()}"
                )
        self.arguments["shapes"] |= shapes
        self.graph = Graph.from_onnx(path, **self.arguments)
        self.ports = self.graph._part.importer.ports
