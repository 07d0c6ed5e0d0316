"""The real Dockerfile, built for arm64 by buildah and run as its own user in its own root."""

import json
import os
import platform
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

import neonrpc
from neonrpc._cli import demo
from servers import Server, free_port, run_cli

ROOT = Path(__file__).parents[2]
HOST = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
pytestmark = pytest.mark.timeout(900)


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config
        self.files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
        shutil.copy(shutil.which("qemu-aarch64-static"), root / "qemu")
        # An engine would mount /dev, where gRPC reads a seed.
        (root / "dev").mkdir(exist_ok=True)
        (root / "dev/urandom").write_bytes(os.urandom(1 << 16))
        self.start = self._inside(config["Entrypoint"] + config["Cmd"])

    def _inside(self, command):
        # The user owns nothing in the root, which makes it read-only.
        chroot = [
            shutil.which("chroot", path="/usr/sbin:/usr/bin"),
            "--userspec",
            self.config["User"],
        ]
        return [
            "env",
            *self.config["Env"],
            *chroot,
            self.root,
            "/qemu",
            "-cpu",
            "cortex-a72",
            *command,
        ]

    def health(self, env):
        kind, *command = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return subprocess.run(
            self._inside(command), env=os.environ | env, capture_output=True, text=True
        )


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    assert os.geteuid() == 0, "building and entering the image needs root"
    storage, base = tmp_path_factory.mktemp("buildah"), ROOT / "build/builder"

    def buildah(*arguments):
        places = [f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=vfs"]
        return subprocess.check_output(["buildah", *places, *arguments], text=True).strip()

    # It stands in for debian:12-slim, so that no registry is needed.
    subprocess.run(
        [ROOT / "scripts/debian_root.sh", base, HOST, "apt", "ca-certificates"], check=True
    )
    container = buildah("from", "scratch")
    buildah("add", "--quiet", container, base, "/")
    buildah("commit", "--quiet", "--rm", container, "builder")
    arguments = {
        "BUILDER": "localhost/builder",
        "BUILDPLATFORM": f"linux/{HOST}",
        "TARGETPLATFORM": "linux/arm64",
        "TARGETARCH": "arm64",
    }
    buildah(
        *["build", "--isolation=chroot", "--pull-never", "--format=docker", "--tag=neonrpc"],
        f"--secret=id=ca,src={os.environ.get('PIP_CERT') or ssl.get_default_verify_paths().cafile}",
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        ROOT,
    )
    described = json.loads(buildah("inspect", "--type=image", "neonrpc"))["Docker"]
    assert described["architecture"] == "arm64"
    yield Image(
        Path(buildah("mount", buildah("from", "--pull-never", "neonrpc"))), described["config"]
    )
    shutil.rmtree(storage)


@pytest.fixture
def models(image):
    """A folder at /models, which the image's user can read but not write."""
    folder = image.root / "models"
    folder.mkdir()
    folder.chmod(0o755)
    neonrpc.Dense([[1.0, 2.0], [2.0, 4.0]]).save(folder / "dense.neonrpc")
    (folder / "dense.neonrpc").chmod(0o644)
    yield folder
    shutil.rmtree(folder)


def test_it_is_small_and_holds_no_program_but_python(image):
    size = sum(path.stat().st_size for path in image.files)
    print(f"unpacked: {size / 1e6:.0f} MB")
    assert size <= 250e6
    assert {path.name for path in image.files if path.parent.name in ("bin", "sbin")} == {
        "python3.11"
    }
    assert not [path for path in image.files if path.name in ("cc1", "cc1plus")]
    assert image.config["User"] == "65532:65532"


def test_it_answers_on_neon_is_healthy_and_stops_cleanly(image, models, random):
    env = {"NEONRPC_LISTEN": f"127.0.0.1:{free_port()}"}
    with Server(command=image.start, env=env, startup=120) as server:
        with server.connect(timeout=120) as device:
            assert (device.info().backend, device.info().machine) == ("neon", "aarch64")
            assert demo.report(device, random.bytes(120, 160, 3))
            assert device.model("dense")([[1.0, 3.0]]).tolist() == [[7, 14]]
        assert server.metric("build_info", backend="neon") == 1
        assert image.health(env).returncode == 0
        server.process.terminate()
        assert server.process.wait(60) == 0
    stopped = image.health(env)
    assert stopped.returncode == 1
    assert "not healthy" in stopped.stderr


def test_a_certificate_folder_turns_on_mutual_tls(image, tmp_path):
    certs, mounted = tmp_path / "certs", image.root / "certs"
    assert run_cli("certs", "127.0.0.1", "--dir", certs).returncode == 0
    mounted.mkdir()
    try:
        for name in ("ca.crt", "server.crt", "server.key"):
            os.chown(shutil.copy(certs / name, mounted), 65532, 65532)
        env = {"NEONRPC_LISTEN": f"127.0.0.1:{free_port()}"}
        with Server(command=image.start, env=env, startup=120) as server:
            with server.connect(timeout=120, tls=certs) as device:
                assert device.neg([2]) == -2
            with server.connect() as stranger, pytest.raises(neonrpc.Unavailable):
                stranger.info()
            assert image.health(env).returncode == 0
    finally:
        shutil.rmtree(mounted)
