import json
import sys

import pytest

from neonrpc._cli import main
from neonrpc._contract.functions import ARITY
from servers import Server, free_port

# A real server, whose answers to one kind of call are spoiled on their way out.
WRONG_SERVER = """
from dataclasses import replace
import numpy as np
from neonrpc._cli import main
from neonrpc._contract.results import Result
from neonrpc_server.engine.engine import Engine

right = Engine.plan

def wrong(engine, request, *more):
    job = right(engine, request, *more)
    kind = type(request).__name__.lower(), getattr(request, "function", None)
    if kind != ({kernel!r}, {function!r}):
        return job
    spoiled = lambda *given: Result([np.asarray({spoil}) for y in job.run(*given).outputs])
    return replace(job, run=spoiled)

Engine.plan = wrong
main(["serve"])
"""


def test_a_sound_server_passes(run, remote):
    status, output = run("check")
    assert status == 0
    assert f"back end {remote.info().backend}" in output
    names = {line.split()[0] for line in output.splitlines() if line.endswith(" ok")}
    assert {*ARITY, "gru_step", "lstm_step", "dense", "softmax", "add_bias", "evaluate"} <= names


@pytest.mark.parametrize(
    ("kernel", "function", "spoil"),
    [
        ("elementwise", "sqrt", "np.nextafter(y, np.float32(0))"),
        ("elementwise", "log", "np.where(np.isnan(y), np.float32(0), y)"),
        ("elementwise", "tanh", "y + np.float32(0)"),  # loses the sign of zero
        ("dense", None, "y * np.float32(1.001)"),
        ("softmax", None, "y[..., :-1].copy()"),
    ],
)
def test_a_wrong_server_fails_on_that_kernel_alone(kernel, function, spoil, capsys):
    code = WRONG_SERVER.format(kernel=kernel, function=function, spoil=spoil)
    with Server(command=[sys.executable, "-c", code]) as server:
        assert main(["check", server.address, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert not report["passed"]
    assert [row["name"] for row in report["kernels"] if not row["passed"]] == [function or kernel]


def test_no_server_is_one_line(capsys):
    assert main(["check", f"127.0.0.1:{free_port()}"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
