"""The one input of a saved chain that does not start with a graph: a picture, sound or an array."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile

import numpy as np

from .._contract import layers
from .._contract.errors import InvalidArgument
from .._contract.graph import Graph
from .._contract.operators import Resize, Transpose
from .._contract.pictures import Decode, Letterbox
from .._contract.sound import Frames, Istft, LogMel, Stft
from .._contract.tensors import FLOAT32, UINT8, Array
from .files import is_image, is_jpeg, read_image, read_input, read_jpeg
from .inputs import Source, Tensors, assign_files
from .picture_flags import PictureFlags
from .pictures import MADE_UP_SIZE, NORMALISING, Picture, made_up_data, made_up_name, picture_axes
from .sound import Recording, is_sound


class Entrance:
    """After `read`, `parts` are the layers to run: pixels need no Decode."""

    def __init__(self, parts: Sequence[layers.Layer], name: str, is_named: bool) -> None:
        self.parts, self._name, self._is_named, first = list(parts), name, is_named, parts[0]
        self._graph = next((part for part in parts if isinstance(part, Graph)), None)
        self._leading = list(takewhile(lambda part: part is not self._graph, parts))
        self._decode = first if isinstance(first, Decode) else None
        fits = isinstance(first, Resize | layers.Crop) and first.layout == "nhwc"
        self._takes_picture = fits or isinstance(first, Decode | Letterbox)
        framer = next(dropwhile(lambda part: isinstance(part, layers.Expression), parts), None)
        self._framer = framer if isinstance(framer, Frames | Stft | LogMel) else None

    @property
    def is_one_call(self) -> bool:
        """Only a graph says how much sound makes a step, and other layers may look ahead."""
        is_streamed_sound = isinstance(self._source, Recording) and self._graph is not None
        return not (is_streamed_sound or isinstance(self._source, Picture))

    def allows(self, flag: str, flags: PictureFlags) -> bool:
        """Without Decode, nothing in a chain says in which order it takes colours."""
        if self._decode:
            return flag == "--decode" and flags.decode == self._decode.format
        return flag == "--bgr" and self._takes_picture

    def read(self, files: Sequence[str], flags: PictureFlags, needs_all: bool) -> Source:
        # The input may go by its name in the ONNX file too.
        own = self._graph.inputs[0].name if self._graph else "x"
        name = own if any(text.startswith(f"{own}=") for text in files) else "x"
        path = assign_files([name], files, needs_all).get(name)
        flags = self._as_saved(flags)
        self._source: Source = self._made_up(flags) if path is None else self._read(path, flags)
        return self._source

    def one_frame(self) -> Array:
        x = self._source.frames[0, ...]
        if self._framer and x.ndim == 1:
            return x[: self._samples_a_step(self._framer)]
        is_sequence = layers.leads_with_time(self.parts) and x.ndim > 1 and x.size > 0
        return x[0, ...] if is_sequence else x

    def as_one_result(self, y: Array) -> Array:
        """Of a recording, as from one call; and samples are aligned with those that went in."""
        if not isinstance(source := self._source, Recording):
            return y
        if source.has_time and y.ndim > 1:
            y = y.reshape(len(y) * y.shape[1], *y.shape[2:])
        gives_samples = any(isinstance(part, Istft) for part in self.parts)
        return source.aligned(y) if gives_samples and y.shape == (source.frames.size,) else y

    def _read(self, path: str, flags: PictureFlags) -> Source:
        if is_sound(path):
            return self._recording(path)
        if self._takes_picture:
            return self._picture(path, flags)
        if is_image(path):
            raise self._refusal(path)
        return Tensors(read_input("x", path)[None], False)

    def _refusal(self, path: str) -> InvalidArgument:
        if self._decode and self._decode.format != "jpeg":
            wanted = f"a .npy file of {self._decode.format} frames"
        elif self._takes_picture:
            wanted = "a JPEG" if self._decode and self._is_named else "a picture of 8-bit pixels"
        else:
            wanted = "a WAV file, or samples" if self._framer else "an array, in a .npy file"
        return InvalidArgument(f"{self._name!r} takes {wanted}, which {path} is not")

    def _picture(self, path: str, flags: PictureFlags) -> Source:
        decode, channels = self._decode, self._channels()
        takes_jpeg = layers.takes_jpeg(self.parts)
        if takes_jpeg and (is_jpeg(path) or not (is_image(path) or _is_array(path))):
            return Picture(path, read_jpeg(path), decode, flags, channels)
        if takes_jpeg and self._is_named:
            raise InvalidArgument(
                f"{self._refusal(path)}; save it as one, or run a copy of the model's file here"
            )
        if is_image(path) and decode and not takes_jpeg:
            raise self._refusal(path)
        mode = {1: "L", 3: "RGB"}.get(channels)
        data = read_image(path, mode) if is_image(path) else read_input("x", path)
        if data.dtype != UINT8:
            if is_image(path) or not isinstance(self.parts[0], Resize | layers.Crop):
                raise self._refusal(path)
            return Tensors(data[None], False)
        if takes_jpeg:
            # Decode alone would leave no layer, and turning no axis changes nothing.
            self.parts, decode = self.parts[1:] or [Transpose((0, 1, 2, 3))], None
        return Picture(path, data, decode, flags, channels)

    def _channels(self) -> int:
        axes = picture_axes(self._graph.inputs[0].shape) if self._graph else None
        mixes = any(isinstance(part, layers.Dense | layers.Conv2d) for part in self._leading)
        return axes.channels if axes and not (mixes or self._decode) else 3

    def _as_saved(self, flags: PictureFlags) -> PictureFlags:
        """With the chain's own order and scale, in which its output is read as a picture."""
        if self._decode:
            flags = replace(flags, bgr=self._decode.order == "bgr")
        formulas = [part for part in self._leading if isinstance(part, layers.Expression)]
        if not formulas:
            return flags
        values = {each.name: tuple(each.value.ravel().tolist()) for each in formulas[0].constants}
        is_known = all(len(each) in (1, self._channels()) for each in values.values())
        if [each.text for each in formulas] == [NORMALISING] and is_known:
            return replace(flags, mean=values.get("mean", ()), std=values.get("std", ()))
        return replace(flags, std=())

    def _recording(self, path: str) -> Recording:
        if self._framer is None:
            raise self._refusal(path)
        rate = self._framer.rate if isinstance(self._framer, LogMel) else None
        late = sum(part.size - part.hop for part in self.parts if isinstance(part, Istft))
        recording = Recording(path, rate, (self._samples_a_step(self._framer),), late)
        if self._graph is None:
            recording.join_frames()
        return recording

    def _samples_a_step(self, framer: Frames | Stft | LogMel) -> int:
        """As many as fill the first graph."""
        if self._graph is None:
            return framer.hop
        wanted = self._graph.inputs[0].shape
        if any(isinstance(part, layers.Dense | layers.Recurrent) for part in self._leading):
            return math.prod(wanted[:-1]) * framer.hop
        if isinstance(framer, Stft):
            features = (framer.size // 2 + 1) * 2
        else:
            features = framer.bins if isinstance(framer, LogMel) else framer.size
        return max(math.prod(wanted) // features, 1) * framer.hop

    def _made_up(self, flags: PictureFlags) -> Source:
        if self._takes_picture:
            decode, channels = self._decode, self._channels()
            size = decode.size if decode and decode.size else MADE_UP_SIZE
            data = made_up_data(decode.format if decode else None, channels, size)
            return Picture(made_up_name(size), data, decode, flags, channels)
        match self._framer or self.parts[0]:
            case Frames() | Stft() | LogMel() as framer:
                width = self._samples_a_step(framer)
            case layers.Dense(weight=weight) if weight.size:
                width = len(weight)
            case layers.Recurrent(cells=(cell, *_)) if cell.input_weight.size:
                width = len(cell.input_weight)
            case _:
                raise InvalidArgument(
                    f"{self._name!r} does not say what shape it takes, so give a .npy file"
                )
        return Tensors(np.random.default_rng(0).uniform(-1, 1, (1, width)).astype(FLOAT32), False)


def _is_array(path: str) -> bool:
    return path.lower().endswith((".npy", ".npz"))
