"""What a link of a chain is."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neonrpc._contract.tensors import FLOAT32, Array, Shape

from ..program.builder import Builder, read_constant
from ..program.tensor import Tensor


class StateSlot(NamedTuple):
    name: str | None  # a graph's; a recurrent layer's is [cells, *batch, size]
    shape: Shape
    initial: Tensor | None

    @property
    def label(self) -> str:
        return "state" if self.name is None else f"state {self.name!r}"

    @property
    def lane_axis(self) -> int:
        return int(self.name is None)

    def initial_array(self) -> Array:
        array = np.zeros(self.shape, FLOAT32)
        if self.initial:
            stored = read_constant(self.initial)
            array[...] = stored.reshape(self.shape) if stored.size == array.size else stored
        return array

    def accepts(self, given: Shape) -> bool:
        """A layer's state may leave out its axis of cells or of the batch, if that is 1."""
        if given == self.shape or self.name is not None:
            return given == self.shape
        cells, batch, size = self.shape[0], math.prod(self.shape[1:-1]), self.shape[-1]
        forms: list[Shape] = [(cells, batch, size)]
        forms += [(cells, size)] if batch == 1 else []
        forms += [(batch, size)] if cells == 1 else []
        forms += [(size,)] if cells == batch == 1 else []
        return given in forms


@dataclass
class Link:
    """What passes between a chain and its layers, besides x."""

    more_inputs: list[Tensor]
    lengths: Tensor | None
    more_outputs: list[Tensor] = field(default_factory=list)
    slots: list[StateSlot] = field(default_factory=list)
    next_states: list[Tensor] = field(default_factory=list)
    sequences: list[Shape] = field(default_factory=list)  # time and batch at each recurrent layer
    mixes_time: bool = False  # the layer does not just carry the first axis along
    feeds_convolution: bool = False


class Layer(ABC):
    """Construction validates, and keeps the weights in a builder's stock in place of its own."""

    name: str
    keeps_uint8 = False

    @abstractmethod
    def emit(self, builder: Builder, x: Tensor, link: Link) -> Tensor: ...

    def emit_lanes(self, builder: Builder, x: Tensor, link: Link) -> Tensor:
        """x has a leading axis of independent sources."""
        parts = [self.emit(builder, x.at(lane), link) for lane in range(x.shape[0])]
        return builder.concat([part.expanded((1, *part.shape)) for part in parts], 0)

    def slots(self, batch: Shape) -> list[StateSlot]:
        """Its state, for an input whose batch axis is `batch`, which is () if it has none."""
        return []
