"""An ONNX file as a command has it: with its flags, the layers around it, and frames to feed it."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._arguments.options import choice
from .._contract import graph
from .._contract.errors import InvalidArgument
from .._contract.layers import ARITHMETICS, PRECISIONS
from .._contract.tensors import Array
from .._display import printable, shape_text
from .._extras import import_extra
from .._layers.graph import Graph
from .._layers.layer import Layer, Sequential
from .._runtime.made_up import made_up_inputs
from .answers import head_after, read_head
from .files import is_image
from .inputs import Source, Tensors, read_sources
from .model_flags import in_flags, likely_state, missing_flags, read_model_flags
from .picture_flags import read_picture_flags
from .pictures import FittedPicture
from .runnable import Runnable, ragged_outputs
from .sound import Recording, is_sound, stated_rate


class ModelFile(Runnable):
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
        self.name, self.picture_flags = Path(path).stem, read_picture_flags(options, head)
        source = OnnxFile(path)
        self.proto, flags = source.model, ""
        try:
            self.ports = ports = Signature(source, **self.arguments)
            gives_shapes = any(not is_image(each) and not is_sound(each) for each in files)
            flags = missing_flags(ports, needs_shapes=not gives_shapes)
            self.graph = Graph.from_onnx(path, **self.arguments)
            self.ports = self.graph._part.importer.ports
            self.rate = stated_rate(self.proto, ports.constants)
            self.sources = self._read_sources(files, needs_all)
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
        self._is_made_up = not files or len(self.sources) < len(self.fixed.inputs)
        self._after: list[Layer] = []
        if head:
            labels = getattr(options, "labels", None)
            self.head, self._after = head_after(self.fixed, head, options.score, labels)
        # A chain has one input, so the pictures of a model with several are prepared beforehand.
        self.takes_picture = self.picture is not None and len(self.fixed.inputs) == 1
        fitted = self.picture if self.takes_picture else None
        self.whole = self.chain_after(fitted.layers if isinstance(fitted, FittedPicture) else [])
        self.outputs = self.head.outputs if self.head else list(self.graph._part.outputs)
        self.kept, self.ragged = self.outputs, ragged_outputs(self.head, self.fixed)

    def chain_after(self, before: Sequence[Layer]) -> Layer:
        after = self._after
        return Sequential(*before, self.graph, *after) if before or after else self.graph

    @property
    def fixed(self) -> graph.Graph:
        assert self.graph._part.fixed
        return self.graph._part.fixed

    def made_up(self) -> dict[str, Array]:
        return made_up_inputs(self.fixed, np.random.default_rng(0))

    def _read_sources(self, files: Sequence[str], needs_all: bool) -> dict[str, Source]:
        return read_sources(self.ports.fed, files, self.picture_flags, self.rate, needs_all)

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
            name: source.shape if isinstance(source, FittedPicture) else source.frames.shape[1:]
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
