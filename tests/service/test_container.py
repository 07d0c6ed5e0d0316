import codecs
import os
import subprocess
import sys

import pytest

from neonrpc._cli.serve import read_settings
from neonrpc_server import container
from raw import Upload
from servers import Server, free_port, run_cli, wait_for


@pytest.mark.parametrize(
    ("mounted", "listen"), [(False, "127.0.0.1:50051"), (True, "0.0.0.0:50051")]
)
def test_only_a_certificate_folder_opens_the_lan(mounted, listen, tmp_path, monkeypatch):
    certs = tmp_path / "certs"
    if mounted:
        certs.mkdir()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(container, "_CERTS", str(certs))
    monkeypatch.setattr("sys.argv", ["neonrpc"])
    monkeypatch.setattr("neonrpc._cli.main", lambda: read_settings({}))
    with pytest.raises(SystemExit) as ended:
        container.main(["serve"])
    settings = ended.value.code
    assert (str(settings["listen"]), settings["tls-dir"] is not None) == (listen, mounted)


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


def test_a_server_that_drains_is_not_healthy():
    with Server() as server, server.channel() as channel, Upload(channel, 8):
        wait_for(lambda: server.metric("calls_in_flight") == 1)
        server.process.terminate()
        wait_for(lambda: "stopping" in health({"NEONRPC_LISTEN": server.address}))
