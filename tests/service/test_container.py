import codecs
import os
import subprocess
import sys

import pytest

from neonrpc._cli.serve import read_settings
from neonrpc_server import container
from raw import Upload
from servers import Server, free_port, run_cli, running, wait_for


def settings_in_container(folder, monkeypatch, **variables):
    """`folder` stands for the container's root."""
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(container, "_CERTS", str(folder / "certs"))
    monkeypatch.setattr(container, "_MODELS", str(folder / "models"))
    monkeypatch.setattr("sys.argv", ["neonrpc"])
    monkeypatch.setattr("neonrpc._cli.main", lambda: read_settings({}))
    with pytest.raises(SystemExit) as ended:
        container.main(["serve"])
    return ended.value.code


@pytest.mark.parametrize(
    ("mounted", "listen"), [(False, "127.0.0.1:50051"), (True, "0.0.0.0:50051")]
)
def test_only_a_certificate_folder_opens_the_lan(mounted, listen, tmp_path, monkeypatch):
    (tmp_path / ("certs" if mounted else "models")).mkdir()
    settings = settings_in_container(tmp_path, monkeypatch)
    assert (str(settings["listen"]), settings["tls-dir"] is not None) == (listen, mounted)


def test_a_mounted_folder_is_served_unless_another_is_named(tmp_path, monkeypatch):
    def served(**variables):
        return settings_in_container(tmp_path, monkeypatch, **variables)["models"]

    assert served() is None
    (tmp_path / "models").mkdir()
    assert served() == served(NEONRPC_MODELS="\r") == str(tmp_path / "models")
    assert served(NEONRPC_MODELS="/other") == "/other"


HEALTH = """
import sys
from neonrpc_server.container import main
print(main(["health"]), sorted({"grpc", "numpy", "google"} & set(sys.modules)))
"""


def health(env):
    return subprocess.check_output([sys.executable, "-c", HEALTH], env=os.environ | env, text=True)


@pytest.mark.parametrize("way", ["tcp", "unix", "tls"])
def test_the_health_check_loads_no_library(way, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    env = {"NEONRPC_LISTEN": f"unix:{folder}/s" if way == "unix" else f"127.0.0.1:{free_port()}"}
    if way == "tls":
        run_cli("certs", "board", "--dir", folder / "certs")
        for file in (folder / "certs").iterdir():  # as Notepad saves them
            file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
        env["NEONRPC_TLS_DIR"] = str(folder / "certs")
    assert health(env).startswith("not healthy")
    with Server(env=env) as server:
        assert health(env) == "None []\n"
        with server.connect(tls=env.get("NEONRPC_TLS_DIR")) as device:
            assert device.neg(1) == -1


def test_a_server_is_not_healthy_until_its_models_are_loaded(tmp_path):
    stalled = (
        "import runpy, sys; from neonrpc_server.folder import Folder;"
        "Folder.scan = lambda self: open(sys.argv[-1] + '/gate').read();"
        "runpy.run_module('neonrpc', run_name='__main__')"
    )
    os.mkfifo(tmp_path / "gate")
    env = {"NEONRPC_LISTEN": f"127.0.0.1:{free_port()}", "NEONRPC_METRICS": "off"}
    command = [sys.executable, "-c", stalled, "serve", "--models", tmp_path]
    with running(*command, env=os.environ | env):
        with open(tmp_path / "gate", "w"):  # the first scan lasts until this closes
            assert "loading its models" in health(env)
        wait_for(lambda: health(env) == "None []\n")


def test_a_server_that_drains_is_not_healthy():
    with Server() as server, server.channel() as channel, Upload(channel, 8):
        wait_for(lambda: server.metric("calls_in_flight") == 1)
        server.process.terminate()
        wait_for(lambda: "stopping" in health({"NEONRPC_LISTEN": server.address}))
