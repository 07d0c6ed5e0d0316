"""`make deploy` over a real ssh, with a `docker` at each end that only records what it is asked."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import neonrpc
from servers import Server, run_cli, wait_for
from sshd import ssh_board

ROOT = Path(__file__).parents[2]
MODELS = ".config/neonrpc/models"
DOCKER = """
echo "$*" >>"$(dirname "$0")/calls"
case "$1 $3" in
  "save "*) echo layers ;;
  "load "*) gunzip >"$(dirname "$0")/loaded" ;;
  "container --format") cat "$(dirname "$0")/health" ;;
  "logs "*) cat "$(dirname "$0")/log" >&2 ;;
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
    (home / "log").write_text("the last words\n")
    with ssh_board(tmp_path, monkeypatch, home):
        for folder in (home, tmp_path / "bin"):
            script(folder / "docker", DOCKER)
        yield home


@pytest.fixture
def models(tmp_path):
    """The laptop's folder."""
    folder = tmp_path / "my [models]"
    folder.mkdir()
    return folder


def fill(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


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
    for option in ("--volume", "--user"):
        assert option not in started(board)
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


def test_only_models_are_sent_whatever_their_names_and_they_are_private(board, models):
    stems = ["a b", "-n", "it's", "$(echo x)`echo y`", "a\\tb", "two\nlines", "*", "@a", "検出"]
    sent = {f"{stem}.neonrpc": stem for stem in stems} | {"LOUD.NEONRPC": "loud"}
    fill(models, sent | {"._a b.neonrpc": "", "net.onnx": "linked"})
    fill(models / "old", {"inner.neonrpc": ""})
    (models / "a b.neonrpc").chmod(0o600)
    (models / "link.neonrpc").symlink_to("net.onnx")
    result = deploy(HOST="board", MODELS=f"~/{models.name}/", HOME=str(models.parent))
    assert result.returncode == 0, result.stderr
    folder = board / MODELS
    assert contents(folder) == sent | {"link.neonrpc": "linked"}
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.lstat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    assert f"--volume {folder}:/models:ro --user {os.getuid()}:{os.getgid()}" in started(board)
    assert "Kept" not in result.stdout


def test_the_boards_folder_and_its_other_models_stay(board, models):
    folder = board / MODELS
    fill(folder, {"both.neonrpc": "old", "theirs.neonrpc": "theirs"})
    fill(folder / ".arriving", {"interrupted.neonrpc": "half"})
    fill(models, {"both.neonrpc": "new"})
    mounted = folder.stat().st_ino
    result = deploy(HOST="board", MODELS=str(models))
    assert result.returncode == 0, result.stderr
    assert re.findall(r"Kept (\S+),", result.stdout) == ["theirs.neonrpc"]
    (board / "calls").unlink()
    assert deploy(HOST="board").returncode == 0
    assert f"{folder}:/models:ro --user" in started(board)
    assert contents(folder) == {"both.neonrpc": "new", "theirs.neonrpc": "theirs"}
    assert folder.stat().st_ino == mounted


def test_a_copy_that_fails_half_way_changes_nothing(board, models):
    old = {"a.neonrpc": "old", "b.neonrpc": "old"}
    fill(board / MODELS, old)
    fill(models, {"a.neonrpc": "new", "b.neonrpc": "too long for the disk"})
    script(board / "cat", 'dd bs=1 count=8 status=none; [ -z "$(head -c 1)" ]')
    result = deploy(HOST="board", MODELS=str(models))
    assert result.returncode != 0
    assert f"could not send {models}/b.neonrpc" in result.stderr
    assert contents(board / MODELS) == old
    assert "stop" not in (board / "calls").read_text()


def test_a_bad_folder_is_refused_before_anything_is_built(board, models):
    def refusal(path):
        result = deploy(HOST="board", MODELS=str(path))
        assert result.returncode != 0
        return result.stderr

    fill(models, {"net.onnx": "", ".hidden.neonrpc": ""})
    assert "not a folder" in refusal(models / "missing")
    assert "not a folder" in refusal(models / "net.onnx")
    assert "holds no NAME.neonrpc" in refusal(models)
    (models / "dangling.neonrpc").symlink_to("missing")
    assert "dangling.neonrpc is not a file" in refusal(models)
    assert not (board.parent / "bin/calls").exists()


def test_a_model_that_is_not_served_is_named(board, models):
    neonrpc.Softmax().save(models / "good.neonrpc")
    whole = (models / "good.neonrpc").read_bytes()
    for name in ("coupé", "mended"):
        (models / f"{name}.neonrpc").write_bytes(whole[:-1])
    with Server("--models", models) as server:
        (models / "mended.neonrpc").write_bytes(whole)
        wait_for(lambda: server.log.count("loaded a model") == 2)
        (board / "log").write_text(f"a line from gRPC\n{server.log}")
    result = deploy(HOST="board", MODELS=str(models))
    assert result.returncode != 0
    assert re.findall(r"^  (\w+): .*cut short", result.stderr, re.MULTILINE) == ["coupé"]
    assert "good" not in result.stderr
    assert "Healthy" not in result.stdout


def test_a_slow_load_is_waited_for(board):
    (board / "health").write_text("starting 0")
    script(board / "sleep", "echo >>slept; [ $(wc -l <slept) -lt 150 ] || echo healthy 0 >health")
    result = deploy(HOST="board")
    assert result.returncode == 0, result.stderr


def test_a_32_bit_system_is_named_before_anything_is_built(board):
    script(board / "getconf", "echo 32")
    result = deploy(HOST="board")
    assert result.returncode != 0
    assert "board runs a 32-bit system" in result.stderr
    assert not (board.parent / "bin/calls").exists()


@pytest.mark.parametrize("health", ["starting 2", "unhealthy 0"])
def test_a_server_that_restarts_or_never_serves_shows_its_log(board, health):
    (board / "health").write_text(health)
    result = deploy(HOST="board")
    assert result.returncode != 0
    assert "the last words" in result.stderr


@pytest.mark.parametrize("host", ["", "-V", "board true"])
def test_a_host_is_never_an_option_or_a_command(host):
    assert "name the board" in deploy(HOST=host).stderr


def test_a_docker_without_buildkit_is_named(board):
    script(board.parent / "bin/docker", "exit 1")
    assert "Install docker-buildx" in deploy(HOST="board").stderr
