"""A WAV file as a model's input, and an output as a WAV file."""

import io
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument
from .._contract.ports import Port
from .._contract.tensors import Array, Shape
from .._extras import import_extra
from .files import replacing

# What files call their sample rate, as an input or in their metadata.
_RATE_NAMES = ("sr", "sample_rate", "samplerate", "sampling_rate")
_KEPT_ENCODINGS = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
_SPECTRUM_BINS = (129, 161, 201, 241, 257, 481, 513, 1025, 2049)
_WHOLE = -1  # an input of open length takes all of a recording as one frame
_MOST_TRIMMED = 0.1  # a model may trim or pad a recording by this share, and keep its rate


def is_sound(path: str) -> bool:
    return Path(path).suffix.lower() == ".wav"


def _soundfile() -> Any:
    return import_extra("soundfile", "sound", "reading and writing WAV")


def stated_rate(proto: Any, constants: Mapping[str, Array]) -> float | None:
    """The sample rate that a model is meant for, if a constant or its metadata says."""
    for name, value in constants.items():
        if name.lower() in _RATE_NAMES and value.size == 1:
            return float(value.item())
    for entry in proto.metadata_props:
        if entry.key.lower() in _RATE_NAMES and entry.value.isdecimal():
            return float(entry.value)
    return None


class Recording:
    """`frames` has a leading axis of time, and zeros after the last sample."""

    def __init__(self, path: str, rate: float | None, shape: Shape, late: int = 0) -> None:
        """`shape` is a frame's. The model's samples come `late` after those that they are for."""
        soundfile = _soundfile()
        try:
            with open(path, "rb") as file, soundfile.SoundFile(file) as sound:
                samples = sound.read(dtype="float32", always_2d=True)
                self.rate, self._encoding = sound.samplerate, sound.subtype
        except OSError as error:
            raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
        except soundfile.LibsndfileError as error:
            raise InvalidArgument(
                f"cannot read {path} as a WAV file: {error.error_string}"
            ) from None
        if rate is not None and rate != self.rate:
            raise InvalidArgument(
                f"{path} has {self.rate} samples a second, but the model takes {rate:.10g}; "
                "resample it"
            )
        if not len(samples):
            raise InvalidArgument(f"{path} has no samples")
        self._length, self._late = len(samples), late
        shape = tuple(self._length if extent == _WHOLE else extent for extent in shape)
        *channels, self._frame_length = [extent for extent in shape if extent != 1] or [1]
        if not channels:
            samples = samples.mean(1, keepdims=True)
        elif samples.shape[1] == 1:
            samples = samples.repeat(2, 1)
        elif samples.shape[1] != 2:
            raise InvalidArgument(f"{path} has {samples.shape[1]} channels; the model takes 2")
        count = math.ceil((self._length + late) / self._frame_length)
        padded = np.pad(samples, ((0, count * self._frame_length - self._length), (0, 0)))
        by_frame = padded.reshape(count, self._frame_length, -1).transpose(0, 2, 1)
        self.frames, self.has_time = by_frame.reshape(count, *shape), count > 1

    def aligned(self, samples: Array) -> Array:
        """Those of a model's samples that stand for this recording's."""
        return samples[self._late : self._late + self._length]

    def join_frames(self) -> None:
        self.frames, self.has_time = self.frames.reshape(1, -1), False
        self._frame_length = self.frames.size

    def write_result(self, path: str, name: str, frames: Array) -> None:
        """At this recording's rate and depth, and without the zeros that filled its last frame."""
        *channels, length = [extent for extent in frames.shape[1:] if extent != 1] or [1]
        allowed = 0 if self.has_time else _MOST_TRIMMED * self._frame_length
        is_as_long = abs(length - self._frame_length) <= allowed
        if frames.dtype.kind != "f" or channels not in ([], [2]) or not is_as_long:
            raise InvalidArgument(
                f"{name} is {frames.dtype} {frames.shape[1:]} for each {self._frame_length} "
                "samples, which is not sound at the same rate; write a .npz file"
            )
        if not np.isfinite(frames).all():
            raise InvalidArgument(f"{name} has NaNs or infinities; write a .npz file")
        by_sample = frames.reshape(len(frames), -1, length).transpose(0, 2, 1)
        samples = self.aligned(by_sample.reshape(len(frames) * length, -1)).astype(np.float32)
        encoding = self._encoding if self._encoding in _KEPT_ENCODINGS else "PCM_16"
        if encoding.startswith("PCM") and (clipped := int((abs(samples) > 1).sum())):
            print(f"neonrpc: {clipped} samples were beyond full scale", file=sys.stderr)
        _soundfile().write(whole := io.BytesIO(), samples, self.rate, encoding, format="WAV")
        with replacing(path) as file:
            file.write(whole.getbuffer())


def frame_shape(port: Port, path: str) -> Shape:
    """Samples lie along the last axis that is not 1. One axis of 2 before it is left and right."""
    extents = port.extents or ()
    axes = [axis for axis, extent in enumerate(extents) if extent != 1]
    is_float = port.dtype is None or port.dtype.kind == "f"
    if axes and is_float:
        last = extents[axes[-1]]
        fixed = [extents[axis] for axis in axes[:-1] if isinstance(extents[axis], int)]
        # An open axis after the batch, before a fixed one, counts frames of features.
        has_features = isinstance(last, int) and any(
            isinstance(extent, str) for extent in extents[1:]
        )
        if fixed in ([], [2]) and not has_features and last not in (0, *_SPECTRUM_BINS):
            shape = [extent if isinstance(extent, int) else 1 for extent in extents]
            shape[axes[-1]] = last if isinstance(last, int) else _WHOLE
            return tuple(shape)
    raise InvalidArgument(
        f"{path} is sound, but the input {port} does not look like samples. For a model of "
        "spectra, put neonrpc.STFT or neonrpc.LogMel before it in Python"
    )
