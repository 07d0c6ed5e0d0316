"""What the engine, reports and commands make of `arithmetic`, with a stand-in for the compiler."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import neonrpc
from checking import Net
from neonrpc import aio
from neonrpc._cli import main, target
from neonrpc._contract.results import Benchmark, Conditions, Result
from neonrpc._remote.replies import read_result
from neonrpc._wire.schema import RESULT
from neonrpc._wire.writer import Writer
from neonrpc_server.backend import native
from neonrpc_server.compiler.passes import halves
from neonrpc_server.engine import engine, model, plan
from servers import Server

QUICK = ("--seconds", "0.01")
COMMANDS = {"run": ["x.npy"], "check": [], "profile": QUICK}
HALF = "--arithmetic=float16"
RAN, LACKS, NO_GAIN = "with float16 arithmetic.", "on this processor", "no part of this model gains"
OVERFLOW = "a value overflowed float16; load the model with arithmetic='float32'"


class RoundingPlan(plan.Plan):
    """In float16 it rounds its results, and its last step overflows if they do."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.run_code = None

    def run(self, context, inputs):
        outputs = super().run(context, inputs)
        if self.program.arithmetic == "float32":
            return outputs
        if max(np.abs(y).max() for y in outputs) > 65504:
            raise self.blame(native.BeyondRange(-1, OVERFLOW))
        return tuple(y.astype(np.float16).astype(y.dtype) for y in outputs)


@pytest.fixture
def board(monkeypatch):
    """Gives local() these features. Float16 then reaches every model that has a product."""

    def compile_graph(graph, target, cache, real=model.compile_graph):
        program = real(graph, replace(target, arithmetic="float32"), cache)
        return replace(program, arithmetic=target.arithmetic) if any(program.flops) else program

    def with_features(*features):
        for module in (engine, model):
            monkeypatch.setattr(module, "cpu_features", features)
        return neonrpc.local(1)

    monkeypatch.setattr(halves, "_is_half_product", lambda node, target: False)
    monkeypatch.setattr(model, "compile_graph", compile_graph)
    monkeypatch.setattr(model, "Plan", RoundingPlan)
    monkeypatch.setattr(target, "connect", lambda *_: neonrpc.local(1))
    return with_features


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, random):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", random(1, 256))
    for name, gain in (("dense", 1), ("loud", 1e6), ("relu", None)):
        net = Net(random)
        net.dense("x", 256, 64, gain, name="head") if gain else net("Relu", "x")
        Path(f"{name}.onnx").write_bytes(net.model(1, 256).SerializeToString())

    def run(name, file, *flags):
        status = main([name, "localhost", f"{file}.onnx", *COMMANDS[name], *flags])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("features", "asked", "used", "note"),
    [
        (["fp16"], " Float16", "float16", RAN),
        (["neon"], "float16", "float32", LACKS),
        (["fp16"], "float32", "float32", None),
    ],
)
def test_a_report_has_the_arithmetic_that_happened(board, random, features, asked, used, note):
    chain = neonrpc.Sequential(neonrpc.Dense(random(8, 8)), neonrpc.Softmax())
    report = board(*features).load(chain, arithmetic=asked).bench(random(8), seconds=0.01)
    rows = json.loads(report.to_json())["measurements"]
    assert {(row["asked_arithmetic"], row["arithmetic"]) for row in rows} == {
        (asked.strip().lower(), used)
    }
    assert str(report).count(note or "arithmetic") == (1 if note else 0)


def test_the_arithmetic_that_happened_crosses_the_wire():
    benchmark = Benchmark(before=Conditions(), after=Conditions(), arithmetic="float16")
    assert read_result(Writer().write(RESULT, Result(benchmark=benchmark))).benchmark == benchmark


def test_each_arithmetic_is_a_resident_of_its_own(random):
    layer = neonrpc.Dense(random(8, 8))

    async def load(address):
        async with aio.connect(address) as device:
            for arithmetic in ("float32", "float16", "FLOAT16"):
                await device.load(layer, arithmetic=arithmetic)
            return server.metric("models_resident")

    with Server() as server:
        assert asyncio.run(load(server.address)) == 2


def test_an_unknown_arithmetic_lists_the_known_ones():
    with pytest.raises(neonrpc.InvalidArgument, match="'int8'; expected one of float32, float16"):
        neonrpc.local().load(neonrpc.Softmax(), arithmetic="int8")


def test_only_float16_needs_a_server_that_knows_of_arithmetic(remote, monkeypatch):
    info = remote.info()
    older = replace(info, features=tuple(set(info.features) - {"arithmetic"}))
    monkeypatch.setattr(remote._transport, "info", lambda settings: older)
    assert remote.load(neonrpc.Softmax())([0, 0]).tolist() == [0.5, 0.5]
    with pytest.raises(neonrpc.Error, match=r"too old .* the feature arithmetic; upgrade it"):
        remote.load(neonrpc.Softmax(), arithmetic="float16")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_says_which_arithmetic_happened_and_why(board, command, name):
    cases = ("fp16", "dense", RAN), ("fp16", "relu", NO_GAIN), ("neon", "dense", LACKS)
    for feature, file, note in cases:
        board(feature)
        status, output = command(name, file, HALF)
        assert status == 0
        assert [each for each in (RAN, NO_GAIN, LACKS) if each in output] == [note]
        assert ("what it costs" in output) == (name == "check" and note == RAN)
    assert "arithmetic" not in command(name, "dense")[1]


@pytest.mark.parametrize(("name", "status"), [("run", 2), ("check", 1), ("profile", 2)])
def test_an_overflow_names_its_node_and_the_flag(board, command, name, status):
    board("fp16")
    assert command(name, "loud")[0] == 0
    got, output = command(name, "loud", HALF)
    assert got == status
    assert "node 'head': a value overflowed float16; load the model with --arithmetic" in output
    assert ("try yours, with --input" in output) == (name != "run")
    if name != "run":
        got, output = command(name, "loud", HALF, "--input=x.npy")
        assert (got, "--input" in output) == (status, False)


def test_check_judges_float32_and_shows_each_cost(board, command):
    board("fp16")

    def checked(*flags, file="dense"):
        return json.loads(command("check", file, "--json", *flags)[1])

    (plain,), (half,) = checked()["outputs"], checked(HALF)["outputs"]
    assert plain["error"] == half["error"] < half["bound"] < half["error_at_arithmetic"] < 1e-3
    (both,) = checked(HALF, "--precision=int8")["outputs"]
    assert both["error_at_precision"] != both["error_at_arithmetic"] > 1e-3
    loud = checked(HALF, file="loud")
    assert (loud["passed"], loud["outputs"][0]["passed"]) == (False, True)
    assert loud["arithmetic_fault"].startswith("node 'head'")


def test_a_weight_beyond_float16_names_the_flag(board, command):
    assert "--precision int8 or float32" in command("run", "loud", "--precision=float16")[1]


def test_compare_matches_the_arithmetic_that_happened(board, command, capsys):
    for name, feature, flags in (("a", "fp16", []), ("b", "fp16", [HALF]), ("c", "neon", [HALF])):
        board(feature)
        Path(name).write_text(command("profile", "dense", "--json", *flags)[1])
    assert main(["compare", "a", "b"]) == 0
    assert "B has arithmetic float16 against float32" in capsys.readouterr().out
    assert main(["compare", "a", "c"]) == 0
    assert capsys.readouterr().out.endswith("x\n")
