"""Random layers against PyTorch."""

import io
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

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


EXPORTS = {
    "folded": {"dynamo": False},
    "unfolded": {"dynamo": False, "do_constant_folding": False},
    "functions": {"dynamo": False, "export_modules_as_functions": True, "opset_version": 17},
    "dynamo": {"dynamo": True, "optimize": False},
}


def exported(module, x, **options):
    if options.get("dynamo"):
        return torch.onnx.export(module, (x,), verbose=False, **options).model_proto
    file = io.BytesIO()
    torch.onnx.export(module, (x,), file, **{"dynamo": False} | options)
    return file.getvalue()


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)[0]


def assert_file_matches(remote, kind, file, x, expected):
    assert_close(remote.load(getattr(neonrpc, kind).from_onnx(file))(x)[0], expected.numpy())
    assert_close(remote.load(neonrpc.Graph.from_onnx(file))(x), expected.numpy())


@pytest.mark.filterwarnings("ignore")  # the exporter's own
@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_exported_modules(remote, kind, export):
    module, x = Around(getattr(nn, kind)(5, 7, bidirectional=True)).eval(), torch.randn(4, 1, 5)
    assert_file_matches(remote, kind, exported(module, x, **EXPORTS[export]), x, module(x))


IN_PARTS = {
    "weight_norm": parametrizations.weight_norm,
    "weight_norm on columns": partial(parametrizations.weight_norm, dim=1),
    "weight_norm on the whole": partial(parametrizations.weight_norm, dim=None),
    "old weight_norm": nn.utils.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "pruning": partial(prune.l1_unstructured, amount=0.4),
}


@pytest.mark.filterwarnings("ignore")  # that the old forms are old
@pytest.mark.parametrize("form", IN_PARTS)
def test_weights_that_are_stored_in_parts(remote, form):
    gru, conv = nn.GRU(3, 4, 2, bias=False), nn.Conv2d(4, 6, 3, groups=2, dilation=2)
    for module, name in ((gru, "weight_ih_l1"), (gru, "weight_hh_l1"), (conv, "weight")):
        IN_PARTS[form](module, name)
    for module in (gru, conv):
        for parameter in module.eval().parameters():
            parameter *= torch.rand_like(parameter) + 0.5
    x, image = torch.randn(5, 2, 3), torch.randn(1, 4, 7, 8)
    assert_close(remote.load(neonrpc.GRU.from_torch(gru.state_dict()))(x)[0], gru(x)[0].numpy())
    layer = neonrpc.Conv2d.from_torch(conv.state_dict(), groups=2, dilation=2)
    assert_close(remote.load(layer)(image), conv(image).numpy(), 1e-4)
    graph = neonrpc.Graph.from_onnx(
        exported(conv, image, **EXPORTS["dynamo" if form == "spectral_norm" else "unfolded"])
    )
    assert_close(remote.load(graph)(image), conv(image).numpy(), 1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["weight_norm", "old weight_norm", "old spectral_norm", "pruning"])
def test_exports_of_recurrent_weights_in_parts(remote, form):
    module, x = Around(IN_PARTS[form](nn.GRU(3, 4), "weight_hh_l0")).eval(), torch.randn(5, 1, 3)
    expected = module(x)
    assert_file_matches(remote, "GRU", exported(module, x, do_constant_folding=False), x, expected)


def test_no_key_under_the_prefix_is_ignored():
    gru = nn.GRU(3, 4, 2, bias=False)
    with pytest.raises(neonrpc.InvalidArgument, match=r"head\.weight"):
        neonrpc.GRU.from_torch(gru.state_dict() | {"head.weight": torch.ones(1)})
    for name in ("weight_ih_l1", "weight_hh_l1"):
        parametrize.register_parametrization(gru, name, nn.Tanh())
    with pytest.raises(neonrpc.InvalidArgument, match=r"weight_ih_l1\.original.*weight_hh_l1"):
        neonrpc.GRU.from_torch(gru.state_dict())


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
def test_a_learned_initial_state_is_kept(remote, spread):
    class Learned(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.h = nn.GRU(3, 4), nn.Parameter(torch.randn(1, 1, 4))

        def forward(self, x):
            return self.gru(
                x, getattr(self.h, spread)(1, x.shape[1], 4 if spread == "expand" else 1)
            )

    module, x = Around(Learned()), torch.randn(5, 2, 3)
    file = exported(module, x, input_names=["x"], dynamic_axes={"x": [0, 1]})
    for batch in (x, torch.randn(2, 3, 3)):
        assert_file_matches(remote, "GRU", file, batch, module(batch))


def test_a_list_of_parameters_is_an_array(remote):
    assert remote.neg([nn.Parameter(torch.ones(2))] * 3).tolist() == [[-1, -1]] * 3


def test_mixed_up_classes_are_named(remote):
    with pytest.raises(neonrpc.InvalidArgument, match=r"use LSTM\.from_torch"):
        neonrpc.GRU.from_torch(nn.LSTM(3, 6).state_dict())
    with pytest.raises(neonrpc.InvalidArgument, match=r"use GRU\.from_torch"):
        neonrpc.LSTM.from_torch(nn.GRUCell(3, 8).state_dict())
    with pytest.raises(neonrpc.InvalidArgument, match=r"torch\.nn"):
        remote.load(nn.GRU(3, 4))
