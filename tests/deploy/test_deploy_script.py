"""`make deploy` over a real ssh, with a `docker` at each end that only records what it is asked."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from servers import run_cli
from sshd import ssh_board

ROOT = Path(__file__).parents[2]
DOCKER = """
echo "$*" >>"$(dirname "$0")/calls"
case "$1 $3" in
  "save "*) echo layers ;;
  "load "*) gunzip >"$(dirname "$0")/loaded" ;;
  "container --format") cat "$(dirname "$0")/health" ;;
  "logs "*) echo the last words ;;
esac
"""


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def board(tmp_path, monkeypatch):
    """The folder that is the board's home, and first on its PATH."""
    home = tmp_path / "board"
    home.mkdir()
    script(home / "uname", "echo aarch64")
    (home / "health").write_text("healthy 0")
    with ssh_board(tmp_path, monkeypatch, home):
        for folder in (home, tmp_path / "bin"):
            script(folder / "docker", DOCKER)
        yield home


def deploy(**variables):
    return subprocess.run(
        ["make", "--silent", "deploy"],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


def started(board):
    return next(
        call for call in (board / "calls").read_text().splitlines() if call.startswith("run ")
    )


def test_the_image_is_built_sent_and_started_on_loopback(board):
    result = deploy(HOST="board")
    assert result.returncode == 0, result.stderr
    assert "build --platform linux/arm64" in (board.parent / "bin/calls").read_text()
    assert (board / "loaded").read_text() == "layers\n"
    for option in ("--restart unless-stopped", "--read-only", "NEONRPC_METRICS=127.0.0.1:9464"):
        assert option in started(board)
    assert "/certs" not in started(board)
    assert "neonrpc check ssh://board" in result.stdout


@pytest.mark.parametrize(
    ("settings", "asked", "passed"),
    [
        ("NEONRPC_METRICS=0.0.0.0:9000\n", "", []),
        ("\ufeffNEONRPC_METRICS=off\r\n", "", []),
        ("# NEONRPC_METRICS=0.0.0.0:9000\n", "", ["127.0.0.1:9464"]),
        ("NEONRPC_METRICS=0.0.0.0:9000\n", "loopback", ["127.0.0.1:9464"]),
    ],
)
def test_only_a_choice_overrides_the_boards_settings(board, settings, asked, passed):
    file = board / ".config/neonrpc/env"
    file.parent.mkdir(parents=True)
    file.write_bytes(settings.encode())
    result = deploy(HOST="board", METRICS=asked)
    assert result.returncode == 0, result.stderr
    assert f"--env-file {file}" in started(board)
    assert re.findall(r"--env NEONRPC_METRICS=(\S+)", started(board)) == passed


def test_only_the_servers_certificates_are_sent(board, tmp_path):
    run_cli("certs", "board", "--dir", tmp_path / "my certs")
    result = deploy(HOST="board", CERTS=str(tmp_path / "my certs"), METRICS="LAN")
    assert result.returncode == 0, result.stderr
    sent = board / ".config/neonrpc/certs"
    assert sorted(os.listdir(sent)) == ["ca.crt", "server.crt", "server.key"]
    assert (sent / "server.key").stat().st_mode & 0o077 == 0
    assert f"{sent}:/certs:ro" in started(board)
    assert "NEONRPC_METRICS=0.0.0.0:9464" in started(board)


def test_a_32_bit_system_is_named_before_anything_is_built(board):
    script(board / "getconf", "echo 32")
    result = deploy(HOST="board")
    assert result.returncode != 0
    assert "board runs a 32-bit system" in result.stderr
    assert not (board.parent / "bin/calls").exists()


def test_a_server_that_keeps_restarting_shows_its_log(board):
    (board / "health").write_text("starting 2")
    result = deploy(HOST="board")
    assert result.returncode != 0
    assert "the last words" in result.stderr


@pytest.mark.parametrize("host", ["", "-V", "board true"])
def test_a_host_is_never_an_option_or_a_command(host):
    assert "name the board" in deploy(HOST=host).stderr


def test_a_docker_without_buildkit_is_named(board):
    script(board.parent / "bin/docker", "exit 1")
    assert "Install docker-buildx" in deploy(HOST="board").stderr
