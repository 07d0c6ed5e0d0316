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

DETECTORS = ("yolox_nano.onnx", "fastestdet.onnx")


def _transformer(name: str, repository: str, stem: str, is_int8: bool, **feeds: Array) -> Workload:
    from huggingface_hub import hf_hub_download

    file = f"onnx/{stem}_quantized.onnx" if is_int8 else f"onnx/{stem}.onnx"
    path = Path(hf_hub_download(repository, file))
    shapes = {port: x.shape for port, x in feeds.items()}
    given = feeds if len(feeds) > 1 else next(iter(feeds.values()))

    def ours(device: neonrpc.Device) -> Run:
        return partial(device.load(neonrpc.Graph.from_onnx(path, shapes=shapes)), given)

    def by_onnxruntime() -> Run:
        return models.stepper(models.prepared(path, {"shapes": shapes}), {}, feeds)

    return Workload(
        f"{name}, {'int8' if is_int8 else 'float32'}",
        ours,
        {"onnxruntime": by_onnxruntime},
        tolerance=0.25 if is_int8 else 1e-4,
    )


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
    workload = models.whole(path, {})
    del workload.peers["opencv"]
    return workload


def suite(folder: Path | None, shift: int) -> Iterator[Callable[[], Workload]]:
    for is_int8 in (False, True):
        yield partial(minilm, 128 + shift, is_int8)
        yield partial(moonshine, 5 + shift, is_int8)
    if folder:
        yield from (partial(detector, folder / n) for n in DETECTORS if (folder / n).exists())
