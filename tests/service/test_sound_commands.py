"""`run`, `check` and `profile` with WAV files."""

import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from onnx import helper

import neonrpc
from onnx_models import SILERO_FLAGS, make_model, node, silero_path
from speech import vowels

SILERO = str(silero_path())
SAMPLES = np.int16(vowels(16000, 1000) * 16384) * 2


def negator(shape, **metadata):
    model = make_model([node("Neg", ["x"], ["y"])], {"x": shape})
    helper.set_model_props(model, metadata)
    Path("m.onnx").write_bytes(model.SerializeToString())
    return "m.onnx"


@pytest.mark.parametrize("encoding", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
def test_recordings_as_people_have_them(run, encoding, container):
    stereo = np.stack([SAMPLES + 100, SAMPLES - 100], 1) / 32768
    soundfile.write("a.WAV", stereo, 44100, encoding, format=container)
    assert run("run", negator([1, 160]), "a.WAV", "-o", "b.wav")[0] == 0
    result, rate = soundfile.read("b.wav")
    assert (rate, soundfile.info("b.wav").subtype) == (44100, encoding)
    np.testing.assert_array_equal(result, -SAMPLES / 32768)


@pytest.mark.parametrize("shape", [["n"], ["b", "c", "n"], [1, 300, 1], ["b", 1000], [1, 4096]])
def test_a_recording_keeps_its_length(run, shape):
    soundfile.write("a.wav", SAMPLES, 8000)
    assert run("run", negator(shape), "x=a.wav", "-o", "b.wav")[0] == 0
    with wave.open("b.wav") as result:
        assert result.readframes(9999) == (-SAMPLES).tobytes()


def test_a_model_of_two_channels_gets_both(run):
    soundfile.write("a.wav", stereo := np.stack([SAMPLES, SAMPLES[::-1]], 1), 8000)
    assert run("run", negator([1, 2, 300]), "a.wav", "-o", "b.wav")[0] == 0
    np.testing.assert_array_equal(soundfile.read("b.wav", dtype="int16")[0], -stereo)


def test_what_is_too_loud_is_clipped_and_said(run):
    model = make_model([node("Mul", ["x", "gain"], ["y"])], {"x": ["n"]}, {"gain": np.float32(3)})
    Path("m.onnx").write_bytes(model.SerializeToString())
    soundfile.write("a.wav", [0.5, -0.5, 0.25], 8000)
    assert "2 samples were beyond full scale" in run("run", "m.onnx", "a.wav", "-o", "b.wav")[1]
    assert soundfile.read("b.wav", dtype="int16")[0].tolist() == [32767, -32768, 24576]


def test_a_recording_is_streamed_with_the_models_state(run, remote):
    soundfile.write("a.wav", samples := vowels(16000, 3 * 576), 16000, "FLOAT")
    graph = neonrpc.Graph.from_onnx(SILERO, constants={"sr": 16000}, state={"state": "stateN"})
    with remote.load(graph).stream() as stream:
        expected = stream.feed(samples.reshape(3, 1, 576))
    assert run("run", SILERO, "a.wav", *SILERO_FLAGS, "-o", "y.npz")[0] == 0
    with np.load("y.npz") as results:
        np.testing.assert_array_equal(results["output"], expected, strict=True)
    status, output = run("check", SILERO, "a.wav", *SILERO_FLAGS)
    assert (status, "over 3 frames of your data" in output) == (0, True)
    assert run("profile", SILERO, "a.wav", *SILERO_FLAGS, "--seconds=0.01")[0] == 0
    assert "not sound at the same rate" in run("run", SILERO, "a.wav", *SILERO_FLAGS, "-ob.wav")[1]
    assert "--shape input=1xN" in run("run", SILERO, "a.wav", *SILERO_FLAGS[2:])[1]


def test_another_rate_is_refused_with_both(run):
    soundfile.write("a.wav", SAMPLES, 44100)
    for model in ([SILERO, *SILERO_FLAGS], [negator([160], sample_rate="16000")]):
        status, output = run("run", *model, "a.wav")
        assert status == 2
        assert "a.wav has 44100 samples a second, but the model takes 16000" in output


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ([1, 257, 1, 2], ["a.wav"], "does not look like samples"),
        ([1, 1, 257], ["a.wav"], "does not look like samples"),
        ([1, "frames", 80], ["a.wav"], "does not look like samples"),
        ([1, 80, "frames"], ["a.wav"], "does not look like samples"),
        ([160], ["text.wav"], "cannot read text.wav as a WAV file"),
        ([160], ["empty.wav"], "empty.wav has no samples"),
        ([160], ["none.wav"], "cannot read none.wav: No such file"),
        ([160], ["x.npy", "-o", "b.wav"], "give a WAV file"),
    ],
)
def test_a_mistake_is_named(run, shape, arguments, message):
    soundfile.write("a.wav", SAMPLES, 16000)
    soundfile.write("empty.wav", SAMPLES[:0], 16000)
    Path("text.wav").write_text("not sound")
    np.save("x.npy", np.zeros(160))
    status, output = run("run", negator(shape), *arguments)
    assert (status, message in output) == (2, True), output
