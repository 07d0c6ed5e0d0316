"""Layers that take and give sound. Their state makes any split into hops give the same bits."""

import numpy as np
from numpy.typing import ArrayLike

from .._arguments import options
from .._arguments.tensors import as_tensor
from .._contract import sound
from .._contract.tensors import wrong_shape
from .layer import Layer


def _frames(size: int, hop: int) -> tuple[int, int]:
    size, hop = options.integer("size", size), options.integer("hop", hop)
    sound.check_frames(size, hop)
    return size, hop


def _window(given: str | ArrayLike, size: int) -> tuple[float, ...]:
    if isinstance(given, str):
        name = options.choice("window", given, ("hann", "sqrt_hann", "hamming"))
        level = 0.54 if name == "hamming" else 0.5
        raised_cosine = level - (1 - level) * np.cos(2 * np.pi * np.arange(size) / size)
        given = np.sqrt(raised_cosine) if name == "sqrt_hann" else raised_cosine
    window = as_tensor("window", given)
    if window.shape != (size,):
        raise wrong_shape("window", window.shape, (size,))
    return tuple(window.tolist())


class Frames(Layer):
    """[n * hop] samples to [n, size], as if size - hop zeros came first."""

    def __init__(self, size: int, hop: int) -> None:
        self._parts = (sound.Frames(*_frames(size, hop)),)


class STFT(Layer):
    """[n * hop] samples to [n, size // 2 + 1, 2]: each frame's real and imaginary parts.

    `window` is "hann", "sqrt_hann" or "hamming", all periodic, or an array.
    """

    def __init__(self, size: int, hop: int, *, window: str | ArrayLike = "hann") -> None:
        size, hop = _frames(size, hop)
        part = sound.Stft(size, hop, _window(window, size))
        part.check()
        self._parts = (part,)


class ISTFT(Layer):
    """Undoes the STFT that has the same arguments, size - hop samples late."""

    def __init__(self, size: int, hop: int, *, window: str | ArrayLike = "hann") -> None:
        size, hop = _frames(size, hop)
        part = sound.Istft(size, hop, _window(window, size))
        part.check()
        self._parts = (part,)


class LogMel(Layer):
    """[n * hop] samples to [n, bins], from frames of 25 ms every 10 ms.

    `like="kaldi"` is kaldi-native-fbank's default without dither, and "kaldi16" is the same on the
    samples times 32,768.
    """

    def __init__(self, bins: int = 80, *, like: str = "kaldi", rate: int = 16000) -> None:
        part = sound.LogMel(
            options.integer("bins", bins),
            options.choice("like", like, ("kaldi", "kaldi16")),
            options.integer("rate", rate),
        )
        part.check()
        self._parts = (part,)
