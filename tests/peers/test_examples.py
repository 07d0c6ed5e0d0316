"""The examples, with pretrained weights, against answers that other implementations give."""

import re
import subprocess
import sys
import wave
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from speech import vowels

PRONUNCIATIONS = {
    "activationist": "AE2 K T IH0 V EY1 SH AH0 N IH0 S T",
    "raspberry": "R AE1 S B EH2 R IY0",
    "neon": "N IY1 AH0 N",
    "kernel": "K ER1 N AH0 L",
    "convolution": "K AA2 N V AH0 L UW1 SH AH0 N",
}
CLASSES = {"chelsea.png": (285, 0.961), "coffee.png": (967, 0.999), "rocket.jpg": (540, 0.60)}


def run(example, *arguments):
    return subprocess.check_output(
        [sys.executable, Path(__file__).parents[2] / "examples" / example, *arguments], text=True
    )


def test_phonemes(server):
    lines = run("phonemes.py", server.address, *PRONUNCIATIONS).splitlines()
    assert dict(line.split(": ") for line in lines) == PRONUNCIATIONS


def test_voice(server, tmp_path):
    with wave.open(str(tmp_path / "vowels.wav"), "wb") as recording:
        recording.setparams((1, 2, 16000, 0, "NONE", ""))
        recording.writeframes(np.int16(vowels(16000, 7 * 16000) * 32767))
    spans = re.findall(
        r"from (\S+) to (\S+) s", run("voice.py", server.address, tmp_path / "vowels.wav")
    )
    assert np.float32(spans) == pytest.approx(np.float32([[0, 2], [4, 6]]), abs=0.3)


def test_resnet18(server, tmp_path):
    run("export_resnet18.py", tmp_path / "resnet18.onnx")
    photos = (files("skimage") / "data" / name for name in CLASSES)
    output = run("resnet18.py", server.address, tmp_path / "resnet18.onnx", *photos)
    found = [
        (int(label), float(score)) for label, score in re.findall(r"class (\d+) at (\S+)", output)
    ]
    assert found == [pytest.approx(answer, abs=0.006) for answer in CLASSES.values()]


def test_denoiser(server):
    assert re.findall(
        r"^(p\d+): [\d.]+ ms, \d+% of the 10 ms hop",
        run("denoiser.py", server.address),
        re.MULTILINE,
    ) == ["p50", "p95", "p99"]
