"""A client on this machine against the aarch64 wheel under QEMU."""

import re
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from tritonclient import grpc as triton

import neonrpc
from arrays import Random, assert_close, assert_same_bits
from graphs import layer
from grpcurl import documented_floats, documented_reply
from inference import infer
from layer_kinds import every_kind
from neonrpc._cli import demo, main
from neonrpc._contract.functions import ARITY
from neonrpc._verify.random_graphs import RandomGraph, WrittenGraph
from onnx_models import SILERO_FLAGS, detector, silero_path
from quantised_graphs import quantised_network
from servers import Server
from speech import vowels

ROOT = Path(__file__).parents[2]
KINDS = every_kind(Random(0))


@pytest.fixture(scope="module", params=["cortex-a76", "cortex-a72", "cortex-a53"])
def core(request):
    return request.param


@pytest.fixture(scope="module")
def emulated(core, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for name in ("chain", "decode_jpeg"):
        KINDS[name][0].save(models / f"{name}.neonrpc")
    neonrpc.Softmax().save(models / "softmax.neonrpc")
    command = [ROOT / "scripts/arm64_python.sh", "-m", "neonrpc", "serve", "--models", models]
    with Server(command=command, env={"QEMU_CPU": core}, startup=120) as server:
        yield server


@pytest.fixture(scope="module")
def board(emulated):
    with emulated.connect(timeout=120) as device:
        yield device


def test_the_back_end_is_neon(board):
    assert (board.info().backend, board.info().machine) == ("neon", "aarch64")


@pytest.mark.parametrize("name", ARITY)
def test_elementwise_bits_are_the_hosts(board, name, random):
    special = np.float32([0, -0.0, 1, -1, 2, -3, 0.5, np.inf, -np.inf, np.nan, 1e-42, 88.5, -100])
    operands = [
        np.concatenate(
            [
                random.any_floats(60_000),
                random(60_000, scale=8),
                random.generator.choice(special, 9000),
            ]
        )
        for _ in range(ARITY[name])
    ]
    assert_same_bits(getattr(board, name)(*operands), getattr(neonrpc.local(), name)(*operands))


def test_every_family_answers(board, random):
    assert demo.report(board, random.bytes(300, 400, 3))


def test_stock_clients_call_the_folders_models(emulated, board):
    (chain, x), (decode, file), local = KINDS["chain"], KINDS["decode_jpeg"], neonrpc.local()
    whole, _ = local.load(chain)(x)
    assert_close(board.model("chain")(x)[0], whole, 1e-6)
    with triton.InferenceServerClient(emulated.address) as client:
        assert client.is_server_ready()
        infer(client, "chain", {"x": x[:2]}, sequence_id=1, sequence_start=True)
        rest = infer(client, "chain", {"x": x[2:]}, sequence_id=1, sequence_end=True)
        assert_close(rest["y"], whole[2:], 1e-6)
        pixels = infer(client, "decode_jpeg", {"x": file})["y"]
        np.testing.assert_allclose(pixels, local.load(decode)(file) * 1.0, atol=2)
    assert documented_floats(documented_reply(1, emulated)["raw_output_contents"][0]) == [0.5, 0.5]


def test_a_model_streams(board, random):
    chain, x = (
        neonrpc.Sequential(
            neonrpc.Dense(random(9, 20)), random.gru(20, 33), random.lstm(33, 8), neonrpc.Softmax()
        ),
        random(5, 9),
    )
    with board.load(chain).stream() as stream:
        assert_close(stream.feed(x), neonrpc.local().load(chain)(x)[0], 1e-6)


def test_random_graphs_give_the_hosts_bits(board, random):
    for _ in range(40):
        graph = RandomGraph(random.generator).write(12)
        x, layer = random(*graph.inputs[0].shape), WrittenGraph(graph)
        for got, expected in zip(
            board.load(layer)(x)[0], neonrpc.local().load(layer)(x)[0], strict=True
        ):
            assert_same_bits(got, expected)


def test_silero_gives_the_hosts_bits(board):
    graph = neonrpc.Graph.from_onnx(
        silero_path(), constants={"sr": 16000}, state={"state": "stateN"}
    )
    frames = vowels(16000, 50 * 576).reshape(50, 1, 576)
    with board.load(graph).stream() as there, neonrpc.local().load(graph).stream() as here:
        assert_same_bits(there.feed(frames), here.feed(frames))


@pytest.mark.parametrize("is_silero", [True, False], ids=["Silero", "a detector"])
def test_the_commands_take_a_model(emulated, is_silero, random, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(detector(random).SerializeToString())
    np.save("x.npy", random(3, 1, 576) if is_silero else random(1, 3, 48, 64))
    given = [emulated.address, *([str(silero_path()), *SILERO_FLAGS] if is_silero else ["m.onnx"])]
    assert main(["check", *given]) == main(["run", *given, "x.npy", "-o", "y.npz"]) == 0
    assert "is right on this board" in capsys.readouterr().out
    assert main(["profile", *given, "--seconds", "0.1", "--json"]) == 0
    Path("a.json").write_text(capsys.readouterr().out)
    assert main(["compare", "a.json", "a.json"]) == 0
    assert "aarch64: back end neon" in capsys.readouterr().out


def test_modules_load_on_boards_with_large_pages():
    modules = list((ROOT / "build/arm64/release/site/neonrpc_server").glob("*.so"))
    assert len(modules) == 2
    for module in modules:
        headers = subprocess.check_output(
            ["readelf", "--program-headers", "--wide", module], text=True
        )
        assert set(re.findall(r"LOAD .* (0x\w+)$", headers, re.MULTILINE)) == {"0x10000"}


def test_newer_instructions_are_used_where_the_core_has_them(board, core):
    newer = ("dotprod", "fp16") if core == "cortex-a76" else ()
    assert board.info().cpu_features == ("neon", *newer)


def test_quantised_networks_and_sigmoid_give_the_hosts_bits(board, random):
    x, here = random(1, 3, 36, 40), neonrpc.local()
    for dtype in (np.int8, np.uint8):
        network = layer(partial(quantised_network, random, dtype), x.shape)
        assert_same_bits(board.load(network)(x), here.load(network)(x))
    # NEON finds the quotient without dividing.
    x = np.concatenate([random(50_000, scale=8), random.any_floats(10_000)])
    assert_same_bits(board.sigmoid(x), here.sigmoid(x))


def test_the_commands_name_the_node_that_overflows_float16(
    emulated, core, random, tmp_path, capsys
):
    path, has_halves = tmp_path / "m.onnx", core == "cortex-a76"
    path.write_bytes(detector(random).SerializeToString())
    flags = ["check", emulated.address, str(path), "--arithmetic", "float16"]
    assert main(flags) == 0
    assert ("no float16 arithmetic" in capsys.readouterr().out) != has_halves
    np.save(
        tmp_path / "x.npy", np.full((1, 3, 48, 64), 6e4, np.float32) * np.sign(random(1, 3, 48, 64))
    )
    assert main([*flags, "--input", str(tmp_path / "x.npy")]) == has_halves
    assert bool(re.search("node '.*overflowed float16", capsys.readouterr().out)) == has_halves


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_narrow_weights_give_the_hosts_bits(board, random, precision):
    chain = neonrpc.Sequential(
        neonrpc.Dense(random(4133, 99, scale=0.02)), random.gru(99, 131), random.lstm(131, 70)
    )
    there, here = (each.load(chain, precision=precision) for each in (board, neonrpc.local()))
    for batch in (1, 2, 7):
        x = random(3, batch, 4133)
        assert_same_bits(there(x)[0], here(x)[0])
