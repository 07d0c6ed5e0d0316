"""An ONNX file as a command has it: with its flags, the layers around it, and frames to feed it."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._arguments.options import choice
from .._contract import graph
from .._contract.errors import InvalidArgument
from .._contract.layers import ARITHMETICS, PRECISIONS
from .._contract.tensors import Array
from .._device import Device
from .._display import printable, shape_text
from .._extras import import_extra
from .._layers.graph import Graph
from .._layers.layer import Layer, Sequential
from .._model import Model
from .answers import Head, read_head
from .files import is_image
from .inputs import Tensors, read_sources
from .model_flags import advice_in_flags, in_flags, likely_state, missing_flags, read_model_flags
from .picture_flags import read_picture_flags
from .pictures import Picture
from .sound import Recording, is_sound, stated_rate


def is_model_file(text: str) -> bool:
    return "." in text or os.path.dirname(text) != ""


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
        head = read_head(options)
        picture_flags = read_picture_flags(options, head)
        source = OnnxFile(path)
        self.proto, flags = source.model, ""
        try:
            self.ports = ports = Signature(source, **self.arguments)
            gives_shapes = any(not is_image(each) and not is_sound(each) for each in files)
            flags = missing_flags(ports, needs_shapes=not gives_shapes)
            self.graph = Graph.from_onnx(path, **self.arguments)
            self.ports = self.graph._part.importer.ports
            rate = stated_rate(self.proto, ports.constants)
            self.sources = read_sources(self.ports.fed, files, picture_flags, rate, needs_all)
            self._point_out_single_steps()
            if not self.graph._part.fixed:
                self._fix_shapes(path)
        except InvalidArgument as error:
            blanks = ", with your own N or VALUE" if "xN" in flags or "=VALUE" in flags else ""
            hint = f"\nThe file seems to need these flags{blanks}:\n  {flags}" if flags else ""
            raise InvalidArgument(f"{in_flags(str(error))}{hint}") from None
        if likely_state(ports):
            flags = printable(missing_flags(self.ports, needs_shapes=False))
            print(f"neonrpc: some inputs look like state; if so, add {flags}", file=sys.stderr)
        sources = self.sources.values()
        self.has_time = any(each.has_time for each in sources)
        self.picture = next((each for each in sources if isinstance(each, Picture)), None)
        self.recording = next((each for each in sources if isinstance(each, Recording)), None)
        self._is_made_up = not files or len(self.sources) < len(self.fixed.inputs)
        labels = getattr(options, "labels", None)
        self.head = Head(head, options.score, labels, self.fixed) if head else None
        # A chain has one input, so the pictures of a model with several are prepared beforehand.
        self.takes_picture = self.picture is not None and len(self.fixed.inputs) == 1
        before = self.picture.layers if self.picture and self.takes_picture else []
        after = self.head.layers if self.head else []
        self.whole: Layer = (
            Sequential(*before, self.graph, *after) if before + after else self.graph
        )
        self.outputs = self.head.outputs if self.head else list(self.graph._part.outputs)

    @property
    def fixed(self) -> graph.Graph:
        assert self.graph._part.fixed
        return self.graph._part.fixed

    @contextmanager
    def loaded(
        self, device: Device, layer: Layer, arithmetic: str | None = None
    ) -> Iterator[Model]:
        """`graph` or `whole`, as the flags say, but for any other `arithmetic`."""
        arithmetic = arithmetic or self.arithmetic
        try:
            with device.load(layer, precision=self.precision, arithmetic=arithmetic) as model:
                yield model
        except InvalidArgument as error:
            raise InvalidArgument(advice_in_flags(str(error), self._is_made_up)) from None

    def frames_for_graph(self, device: Device) -> dict[str, Array]:
        """With a leading axis of time. The board prepares the pictures."""
        frames = {name: source.frames for name, source in self.sources.items()}
        for name, source in self.sources.items():
            if isinstance(source, Picture):
                with device.load(Sequential(*source.layers)) as prepare:
                    frames[name] = np.stack([prepare(frame) for frame in source.frames])
        return frames

    def frames_for_whole(self, device: Device) -> dict[str, Array]:
        if self.takes_picture:
            return {name: source.frames for name, source in self.sources.items()}
        return self.frames_for_graph(device)

    def _point_out_single_steps(self) -> None:
        """A model with state is meant for many steps, which an open shape may take as one."""
        for port in self.ports.fed if self.arguments["state"] else ():
            source = self.sources.get(port.name)
            if source is None or source.has_time or port.shape is not None:
                continue
            shape = source.frames.shape[1:]
            if isinstance(source, Recording):
                condition, step = "for steps of N samples", shape_text([*shape[:-1], "N"])
            elif isinstance(source, Tensors) and shape[:1] > (1,):
                condition, step = "if its first axis is time", shape_text([1, *shape[1:]])
            else:
                continue
            flag = f"--shape {port.name}={step}"
            note = f"{port.name!r} is taken as one step; {condition}, add {flag}"
            print(f"neonrpc: {printable(note)}", file=sys.stderr)

    def _fix_shapes(self, path: str) -> None:
        shapes = {
            name: source.shape if isinstance(source, Picture) else source.frames.shape[1:]
            for name, source in self.sources.items()
        }
        for port in self.ports.fed:
            if port.shape is None and port.name not in shapes:
                raise InvalidArgument(
                    f"the file leaves the shape of {port.name!r} open: {port.describe()}"
                )
        self.arguments["shapes"] |= shapes
        self.graph = Graph.from_onnx(path, **self.arguments)
        self.ports = self.graph._part.importer.ports
