"""The examples, with pretrained weights, against answers that other implementations give."""

import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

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


def test_resnet18(server):
    output = run(
        "resnet18.py", server.address, *(files("skimage") / "data" / name for name in CLASSES)
    )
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
