"""The FFT, and the layers of sound."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from arrays import assert_close, assert_same_bits
from graphs import layer, matmul
from neonrpc import ISTFT, STFT, Frames, LogMel, Reshape, Sequential, local
from neonrpc._contract.operators import Fourier
from neonrpc._graph.fourier import fourier


def frames_of(x, size, hop):
    return sliding_window_view(np.pad(x, (size - hop, 0)), size)[::hop]


@pytest.mark.parametrize("length", [6, 10, 12, 30, 100, 480])
def test_a_real_signals_first_and_middle_bins_are_real(device, random, length):
    x = random(3, length, 2) * np.float32([1, 0])
    y = device.load(layer(lambda w, x: w.emit(Fourier(length), x), x.shape))(x)
    assert not y[:, :: length // 2, 1].any()


@pytest.mark.parametrize("length", [1, 2, 3, 6, 45, 64, 154, 320, 400, 480, 960, 4608])
def test_the_fft_agrees_with_numpy_and_each_row_with_itself_alone(device, random, length):
    rules = [Fourier(length, real, inverse) for real in (False, True) for inverse in (False, True)]
    rows = 19 if length < 200 else 9 if length < 1000 else 2
    sizes = (length, 2), (length, 2), (length,), (length // 2 + 1, 2)
    inputs = {f"x{index}": random(rows, *size) for index, size in enumerate(sizes)}

    def write(w, *given):
        last = [w.slice(x, 0, range(rows - 1, rows)) for x in given]
        first = [w.slice(x, 0, range(1)) for x in given]
        return tuple(map(w.emit, rules * 3, [*given, *first, *last]))

    got = [*device.load(layer(write, *(x.shape for x in inputs.values())))(inputs).values()]
    for index, (rule, x) in enumerate(zip(rules, inputs.values(), strict=True)):
        y, first, last = got[index::4]
        assert_close(y / np.float32(length**0.5), fourier(rule, x) / length**0.5, 2e-6)
        assert_same_bits(np.concatenate([first, last]), y[[0, -1]])


@pytest.mark.parametrize(("size", "hop"), [(8, 8), (12, 5), (3, 1)])
def test_frames(device, random, size, hop):
    x = random(7 * hop)
    y, state = device.load(Frames(size, hop))(x)
    assert_same_bits(y, frames_of(x, size, hop))
    assert_same_bits(state, x[len(x) - size + hop :])


@pytest.mark.parametrize(
    ("size", "hop", "window"),
    [(64, 32, "sqrt_hann"), (50, 20, "hann"), (15, 15, "hamming"), (9, 2, np.arange(1, 10) / 9)],
)
def test_stft_and_back(device, random, size, hop, window):
    hann, hamming = np.hanning(size + 1)[:-1], np.hamming(size + 1)[:-1]
    named = {"hann": hann, "sqrt_hann": hann**0.5, "hamming": hamming}
    x, weights = random(11 * hop, scale=0.3), named[window] if isinstance(window, str) else window
    spectra, _ = device.load(STFT(size, hop, window=window))(x)
    exact = np.fft.rfft(frames_of(x, size, hop) * weights)
    assert_close(spectra, np.stack([exact.real, exact.imag], 2), 3e-6)
    back, _ = device.load(ISTFT(size, hop, window=window))(spectra)
    assert_close(back, np.pad(x, (size - hop, 0))[: len(x)], 3e-6)


@pytest.mark.parametrize(("rate", "bins", "like"), [(16000, 80, "kaldi"), (3000, 9, "kaldi16")])
def test_log_mel(device, random, rate, bins, like):
    size, hop = rate // 40, rate // 100
    x, length = np.pad(random(8 * hop, scale=0.1) + 0.05, (hop, 0)), 1 << size.bit_length()
    frames = frames_of(x.astype(float), size, hop) * (32768 if like == "kaldi16" else 1)
    frames = frames - frames.mean(1, keepdims=True)
    frames -= 0.97 * frames[:, [0, *range(size - 1)]]
    power = abs(np.fft.rfft(frames * np.hanning(size) ** 0.85, length)) ** 2
    mel = np.log1p(np.fft.rfftfreq(length, 1 / rate) / 700)
    edges, step = np.linspace(np.log1p(20 / 700), mel[-1], bins + 2, retstep=True)
    filters = np.maximum(1 - abs(mel[:, None] - edges[1:-1]) / step, 0)
    got, _ = device.load(LogMel(bins, like=like, rate=rate))(x)
    assert_close(got, np.log(np.maximum(power @ filters, 2.0**-23)), 2e-4)


def one_frame_graph(random):
    weight = random(18, 18, scale=0.3)
    return layer(lambda w, x: w.apply("tanh", matmul(w, x, weight)), (1, 18))


CHAINS = {
    "frames": lambda random: [Frames(13, 10)],
    "there and back": lambda random: [STFT(40, 10), ISTFT(40, 10)],
    "before a GRU": lambda random: [LogMel(4, rate=1000), random.gru(4, 5)],
    "around a graph": lambda random: [
        STFT(16, 10),
        Reshape((1, 18)),
        one_frame_graph(random),
        Reshape((1, 9, 2)),
        ISTFT(16, 10),
    ],
}


@pytest.mark.parametrize("name", CHAINS)
def test_any_split_into_hops_gives_the_same_bits(device, random, name):
    chain = Sequential(*CHAINS[name](random))
    model = device.load(chain)
    x = random.generator.integers(-32768, 32768, (2, 210), np.int16)
    best = local(threads=1).load(chain)  # perhaps on another back end
    whole = np.stack([best(lane / 32768)[0] for lane in x])
    pieces = np.split(x, [10, 10, 40, 160], 1)

    state, parts = None, []
    for piece in pieces:
        y, state = model(piece[0], state)
        parts.append(y)
    assert_same_bits(np.concatenate(parts), whole[0])
    with model.stream() as stream:
        assert_same_bits(np.concatenate([*stream.map(piece[0] for piece in pieces)]), whole[0])
        stream.reset(model(x[0, :30])[1])
        assert_same_bits(
            np.concatenate(stream.feed(x[0, 30:].reshape(-1, 20))), whole[0, len(whole[0]) // 7 :]
        )
        stream.reset()
        assert_same_bits(stream.feed(x[0]), whole[0])
    with model.stream(lanes=2) as stream:
        assert_same_bits(np.concatenate([stream.step(piece) for piece in pieces], 1), whole)
        stream.reset(lanes=[0, 1])
        fed = stream.feed(x.reshape(2, 7, 30).swapaxes(0, 1))
        assert_same_bits(np.concatenate(fed, 1), whole)


def test_a_recurrent_layer_may_lead_to_samples(device, random):
    model = device.load(Sequential(random.gru(3, 10), Reshape((0, 5, 2)), ISTFT(8, 4)))
    x = random(6, 2, 3)
    whole = np.stack([model(x[:, lane])[0] for lane in (0, 1)])
    with model.stream() as stream:
        assert_same_bits(np.concatenate([stream.step(x[0, 0]), *stream.feed(x[1:, 0])]), whole[0])
    with model.stream(lanes=2) as stream:
        assert_same_bits(np.concatenate(stream.feed(x), 1), whole)
