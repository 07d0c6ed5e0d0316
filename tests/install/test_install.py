"""Each way of installing, into a fresh environment outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from servers import Server

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(900)


def run(*command, cwd=None, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, *requirements):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "env/bin/python",
        "install",
        "--no-compile",
        *requirements,
        cwd=folder,
    )
    return folder / "env/bin"


def sdist(folder):
    build = f"from scikit_build_core.build import build_sdist; build_sdist({str(folder)!r})"
    run(ROOT / "build/env/build/bin/python", "-c", build, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


SOURCES = {
    "sdist": sdist,
    "git": lambda folder: f"git+{ROOT.as_uri()}",
    "wheel": lambda folder: next((ROOT / "build/wheel").glob("*.whl")),
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_demo_works(source, tmp_path, monkeypatch):
    if source == "git":  # the sdist compiles every back end, and the clone holds all that it does
        monkeypatch.setenv("CMAKE_ARGS", "-DNEONRPC_BACKENDS=portable -DNEONRPC_OPTIMIZE=-O0")
    scripts = install(tmp_path, SOURCES[source](tmp_path))
    assert run(scripts / "neonrpc", "demo", cwd=tmp_path).count(" ok\n") == 4


THIN_CLIENT = """
import sys, numpy as np, neonrpc
with neonrpc.connect(sys.argv[1]) as device:
    assert (device.neg(np.ones((3, 640, 640))) == -1).all()
    gru = neonrpc.GRU(np.ones((3, 1)), np.ones((3, 1)), gate_order="zrn", reset_after=True)
    with device.load(gru).stream() as stream:
        assert stream.step([0]) == 0
try:
    neonrpc.local()
except neonrpc.Error as error:
    print(error)
"""


def oldest_dependencies(project):
    text = (project / "pyproject.toml").read_text()
    declared = re.search(r"^dependencies = \[(.*?)]", text, re.MULTILINE | re.DOTALL)[1]
    return [requirement.replace(">=", "==") for requirement in re.findall(r'"(.*?)"', declared)]


def test_the_server_works_on_its_oldest_dependencies(tmp_path):
    scripts = install(tmp_path, SOURCES["wheel"](tmp_path), *oldest_dependencies(ROOT))
    run(scripts / "neonrpc", "certs", "localhost", cwd=tmp_path)
    tls = "--tls-dir", tmp_path / "certs"
    with Server(*tls, command=(scripts / "neonrpc", "serve")) as server:
        run(scripts / "neonrpc", "check", server.address, *tls)
        assert server.metric("requests_total", code="OK") > 0


def test_the_thin_client_works_on_its_oldest_dependencies(server, tmp_path, monkeypatch):
    oldest = oldest_dependencies(ROOT / "client")
    assert len(oldest) == 3
    for compiler in ("CC", "CXX"):
        monkeypatch.setenv(compiler, "false")
    scripts = install(tmp_path, ROOT / "client", *oldest)
    assert "only the thin client" in run(scripts / "python", "-c", THIN_CLIENT, server.address)
    assert "back end" in run(scripts / "neonrpc", "info", server.address)
