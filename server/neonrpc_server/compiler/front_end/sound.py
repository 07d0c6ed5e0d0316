"""The layers of sound. Each has a state of size - hop samples."""

import numpy as np

from neonrpc._contract import layers, sound
from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.operators import Concat, Fourier
from neonrpc._contract.tensors import FLOAT32, INT16, Array, Shape, TensorType, wrong_shape

from ..graph import ABSENT, Builder, Value
from ..operators import Formula
from ..sensor_operators import Filterbank, OverlapAdd, Windows
from .builder import FrontEnd
from .layers import Flow, Layer, StateType

_FULL_SCALE = 32768
_PREEMPHASIS, _LOWEST_HERTZ = 0.97, 20  # Kaldi's defaults


def as_float_samples(builder: Builder, x: Value) -> Value:
    if x.dtype == FLOAT32:
        return x
    if x.dtype != INT16:
        raise InvalidArgument(f"x is {x.dtype}; samples are float32 or int16")
    scale = builder.constant(np.array(1 / _FULL_SCALE, FLOAT32))
    return builder.add(Formula.named("mul"), builder.cast(x, FLOAT32), scale)


class Sound(Layer):
    def __init__(self, builder: FrontEnd, layer: layers.SoundLayer) -> None:
        layer.check()
        self.size, self.hop = layer.size, layer.hop
        self._state = StateType(self.name, (layer.size - layer.hop,), ABSENT)

    def states(self, batch: Shape) -> list[StateType]:
        return [self._state]

    def _new_state(self) -> Value:
        return Value(TensorType(FLOAT32, self._state.shape))

    def _keep_end(self, builder: Builder, state: Value, samples: Value, flow: Flow) -> None:
        (length,), (kept,) = samples.shape, state.shape
        end = builder.part(samples, 0, range(length - kept, length))
        flow.states.append((self._state, state, end))


class Frames(Sound):
    name = "frames"

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        if len(x.shape) != 1 or x.shape[0] % self.hop:
            expected = f"one axis of samples, a whole number of hops of {self.hop}"
            raise wrong_shape("x", x.shape, expected)
        history = self._new_state()
        samples = builder.add(Concat(0), history, x)
        self._keep_end(builder, history, samples, flow)
        return builder.add(Windows(self.size, self.hop), samples)


class Stft(Frames):
    name = "stft"

    def __init__(self, builder: FrontEnd, layer: sound.Stft) -> None:
        super().__init__(builder, layer)
        self.constants = [builder.tensor(np.array(layer.window, FLOAT32))]

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        frames = builder.add(Formula.named("mul"), super().build(builder, x, flow), *self.constants)
        return builder.add(Fourier(self.size, real=True), frames)


class Istft(Sound):
    name = "istft"

    def __init__(self, builder: FrontEnd, layer: sound.Istft) -> None:
        super().__init__(builder, layer)
        synthesis = np.array(layer.window) / (np.resize(layer.cover(), self.size) * self.size)
        with np.errstate(over="ignore"):
            self.constants = [builder.tensor(synthesis.astype(FLOAT32))]

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        bins = self.size // 2 + 1
        if x.shape[-2:] != (bins, 2) or len(x.shape) > 3:
            raise wrong_shape("x", x.shape, f"[frames, {bins}, 2]")
        count = x.shape[0] if len(x.shape) == 3 else 1
        inverse = Fourier(self.size, real=True, inverse=True)
        frames = builder.add(inverse, builder.reshape(x, (count, bins, 2)))
        frames, tail = builder.add(Formula.named("mul"), frames, *self.constants), self._new_state()
        samples = builder.add(OverlapAdd(self.hop), frames, tail)
        self._keep_end(builder, tail, samples, flow)
        flow.has_frames = False
        return builder.part(samples, 0, range(count * self.hop))


def _mel(hertz: Array | float) -> Array:
    return np.asarray(1127 * np.log1p(np.divide(hertz, 700)))


def _triangles(bins: int, length: int, rate: int) -> tuple[Shape, list[Array]]:
    """Each filter's first bin of the spectrum, and its weights."""
    places = _mel(np.arange(length // 2) * rate / length)
    edges = np.linspace(_mel(_LOWEST_HERTZ), _mel(rate / 2), bins + 2)
    first = np.searchsorted(places, edges, "right").tolist()
    weights = [
        np.interp(places[first[i] : first[i + 2]], edges[i : i + 3], (0, 1, 0)) for i in range(bins)
    ]
    return tuple(first[:bins]), weights


class LogMel(Frames):
    name = "log_mel"

    def __init__(self, builder: FrontEnd, layer: sound.LogMel) -> None:
        super().__init__(builder, layer)
        length = 1 << (self.size - 1).bit_length()
        first, weights = _triangles(layer.bins, length, layer.rate)
        self._bank = Filterbank(length, _PREEMPHASIS, first, tuple(map(len, weights)))
        povey = np.hanning(self.size) ** 0.85 * (_FULL_SCALE if layer.like == "kaldi16" else 1)
        arrays = povey, np.concatenate(weights), np.array(np.finfo(FLOAT32).eps)
        self.constants = [builder.tensor(array.astype(FLOAT32)) for array in arrays]

    def build(self, builder: Builder, x: Value, flow: Flow) -> Value:
        window, weights, floor = self.constants
        energies = builder.add(self._bank, super().build(builder, x, flow), window, weights)
        floored = builder.add(Formula.named("maximum"), energies, floor)
        return builder.add(Formula.named("log"), floored)
