"""The forms in which one model is on a device: one, or one for each shape that a graph has met."""

import threading
from collections.abc import Sequence

import numpy as np

from ._contract import layers
from ._contract.errors import Unavailable
from ._contract.requests import Run
from ._contract.tensors import Shape
from ._contract.transport import ModelTransport, Settings, Transport
from ._layers.layer import GraphPart, Part

_KEPT_SHAPES = 8


class Residents:
    def __init__(self, transport: Transport, settings: Settings, parts: Sequence[Part]) -> None:
        self._transport, self._settings, self._parts = transport, settings, parts
        self._lock = threading.Lock()
        self._recent: dict[tuple[Shape, ...], ModelTransport] = {}  # least recently used first
        self._closed = False
        self.is_open = any(isinstance(part, GraphPart) and not part.fixed for part in parts)
        self.only = None if self.is_open else self._load(())

    def for_shapes(self, shapes: tuple[Shape, ...]) -> ModelTransport:
        if self.only:
            return self.only
        with self._lock:
            if self._closed:
                raise Unavailable("the model is closed")
            resident = self._recent.pop(shapes) if shapes in self._recent else self._load(shapes)
            self._recent[shapes] = resident
            if len(self._recent) > _KEPT_SHAPES:
                self._recent.pop(next(iter(self._recent))).close(self._settings)
            return resident

    def _load(self, shapes: Sequence[Shape]) -> ModelTransport:
        described: list[layers.Layer] = []
        for part in self._parts:
            if isinstance(part, GraphPart):
                described.append(part.fixed or part.describe(self._after(described, shapes)))
            else:
                described.append(part)
        return self._transport.load(self._settings, layers.Model(tuple(described)))

    def _after(self, before: Sequence[layers.Layer], shapes: Sequence[Shape]) -> Sequence[Shape]:
        """The rules of the layers' shapes are the device's, so it is asked to run them."""
        if not before:
            return shapes
        start = self._transport.load(self._settings, layers.Model(tuple(before)))
        return [start.run(self._settings, Run(np.zeros(shapes[0], np.uint8)))[0].shape]

    def close(self) -> None:
        with self._lock:
            residents = [self.only] if self.only else list(self._recent.values())
            self._closed, self.only, self._recent = True, None, {}
        for resident in residents:
            resident.close(self._settings)
