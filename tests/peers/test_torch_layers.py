"""Random layers against PyTorch."""

import io

import pytest
import torch
from torch import nn

import neonrpc
from arrays import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_same_state(got, expected):
    for ours, theirs in zip(
        *((state if isinstance(state, tuple) else [state]) for state in (got, expected)),
        strict=True,
    ):
        assert_close(ours, theirs.numpy())


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_recurrent_modules(remote, random, kind):
    for _ in range(40):
        inputs, size, steps, batch = (
            random.between(1, 40),
            random.between(2, 40),
            random.between(1, 9),
            random.between(1, 7),
        )
        options = {
            "num_layers": random.between(1, 3),
            "bias": random.pick(True, False),
            "bidirectional": random.pick(True, False),
        }
        if kind == "LSTM":
            options["proj_size"] = random.pick(0, random.between(1, size - 1))
        module = getattr(nn, kind)(inputs, size, **options)
        weights = dict(nn.ModuleDict({"rnn": module, "head": nn.Linear(1, 1)}).named_parameters())
        model = remote.load(getattr(neonrpc, kind).from_torch(weights, "rnn."))
        x, lengths = torch.randn(steps, batch, inputs), torch.randint(1, steps + 1, (batch,))

        _, start = module(x)
        packed, final = module(
            nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), start
        )
        y, state = model(x, start, lengths)
        assert_close(y, nn.utils.rnn.pad_packed_sequence(packed, total_length=steps)[0].numpy())
        assert_same_state(state, final)
        assert_same_state(model(x[:, 0])[1], module(x[:, 0])[1])


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_cells_on_a_stream(remote, kind):
    cell, state = getattr(nn, f"{kind}Cell")(5, 7), None
    with remote.load(getattr(neonrpc, kind).from_torch(cell.state_dict())).stream() as stream:
        for frame in torch.randn(6, 2, 5):
            state = cell(frame, state)
            assert_close(stream.step(frame), (state[0] if kind == "LSTM" else state).numpy())


@pytest.mark.filterwarnings("ignore")  # the exporter's own
@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_exported_modules(remote, kind, fold):
    module, x, file = (
        getattr(nn, kind)(5, 7, bidirectional=True),
        torch.randn(4, 1, 5),
        io.BytesIO(),
    )
    torch.onnx.export(module, (x,), file, dynamo=False, do_constant_folding=fold)
    assert_close(
        remote.load(getattr(neonrpc, kind).from_onnx(file.getvalue()))(x)[0], module(x)[0].numpy()
    )


def test_linear_and_convolution(remote, random):
    linear, x = nn.Linear(19, 33), torch.randn(4, 19)
    assert_close(remote.load(neonrpc.Dense.from_torch(linear.state_dict()))(x), linear(x).numpy())
    for _ in range(30):
        geometry = {
            "stride": (random.pick(1, 1, 2), random.pick(1, 1, 3)),
            "padding": (random.between(0, 3), random.between(0, 3)),
        }
        conv = nn.Conv2d(
            random.between(1, 40), random.between(1, 40), random.pick(1, 3, 3, (5, 2)), **geometry
        )
        x = torch.randn(2, conv.in_channels, random.between(5, 30), random.between(5, 30))
        assert_close(
            remote.load(neonrpc.Conv2d(conv.weight, conv.bias, **geometry))(x),
            conv(x).numpy(),
            5e-5,
        )


def test_tensors_as_inputs(remote):
    for x in (
        nn.Parameter(torch.ones(2, 3)).T,
        torch.ones(3, 2, dtype=torch.bfloat16),
        torch.ones(3, 2, dtype=torch.int64),
    ):
        assert remote.neg(x).tolist() == [[-1, -1]] * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("spread", ["expand", "repeat"])
def test_a_learned_initial_state_is_not_silently_lost(spread):
    class Learned(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.h = nn.GRU(3, 4), nn.Parameter(torch.randn(1, 1, 4))

        def forward(self, x):
            return self.gru(
                x, getattr(self.h, spread)(1, x.shape[1], 4 if spread == "expand" else 1)
            )

    file = io.BytesIO()
    torch.onnx.export(Learned(), (torch.randn(5, 2, 3),), file, dynamo=False)
    with pytest.raises(neonrpc.InvalidArgument, match="initial_h"):
        neonrpc.GRU.from_onnx(file.getvalue())


def test_a_list_of_parameters_is_an_array(remote):
    assert remote.neg([nn.Parameter(torch.ones(2))] * 3).tolist() == [[-1, -1]] * 3


def test_mixed_up_classes_are_named(remote):
    with pytest.raises(neonrpc.InvalidArgument, match=r"use LSTM\.from_torch"):
        neonrpc.GRU.from_torch(nn.LSTM(3, 6).state_dict())
    with pytest.raises(neonrpc.InvalidArgument, match=r"use GRU\.from_torch"):
        neonrpc.LSTM.from_torch(nn.GRUCell(3, 8).state_dict())
    with pytest.raises(neonrpc.InvalidArgument, match=r"torch\.nn"):
        remote.load(nn.GRU(3, 4))
