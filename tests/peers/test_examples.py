"""The examples, against answers that other implementations give or that are known beforehand."""

import re
import subprocess
import sys
import wave
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

from onnx_models import low_pass, square_finder, squares
from speech import vowels

PRONUNCIATIONS = {
    "activationist": "AE2 K T IH0 V EY1 SH AH0 N IH0 S T",
    "raspberry": "R AE1 S B EH2 R IY0",
    "neon": "N IY1 AH0 N",
    "kernel": "K ER1 N AH0 L",
    "convolution": "K AA2 N V AH0 L UW1 SH AH0 N",
}
CLASSES = {"chelsea.png": (285, 0.961), "coffee.png": (967, 0.999), "rocket.jpg": (540, 0.60)}
RED, BLUE = (64, 128, 128, 192), (640, 448, 704, 512)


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


def test_detect(server, tmp_path):
    onnx.save(square_finder(), tmp_path / "yolox.onnx")
    Image.fromarray(squares(624, 832, RED, BLUE)).save(tmp_path / "photo.jpg")
    output = run("detect.py", server.address, tmp_path / "yolox.onnx", tmp_path / "photo.jpg")
    found = re.findall(r"class (\d) at \S+: (\d+) (\d+) (\d+) (\d+)", output)
    assert np.int64(found).tolist() == [[0, *RED], [1, *BLUE]]


def test_webcam(server, tmp_path):
    onnx.save(square_finder(), tmp_path / "yolox.onnx")
    video = cv2.VideoWriter(tmp_path / "a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (832, 624))
    path = [(left, 0, left + 64, 64) for left in range(64, 384, 64)]
    for red in path:
        video.write(squares(624, 832, red, BLUE)[..., ::-1].copy())
    video.release()
    output = run("webcam.py", server.address, tmp_path / "yolox.onnx", tmp_path / "a.avi")
    assert output.splitlines() == [
        f"frame {index}: {[(0, *red), (1, *BLUE)]}" for index, red in enumerate(path)
    ]


def test_denoise(server, tmp_path):
    onnx.save(low_pass(), tmp_path / "gtcrn.onnx")
    time = np.arange(5000) / 16000
    hum, whistle = (0.4 * np.hanning(5000) * np.sin(2 * np.pi * f * time) for f in (300, 5000))
    soundfile.write(tmp_path / "noisy.wav", hum + whistle, 16000)
    paths = (tmp_path / name for name in ("gtcrn.onnx", "noisy.wav", "clean.wav"))
    run("denoise.py", server.address, *paths)
    np.testing.assert_allclose(soundfile.read(tmp_path / "clean.wav")[0], hum, atol=1e-3)
