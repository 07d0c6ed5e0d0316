import re
import zlib
from pathlib import Path

import pytest

import neonrpc
from arrays import Random
from neonrpc_server import backend
from neonrpc_server.compiler import passes
from servers import Server


def pytest_addoption(parser):
    parser.addoption(
        "--in-process",
        action="store_true",
        help="use only neonrpc.local(), where no server can be started",
    )
    parser.addoption("--half", type=int, choices=[0, 1], help="run every other test")
    parser.addoption("--sanitized", action="store_true", help="insist on a sanitized build")


def pytest_configure(config):
    if config.getoption("--sanitized"):
        module = Path(backend.native.__file__).read_bytes()
        assert b"__asan_report" in module
        assert b"__ubsan_handle" in module


def pytest_collection_modifyitems(config, items):
    if config.getoption("--half") is not None:
        items[:] = items[config.getoption("--half") :: 2]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        servers = [] if metafunc.config.getoption("--in-process") else backend.available()
        metafunc.parametrize("device", ["local", *servers], indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    """This process, and then a real server on each back end. Three threads split work unevenly."""
    if request.param == "local":
        yield neonrpc.local(threads=3)
        return
    with (
        Server("--threads", 3, env={"NEONRPC_BACKEND": request.param}) as server,
        server.connect() as remote,
    ):
        assert remote.info().backend == request.param.replace("avx512", "avx2")
        yield remote


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def remote(server):
    with server.connect() as connected:
        yield connected


@pytest.fixture
def random(request):
    """Seeded by the test's name. Servers share a seed, so every machine tries the same inputs."""
    name = re.sub(r"\[(neon|avx2|avx512)\b", "[portable", request.node.name)
    return Random(zlib.crc32(name.encode()))


passes.observers.append(lambda each_pass, graph: graph.verify())
