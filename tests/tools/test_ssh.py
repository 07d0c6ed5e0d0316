import getpass
import signal
import socket
import subprocess
import sys
import tempfile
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


def slow_logins(folder, seconds):
    wrapper = folder / "bin/ssh"
    wrapper.write_text(wrapper.read_text().replace("exec", f"sleep {seconds}\nexec"))


def logins(log):
    return log.read_text().count("Accepted publickey")


@pytest.mark.parametrize("has_unix_sockets", [True, False])
def test_calls_go_through_and_nothing_is_left(
    has_unix_sockets, log, server, tmp_path, random, monkeypatch
):
    (tmp_path / "t %").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "t %"))
    if not has_unix_sockets:
        monkeypatch.delattr(socket, "AF_UNIX")
    with neonrpc.connect(f"ssh://{getpass.getuser()}@board/{server.port}") as device:
        assert tunnels(tmp_path) == []
        x = random(3, 640, 640)
        np.testing.assert_array_equal(device.neg(x), -x)
        assert len(tunnels(tmp_path)) == 1
    assert tunnels(tmp_path) == []
    assert not any((tmp_path / "t %").iterdir())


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


def test_reconnects_after_a_restart_with_one_slow_login(log, tmp_path):
    port = free_port()
    slow_logins(tmp_path, 2)
    with neonrpc.connect(f"ssh://board/{port}") as device:
        for count in (1, 2):
            with Server("--listen", port):
                assert device.neg(1) == -1
                assert (logins(log), len(tunnels(tmp_path))) == (count, 1)
            wait_for(lambda: not tunnels(tmp_path))


def test_a_missing_server_is_tried_again_and_named(log, tmp_path):
    with (
        neonrpc.connect(f"ssh://board/{free_port()}") as device,
        pytest.raises(neonrpc.Unavailable, match="Is `neonrpc serve` running there"),
    ):
        device.info()
    assert logins(log) > 1


def test_a_person_may_take_their_time_over_a_password(log, server, tmp_path):
    slow_logins(tmp_path, 23)
    with neonrpc.connect(f"ssh://board/{server.port}", timeout=60) as device:
        with pytest.raises(neonrpc.DeadlineExceeded):
            device.with_options(timeout=1).neg(1)
        assert device.neg(1) == -1
    assert logins(log) == 1


STREAMER = """
import os, signal, sys, time, neonrpc
signal.signal(2, signal.default_int_handler)  # a background job inherits it ignored
os.posix_spawn = lambda *a, spawn=os.posix_spawn, **k: print("spawned") or spawn(*a, **k)
gru = neonrpc.GRU([[1]] * 3, [[1]] * 3, gate_order="zrn", reset_after=True)
with neonrpc.connect(sys.argv[1]) as device, device.load(gru).stream() as stream:
    if sys.argv[2] == "fork":
        if os.fork() == 0:
            sys.exit()
        os.wait()
    else:
        try:
            os.killpg(0, 2)
            time.sleep(5)
        except KeyboardInterrupt:
            time.sleep(0.5)
    print(stream.step([0]))
"""


@pytest.mark.parametrize("event", ["fork", "Ctrl-C"])
def test_a_stream_outlives(event, log, server):
    command = [sys.executable, "-u", "-c", STREAMER, f"ssh://board/{server.port}", event]
    output = subprocess.check_output(command, text=True, start_new_session=True, timeout=60)
    assert (output, logins(log)) == ("spawned\n[0.]\n", 1)


def test_a_frozen_server_is_dropped(log, monkeypatch):
    monkeypatch.setenv("NEONRPC_MAX_OUTAGE", "1")
    with Server() as server, neonrpc.connect(f"ssh://board/{server.port}", None) as device:
        assert device.neg(1) == -1
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(neonrpc.Unavailable, match="has not answered for 11 s"):
            device.neg(1)


def test_a_refused_login_is_explained_and_not_repeated_unasked(log, server):
    with neonrpc.connect(f"ssh://nobody-here@board/{server.port}") as device:
        with pytest.raises(neonrpc.Unavailable, match="Permission denied"):
            device.info()
        time.sleep(1.5)
        attempts = log.read_text().count("Invalid user")
        time.sleep(2)
        assert log.read_text().count("Invalid user") == attempts == 1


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
