"""Real models and PyTorch's exports, through a server, against onnxruntime."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import neonrpc
from onnx_models import answers, assert_agree, check, session, silero_path
from pages import ROOT
from speech import vowels

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own


@pytest.mark.parametrize(("rate", "batch"), [(16000, 1), (8000, 1), (16000, 3)])
def test_silero_over_500_frames(remote, rate, batch):
    graph = neonrpc.Graph.from_onnx(
        silero_path(), constants={"sr": rate}, state={"state": "stateN"}
    )
    size, theirs = rate * 36 // 1000, session(silero_path())
    frames = vowels(rate, 500 * batch * size).reshape(batch, 500, size).swapaxes(0, 1)
    state, expected = np.zeros((2, batch, 128), np.float32), []
    for frame in frames:
        y, state = theirs.run(None, {"input": frame, "state": state, "sr": np.array(rate)})
        expected.append(y)
    assert np.ptp(expected) > 0.5
    with remote.load(graph).stream() as stream:
        got = {"y": np.stack(list(map(stream.step, frames))), **stream.state}
    assert_agree(got, {"y": np.stack(expected), "state": state})


@pytest.mark.parametrize("dynamo", [True, False])
def test_resnet18(remote, random, tmp_path, monkeypatch, dynamo):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "examples")])
    from export_resnet18 import export

    export(tmp_path / "resnet18.onnx", dynamo)
    check(remote, tmp_path / "resnet18.onnx", {"image": random(1, 3, 224, 224)})


class Mixture(nn.Module):
    """What mobile networks, vocoders and small transformers are made of."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.Conv2d(3, 12, 3, 2),
            nn.BatchNorm2d(12),
            nn.Hardswish(),
            nn.Conv2d(12, 12, 5, padding="same", groups=12),
            nn.ReLU6(),
            nn.Conv2d(12, 16, 1),
            nn.GroupNorm(4, 16),
            nn.SiLU(),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.up = nn.Sequential(
            nn.ConvTranspose2d(8, 8, 4, 2, 1),
            nn.PReLU(8),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=0.5, mode="bilinear"),
            nn.AvgPool2d(3, 2, ceil_mode=True),
        )
        self.attention = nn.TransformerEncoderLayer(16, 4, 24, activation="gelu", batch_first=True)
        self.lstm = nn.LSTM(16, 5, 2, batch_first=True, bidirectional=True)

    def forward(self, image):
        x = self.stem(image)
        x = x * self.gate(x)
        left, right = x.chunk(2, 1)
        tokens = self.attention(x.flatten(2).transpose(1, 2))
        return self.up(left + right), self.lstm(tokens)[0][:, -1].log_softmax(-1)


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": True},
        {"dynamo": True, "optimize": False},
        {"dynamo": False},
        {"dynamo": False, "opset_version": 14, "dynamic_axes": {"image": [0]}},
    ],
    ids=str,
)
def test_exports(remote, random, tmp_path, options):
    torch.manual_seed(0)
    path, image = tmp_path / "model.onnx", random(2, 3, 14, 18)
    torch.onnx.export(
        Mixture().eval(), (torch.tensor(image),), path, input_names=["image"], **options
    )
    got = remote.load(neonrpc.Graph.from_onnx(path))({"image": image})
    assert_agree(got, answers(session(path), {"image": image}))
