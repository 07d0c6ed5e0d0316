"""What `run` and `profile` need of a model, wherever it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from .._contract.errors import InvalidArgument
from .._contract.graph import Graph
from .._contract.tensors import Array
from .._device import Device
from .._layers.layer import Layer, Sequential
from .._model import Model
from .answers import Head
from .inputs import Source
from .model_flags import advice_in_flags
from .pictures import FittedPicture, Picture
from .sound import Recording


class Runnable(ABC):
    name: str
    precision: str
    arithmetic: str
    whole: Layer  # all that the board does for a frame
    sources: dict[str, Source]
    outputs: list[str]
    kept: list[str]  # of the outputs, to print or save
    ragged: set[str]  # the outputs whose lengths depend on the data
    head: Head | None = None
    takes_picture = False  # `whole` prepares it
    is_named = False  # the server has it, and `whole` has no weights
    is_one_call = False  # its input is no series of frames, so no stream takes it
    _is_made_up = False

    @property
    def has_time(self) -> bool:
        return any(source.has_time for source in self.sources.values())

    @property
    def picture(self) -> Picture | None:
        return next((each for each in self.sources.values() if isinstance(each, Picture)), None)

    @property
    def recording(self) -> Recording | None:
        return next((each for each in self.sources.values() if isinstance(each, Recording)), None)

    @abstractmethod
    def made_up(self) -> dict[str, Array]:
        """A frame, at least for the inputs that have no source."""

    def opened(self, device: Device) -> AbstractContextManager[Model]:
        return self.loaded(device, self.whole)

    @contextmanager
    def loaded(
        self, device: Device, layer: Layer, arithmetic: str | None = None
    ) -> Iterator[Model]:
        """`whole` or a part of it, as the flags say, but for any other `arithmetic`."""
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
            if isinstance(source, FittedPicture):
                with device.load(Sequential(*source.layers)) as prepare:
                    frames[name] = np.stack([prepare(frame) for frame in source.frames])
        return frames

    def frames_for_whole(self, device: Device) -> dict[str, Array]:
        if self.takes_picture:
            return {name: source.frames for name, source in self.sources.items()}
        return self.frames_for_graph(device)

    def one_frame(self, device: Device) -> dict[str, Array]:
        """What a stream's step takes."""
        given = {name: frames[0, ...] for name, frames in self.frames_for_whole(device).items()}
        return self.made_up() | given

    def finished(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """The outputs of all the frames, as they are printed or saved."""
        return outputs


def ragged_outputs(head: Head | None, last: object) -> set[str]:
    """`last` is the layer before any head."""
    if head:
        return set(head.outputs if head.has_boxes else ())
    outputs = last.outputs if isinstance(last, Graph) else ()
    return {output.name for output in outputs if output.length is not None}
