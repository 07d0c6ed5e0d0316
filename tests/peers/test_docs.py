"""The code in the README and the docs, with servers on loopback in place of the boards."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

from layer_kinds import square_detector
from neonrpc import _cli
from onnx_models import detector, low_pass, make_model, node, silero_path, square_finder, squares
from pages import PAGES, ROOT, blocks
from servers import Server, run_cli
from speech import vowels


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "certs"
    run_cli("certs", "pi.local", "--dir", folder)
    return folder


@pytest.fixture(scope="module")
def localise(certs, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    square_detector().save(models / "detector.neonrpc")
    with (
        Server("--threads", 2, "--models", models) as plain,
        Server("--tls-dir", certs, "--models", models) as secure,
    ):
        yield lambda text: re.sub("ssh://pi@board|localhost:50051", plain.address, text).replace(
            "pi.local", secure.address
        )


@pytest.fixture
def folder(certs, tmp_path, random):
    """With the files that the pages speak of."""
    (tmp_path / "certs").symlink_to(certs)
    (tmp_path / "silero_vad.onnx").symlink_to(silero_path())
    onnx.save(detector(random), tmp_path / "detector.onnx")
    np.save(tmp_path / "image.npy", random(1, 3, 48, 64))
    np.save(tmp_path / "frames.npy", random(5, 1, 576))
    # These stand in for published models, with the same inputs and outputs.
    onnx.save(square_finder(), tmp_path / "yolox_nano.onnx")
    onnx.save(low_pass(), tmp_path / "gtcrn.onnx")
    nodes = [node("GlobalAveragePool", ["x"], ["means"]), node("Conv", ["means", "w"], ["y"])]
    classifier = make_model(nodes, {"x": [1, 3, 224, 224]}, {"w": random(1000, 3, 1, 1)})
    onnx.save(classifier, tmp_path / "resnet18.onnx")
    onnx.save(make_model([node("Tanh", ["x"], ["y"])], {"x": [1, "n"]}), tmp_path / "enhancer.onnx")
    for name, count in (("coco.txt", 80), ("imagenet.txt", 1000)):
        (tmp_path / name).write_text("thing\n" * count)
    photo = Image.fromarray(squares(624, 832, (64, 128, 128, 192), (640, 448, 704, 512)))
    for name in ("photo.jpg", "street.jpg"):
        photo.save(tmp_path / name)
    soundfile.write(tmp_path / "speech.wav", vowels(16000, 8000), 16000)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python(page, localise, folder):
    code = localise("\n".join(blocks(page, "python")))
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "neonrpc " in "".join(blocks(page, "sh"))]
)
def test_commands(page, localise, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"^neonrpc .*", script, re.MULTILINE):
        _, command, *arguments = shlex.split(line, comments=True)
        if command == "serve":  # it would take a fixed port, and never end
            _cli.parse([command, *arguments])
        elif command == "certs":
            (folder / "new").mkdir(exist_ok=True)
            assert run_cli(command, *arguments, cwd=folder / "new").returncode == 0
        else:
            quick = re.sub("^neonrpc (bench|profile)", r"\g<0> --seconds 0.01", line)
            result = subprocess.run(
                localise(quick), shell=True, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
            )
            # Whether it keeps up depends on what else this machine is doing.
            assert result.returncode == ("does not keep up" in result.stdout)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_make_targets_exist(page):
    text = (ROOT / page).read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for name in re.findall(r"(?:`|^)make ([\w-]+)", text, re.MULTILINE):
        assert f"\n{name}:" in (ROOT / "Makefile").read_text()


def test_every_limit_and_metric_is_documented(server, remote):
    remote.exp(1)
    limits, metrics = ((ROOT / f"docs/{name}.md").read_text() for name in ("limits", "monitoring"))
    assert [name for name in remote.info().limits if f"`{name}`" not in limits] == []
    names = {
        re.sub(r"^neonrpc_|_(bucket|sum|count)$", "", s.name)
        for s in server.samples()
        if s.name.startswith("neonrpc_")
    }
    assert [name for name in names if f"`{name}`" not in metrics] == []
