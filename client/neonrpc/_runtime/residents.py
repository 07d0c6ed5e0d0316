"""The forms in which one model is on a device: one for each open shape and number of lanes."""

import threading
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from .._contract import layers
from .._contract.errors import InvalidArgument
from .._contract.jpeg import read_header
from .._contract.requests import Infer, Open
from .._contract.tensors import Array, Shape
from .._contract.transport import ModelTransport, Settings, StreamTransport, Transport
from .._layers.layer import GraphPart, Part

_KEPT_SHAPES, _KEPT_ANSWERS = 8, 256


class Residents:
    def __init__(
        self,
        transport: Transport,
        settings: Settings,
        parts: Sequence[Part],
        load: Callable[[tuple[layers.Layer, ...], int], ModelTransport],
    ) -> None:
        """`load` takes the layers, and the number of lanes."""
        self._load_layers = load
        self._transport, self._settings, self._parts = transport, settings, parts
        self._lock = threading.Lock()
        self._recent: dict[object, ModelTransport] = {}  # least recently used first
        self._closed, self.is_pipelined = False, transport.is_pipelined
        self.is_open = any(isinstance(part, GraphPart) and not part.fixed for part in parts)
        self.has_time, self.takes_jpeg = layers.leads_with_time(parts), layers.takes_jpeg(parts)
        self.takes_samples = layers.takes_samples(parts[:1])
        self._leading: list[Any] = list(takewhile(lambda p: not isinstance(p, GraphPart), parts))
        self._reaching: dict[Shape, Shape] = {}  # the first graph, for each shape of x
        self.only = None if self.is_open else self._load((), 0)

    def check_not_closed(self) -> None:
        if self._closed:
            raise InvalidArgument("the model is closed; load it again to use it")

    def shapes_for(
        self, inputs: Sequence[Array], skipped: int = 0, lead: Shape = ()
    ) -> tuple[Shape, ...]:
        """Those that reach the first graph, if any is open. Pictures of many sizes may share them.

        `lead` takes the place of the inputs' first `skipped` axes, of frames and lanes.
        """
        if not self.is_open:
            return ()
        shapes = tuple(lead + x.shape[skipped:] for x in inputs)
        if not self._leading:
            return shapes
        shape, x = shapes[0], inputs[0]
        if self.takes_jpeg:
            file = x.reshape(-1, x.shape[-1])[0] if x.ndim and x.size else x.reshape(-1)
            shape = (1, *read_header(file).upright_size, 3)
        if (reaching := self._reaching.get(shape)) is None:
            if len(self._reaching) >= _KEPT_ANSWERS:
                self._reaching = {}
            reaching = self._reaching[shape] = self._after(self._leading, shape)
        return (reaching,)

    def for_shapes(self, shapes: tuple[Shape, ...], lanes: int = 0) -> ModelTransport:
        """The shapes are from `shapes_for`."""
        if (only := self.only) and not lanes:
            return only
        with self._lock:
            self.check_not_closed()
            return self._kept(shapes, lanes)

    def open_stream(self, shapes: tuple[Shape, ...], lanes: int, request: Open) -> StreamTransport:
        """A stream may meet new shapes after its model's close."""
        with self._lock:
            is_kept = not self._closed
            resident = self._kept(shapes, lanes) if is_kept else self._load(shapes, lanes)
        try:
            return resident.open_stream(self._settings, request)
        finally:
            if not is_kept:
                resident.close(self._settings)

    def _kept(self, shapes: tuple[Shape, ...], lanes: int) -> ModelTransport:
        if self.only and not lanes:
            return self.only
        key = shapes if self.is_open else (), lanes
        resident = self._recent.pop(key) if key in self._recent else self._load(*key)
        self._recent[key] = resident
        if len(self._recent) > _KEPT_SHAPES:
            self._recent.pop(next(iter(self._recent))).close(self._settings)
        return resident

    def _load(self, shapes: Sequence[Shape], lanes: int) -> ModelTransport:
        described: list[layers.Layer] = []
        for part in self._parts:
            if not isinstance(part, GraphPart):
                described.append(part)
            elif part.fixed:
                described.append(part.fixed)
            else:
                between = described[len(self._leading) :]
                own = [self._after(between, shapes[0])] if between else shapes
                described.append(part.describe(own))
        return self._load_layers(tuple(described), lanes)

    def _after(self, before: Sequence[layers.Layer], shape: Shape) -> Shape:
        """The rules of the layers' shapes are the device's, so it is asked."""
        return self._transport.infer(self._settings, Infer(layers.Model(tuple(before)), shape))

    def close(self) -> None:
        with self._lock:
            residents = list(filter(None, (self.only, *self._recent.values())))
            self._closed, self.only, self._recent = True, None, {}
        for resident in residents:
            resident.close(self._settings)
