"""Transformers and detectors as their makers publish them, against onnxruntime."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import models
import neonrpc
from neonrpc._contract.tensors import Array
from peers import Run
from workload import Workload, normal

# Each one's input: its name, its side, and the value of white.
DETECTORS = {"yolox_nano.onnx": ("images", 416, 255), "fastestdet.onnx": ("input.1", 352, 1)}


def _workload(name: str, path: Path, feeds: dict[str, Array], tolerance: float = 1e-4) -> Workload:
    shapes = {port: x.shape for port, x in feeds.items()}
    given = feeds if len(feeds) > 1 else next(iter(feeds.values()))

    def ours(device: neonrpc.Device) -> Run:
        return partial(device.load(neonrpc.Graph.from_onnx(path, shapes=shapes)), given)

    def by_onnxruntime() -> Run:
        return models.stepper(models.prepared(path, {"shapes": shapes}), {}, feeds)

    return Workload(name, ours, {"onnxruntime": by_onnxruntime}, tolerance=tolerance)


def _transformer(name: str, repository: str, stem: str, is_int8: bool, **feeds: Array) -> Workload:
    from huggingface_hub import hf_hub_download

    if is_int8:  # a value that rounds the other way spreads, and onnxruntime saturates on AVX2
        path = Path(hf_hub_download(repository, f"onnx/{stem}_quantized.onnx"))
        return _workload(f"{name}, int8", path, feeds, tolerance=0.1)
    path = Path(hf_hub_download(repository, f"onnx/{stem}.onnx"))
    return _workload(f"{name}, float32", path, feeds)


def minilm(tokens: int, is_int8: bool) -> Workload:
    words = np.random.default_rng(0).integers(1000, 30_000, (1, tokens))
    return _transformer(
        f"MiniLM on {tokens} tokens",
        "Xenova/all-MiniLM-L6-v2",
        "model",
        is_int8,
        input_ids=words,
        attention_mask=np.ones_like(words),
        token_type_ids=np.zeros_like(words),
    )


def moonshine(seconds: int, is_int8: bool) -> Workload:
    return _transformer(
        f"Moonshine's encoder on {seconds} s",
        "onnx-community/moonshine-tiny-ONNX",
        "encoder_model",
        is_int8,
        input_values=normal(1, 16_000 * seconds, scale=0.1),
    )


def detector(path: Path) -> Workload:
    port, side, white = DETECTORS[path.name]
    image = white * np.random.default_rng(0).random((1, 3, side, side), np.float32)
    return _workload(path.stem, path, {port: image})


def suite(folder: Path | None, shift: int) -> Iterator[Callable[[], Workload]]:
    for is_int8 in (False, True):
        yield partial(minilm, 128 + shift, is_int8)
        yield partial(moonshine, 5 + shift, is_int8)
    if folder:
        yield from (partial(detector, folder / n) for n in DETECTORS if (folder / n).exists())
