"""network_files.py NAME SIZE FOLDER: writes a network in each library's form, with an input and
the float32 answer to it."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import _tools as mnn_tools  # MNN's converter itself; its mnnconvert command reports usage
import numpy as np
import onnx
import pnnx
from onnxruntime.quantization import quantize_static

import peers
import tflite_file
from architectures import BUILDERS, INPUT, Network
from neonrpc._contract.tensors import Array


def picture(size: int, seed: int = 0) -> Array:
    """Patches of colour at several scales, so that deep layers still see places differ."""
    random, image = np.random.default_rng(seed), np.zeros((1, 3, size, size), np.float32)
    for patch in (1, 4, 16, 64):
        places = np.arange(size) // patch
        colours = random.uniform(-1, 1, (1, 3, places[-1] + 1, places[-1] + 1))
        image += colours[:, :, places[:, None], places]
    return image


def write_for_ncnn(source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:  # pnnx leaves much else beside its input
        link = Path(scratch, source.name)
        link.symlink_to(source)
        results = (
            f"ncnnparam={source.with_suffix('.param')}",
            f"ncnnbin={source.with_suffix('.bin')}",
        )
        subprocess.run([pnnx.EXEC_PATH, link, "fp16=0", *results], cwd=scratch, check=True)


def write(name: str, size: int, folder: Path) -> None:
    feeds: dict[str, Any] = {INPUT: picture(size)}
    net = Network(feeds[INPUT])
    outputs = BUILDERS[name](net)
    np.savez(folder / "inputs.npz", **feeds)
    np.savez(folder / "expected.npz", *(net.values[each].numpy() for each in outputs))

    model = peers.onnx_model(net.nodes, feeds, net.stored, outputs)
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float32.onnx")
    logging.disable(logging.WARNING)
    batches = [None, feeds]
    quantize_static(
        folder / "float32.onnx",
        folder / "int8.onnx",
        SimpleNamespace(get_next=batches.pop),
        per_channel=True,
    )
    for arithmetic in ("float32", "float16", "int8"):
        data = tflite_file.serialized(net, outputs, arithmetic)
        (folder / f"{arithmetic}.tflite").write_bytes(data)
    write_for_ncnn(folder / "float32.onnx")
    files = ["--modelFile", f"{folder}/float32.onnx", "--MNNModel", f"{folder}/float32.mnn"]
    mnn_tools.mnnconvert(["mnnconvert", "-f", "ONNX", *files, "--bizCode", "benchmark"])


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]).resolve())
