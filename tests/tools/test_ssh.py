import getpass
import subprocess
import sys
import time

import numpy as np
import pytest

import neonrpc
from servers import Server, free_port, wait_for
from sshd import ssh_board


@pytest.fixture
def log(tmp_path, monkeypatch):
    with ssh_board(tmp_path, monkeypatch) as path:
        yield path


def tunnels(folder):
    found = subprocess.run(["pgrep", "-f", f"{folder}/ssh_config"], capture_output=True, text=True)
    return found.stdout.split()


def test_calls_go_through_and_nothing_is_left(log, server, tmp_path, random):
    with neonrpc.connect(f"ssh://{getpass.getuser()}@board/{server.port}") as device:
        assert tunnels(tmp_path) == []
        x = random(3, 640, 640)
        np.testing.assert_array_equal(device.neg(x), -x)
        assert len(tunnels(tmp_path)) == 1
        socket_path = device._transport.connection.endpoint.tunnel.path
    assert tunnels(tmp_path) == []
    assert not socket_path.parent.exists()


def test_ssh_ends_with_a_killed_client(log, server, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/tmp")
    script = (
        f"import neonrpc; d = neonrpc.connect('ssh://board/{server.port}'); print(d.neg(1), "
        "flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        assert client.stdout.readline() == b"-1.0\n"
        client.kill()
    wait_for(lambda: not tunnels(tmp_path))


def test_reconnects_after_a_restart(log):
    port = free_port()
    with neonrpc.connect(f"ssh://board/{port}") as device:
        for _ in range(2):
            with Server("--listen", port):
                assert device.neg(1) == -1


def test_a_refused_login_is_explained_and_not_repeated_unasked(log, server):
    with neonrpc.connect(f"ssh://nobody-here@board/{server.port}") as device:
        with pytest.raises(neonrpc.Unavailable, match="Permission denied"):
            device.info()
        time.sleep(1.5)
        attempts = log.read_text().count("Invalid user")
        time.sleep(2)
        assert log.read_text().count("Invalid user") == attempts > 0


@pytest.mark.parametrize(
    "target",
    [
        "ssh://-oProxyCommand=true",
        "ssh://-v@board",
        "ssh://pi@-v",
        "ssh://board;true",
        "ssh://a b",
        "ssh://$(true)",
        "ssh://",
    ],
)
def test_a_host_is_never_an_option_or_a_command(target):
    with pytest.raises(neonrpc.InvalidArgument, match="expected ssh://"):
        neonrpc.connect(target)
