"""Each way of installing, into a fresh environment outside the checkout."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import onnx
import pytest
from PIL import Image

import forking
from onnx_models import SILERO_FLAGS, detector, silero_path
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
    # The wheel is the optimised build of every back end.
    monkeypatch.setenv("CMAKE_ARGS", "-DNEONRPC_OPTIMIZE=-O0 -DNEONRPC_BACKENDS=portable")
    scripts = install(tmp_path, SOURCES[source](tmp_path))
    assert run(scripts / "neonrpc", "demo", cwd=tmp_path).count(" ok\n") == 4


def test_the_sdist_holds_the_source_of_every_back_end(tmp_path):
    with tarfile.open(sdist(tmp_path)) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    sources = set(run("git", "ls-files", "native", cwd=ROOT).split())
    assert "native/simd/neon.h" in sources
    assert sources <= held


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


def oldest(project, *lists):
    """The floor of each requirement in those lists of the project's file, or in all of them."""
    text = (project / "pyproject.toml").read_text().partition("[project]")[2]
    declared = text.partition("[project.scripts]")[0]
    found = dict(re.findall(r"^(\w+) = \[(.*?)]", declared, re.MULTILINE | re.DOTALL))
    found.pop("dynamic", None)
    requirements = {each for name in lists or found for each in re.findall('"(.*?)"', found[name])}
    assert all(">=" in requirement for requirement in requirements)
    return {requirement.replace(">=", "==") for requirement in requirements}


def test_the_client_and_the_server_agree_on_their_extras():
    client = ROOT / "client"
    assert oldest(client) - oldest(client, "dependencies") <= oldest(ROOT)


def test_everything_works_on_its_oldest_dependencies(tmp_path, random):
    scripts = install(tmp_path, SOURCES["wheel"](tmp_path), *oldest(ROOT), "pytest-timeout")
    onnx.save(detector(random), tmp_path / "detector.onnx")
    Image.fromarray(random.bytes(48, 64, 3)).save(tmp_path / "photo.png")

    def neonrpc(*arguments):
        return run(scripts / "neonrpc", *arguments, cwd=tmp_path)

    neonrpc("certs", "localhost")
    neonrpc("demo", "photo.png")
    with Server("--tls-dir", tmp_path / "certs", command=(scripts / "neonrpc", "serve")) as server:
        target = server.address, "--tls-dir", "certs"
        neonrpc("check", *target)
        neonrpc("check", *target, "detector.onnx")
        neonrpc("check", *target, silero_path(), *SILERO_FLAGS)
        neonrpc("bench", *target, "exp", "--seconds", "0.01", "--plot", "exp.png")
        assert server.metric("requests_total", code="OK") > 0
    assert (tmp_path / "exp.png").read_bytes().startswith(b"\x89PNG")
    # Folding leans on onnx, and reading pictures on Pillow.
    tests = "tests/importer/test_folding.py", "tests/service/test_files.py"
    run(scripts / "python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=ROOT)


def test_the_thin_client_works_on_its_oldest_dependencies(server, tmp_path, monkeypatch):
    floors = oldest(ROOT / "client", "dependencies")
    assert len(floors) == 3
    for compiler in ("CC", "CXX"):
        monkeypatch.setenv(compiler, "false")
    scripts = install(tmp_path, ROOT / "client", *floors)
    assert "only the thin client" in run(scripts / "python", "-c", THIN_CLIENT, server.address)
    assert "back end" in run(scripts / "neonrpc", "info", server.address)
    assert "the parent went on" in run(scripts / "python", forking.__file__, server.address)
