"""A saved file or a server's model as a command has it, with what the flags may still change."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from .._arguments.options import choice
from .._bench.profile import Profiler
from .._contract import layers
from .._contract.errors import InvalidArgument, refuse
from .._contract.graph import Graph, Output
from .._contract.pictures import Detections, TopK
from .._contract.ports import Port
from .._contract.saved import SavedModel
from .._contract.tensors import Array
from .._device import Device
from .._layers.layer import Layer, Sequential
from .._layers.saved import SavedLayer
from .._model import Model
from .._runtime.made_up import made_up_inputs
from .answers import HEADS, Head, box_score, head_after, read_head
from .chain_inputs import Entrance
from .inputs import read_sources
from .picture_flags import read_picture_flags
from .pictures import FittedPicture
from .runnable import Runnable, ragged_outputs


class SavedChain(Runnable):
    """A file's layers are here, so flags may add to them. A server's stay as they are."""

    def __init__(
        self,
        saved: SavedModel,
        name: str,
        served: Model | None,
        options: argparse.Namespace,
        files: Sequence[str],
        needs_all: bool,
    ) -> None:
        self.name, self._served, self.is_named = name, served, served is not None
        self._parts, self._rate = list(saved.model.layers), saved.rate or None
        for flag in ("shape", "constant", "state"):
            if getattr(options, flag):
                raise self._fixed(f"--{flag}")
        self.precision = self._setting(options, "precision", layers.PRECISIONS, saved)
        self.arithmetic = self._setting(options, "arithmetic", layers.ARITHMETICS, saved)
        self._keep_outputs(list(dict.fromkeys(options.outputs)))
        self._labels = getattr(options, "labels", None)
        self._must_count_classes = False
        after = self._read_head(options)
        if self.head:
            self.outputs = self.kept = self.head.outputs
        self.ragged = ragged_outputs(self.head, self._parts[-1])
        self._entrance: Entrance | None = None
        before = self._read_inputs(options, files, needs_all)
        self._is_made_up = not files
        own = replace(saved, model=replace(saved.model, layers=tuple(self._parts)))
        self.whole = SavedLayer(own, name)
        if before or after:
            self.whole = Sequential(*before, self.whole, *after)

    @contextmanager
    def opened(self, device: Device) -> Iterator[Model]:
        with nullcontext(self._served) if self._served else super().opened(device) as model:
            # A server's outline has no inner shapes, but its profile has.
            if self.head and self._must_count_classes:
                shape = Profiler(model, self.one_frame(device)).scores_shape()
                if shape:
                    self.head.check_classes(shape)
            yield model

    def made_up(self) -> dict[str, Array]:
        first = self._parts[0]
        assert isinstance(first, Graph)
        # Without its nodes, nothing says which of a graph's integers are indices.
        graph = replace(first, states=(), outputs=(Output(),)) if self.is_named else first
        return made_up_inputs(graph, np.random.default_rng(0))

    def one_frame(self, device: Device) -> dict[str, Array]:
        return {"x": self._entrance.one_frame()} if self._entrance else super().one_frame(device)

    def finished(self, outputs: dict[str, Array]) -> dict[str, Array]:
        if self._entrance is None or self.ragged:
            return outputs
        return {name: self._entrance.as_one_result(y) for name, y in outputs.items()}

    def _fixed(self, flag: str) -> InvalidArgument:
        return InvalidArgument(
            f"{flag} was fixed when {self.name!r} was saved; to change it, pack the model again"
        )

    def _setting(
        self, options: argparse.Namespace, name: str, choices: Sequence[str], saved: SavedModel
    ) -> str:
        own = getattr(saved.model, name)
        chosen = choice(f"--{name}", getattr(options, name) or own, choices)
        if self.is_named and chosen != own:
            raise self._fixed(f"--{name} {own}")
        return chosen

    def _keep_outputs(self, wanted: list[str]) -> None:
        last = self._parts[-1]
        if not isinstance(last, Graph):
            if wanted:
                raise self._fixed("--output")
            self.outputs = self.kept = ["y"]
            return
        by_name = {output.name: output for output in last.outputs}
        for name in wanted:
            if name not in by_name:
                raise refuse("--output", name, f"one of {', '.join(map(repr, by_name))}")
        self.outputs, self.kept = list(by_name), wanted or list(by_name)
        if not self.is_named:
            self._parts[-1] = replace(last, outputs=tuple(by_name[name] for name in self.kept))
            self.outputs = self.kept

    def _read_head(self, options: argparse.Namespace) -> list[Layer]:
        """Gives the layers to add, for a file that has no head of its own."""
        last, score = self._parts[-1], options.score
        if not isinstance(last, Detections | TopK):
            if (kind := read_head(options)) is None:
                return []
            if self.is_named or not isinstance(last, Graph):
                raise InvalidArgument(
                    f"{'--head' if options.head else '--labels'} needs a model that ends in "
                    f"Detections or TopK, and {self.name!r} does not; pack it with --head"
                )
            self.head, after = head_after(last, kind, score, self._labels)
            return after
        own = last.head if isinstance(last, Detections) else "classes"
        if choice("--head", options.head or own, HEADS) != own:
            raise self._fixed(f"--head {own}")
        if isinstance(last, Detections) and score not in (None, last.score):
            if self.is_named:
                raise self._fixed(f"--score {last.score:g}")
            self._parts[-1] = last = replace(last, score=box_score(score))
        self.head = Head(last, score, self._labels)
        network = self._parts[-2:][0]
        if isinstance(network, Graph) and not self.is_named:
            self.head.check_classes(network.infer()[0][network.outputs[0].value].shape)
        else:
            self._must_count_classes = bool(self._labels)
        return []

    def _read_inputs(
        self, options: argparse.Namespace, files: Sequence[str], needs_all: bool
    ) -> list[Layer]:
        """Gives the layers to add, for a file that takes a picture and does not prepare it."""
        first, last = self._parts[0], self._parts[-1]
        head = last.head if isinstance(last, Detections) else options.head
        flags = read_picture_flags(options, head and choice("--head", head, HEADS))
        if not isinstance(first, Graph):
            self._entrance = entrance = Entrance(self._parts, self.name, self.is_named)
            if fixed := [flag for flag in flags.given if not entrance.allows(flag, flags)]:
                raise self._fixed(fixed[0])
            self.sources = {"x": entrance.read(files, flags, needs_all)}
            self._parts, self.is_one_call = entrance.parts, entrance.is_one_call
            self.takes_picture = self.picture is not None
            return []
        fed = [Port(port.name, np.dtype(port.dtype), port.shape) for port in first.inputs]
        self.sources = read_sources(fed, files, flags, self._rate, needs_all)
        picture = self.picture
        if not isinstance(picture, FittedPicture):
            return []
        if self.is_named and isinstance(last, Detections):
            raise InvalidArgument(
                f"{self.name!r} does not fit pictures itself, so its boxes would not be in this "
                "one's pixels; give a .npy file, or pack it with --fit"
            )
        self.takes_picture = len(fed) == 1 and not self.is_named
        return picture.layers if self.takes_picture else []
