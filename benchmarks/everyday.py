"""The shapes that real models and cameras ask for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import peers
import xnnpack
from peers import Run
from workload import SetUp, Workload, normal
from workloads import convolution, dense


def softmax(rows: int, length: int) -> Workload:
    x = normal(rows, length, scale=3)
    operator = xnnpack.Operator("SOFTMAX", [0], x.shape, ("SoftmaxOptions", {"beta": 1.0}))
    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(peers.onnxruntime, [("Softmax", ["x"], ["y"], {})], {"x": x}),
        "xnnpack": partial(xnnpack.run, x, operator),
        "torch": partial(peers.torch, lambda torch, x: partial(torch.softmax, x, -1), x),
        "ncnn": partial(peers.ncnn, "Softmax", "0=1 1=1", x),
    }
    return Workload(
        f"softmax {rows}x{length}", lambda device: partial(device.softmax, x), rivals, 2 * x.nbytes
    )


def thumbnail(mode: str, shape: tuple[int, int], size: tuple[int, int]) -> Workload:
    """A camera's frame to a classifier's input. Bilinear has antialiasing."""
    x, smooths = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8), mode != "nearest"

    def by_torch(torch: Any, frame: Any) -> Run:
        planes, resize = frame[None].permute(0, 3, 1, 2), torch.nn.functional.interpolate
        return lambda: resize(planes, size, mode=mode, antialias=smooths).permute(0, 2, 3, 1)

    def by_opencv(cv2: Any) -> Run:
        return partial(cv2.resize, x, size[::-1], interpolation=cv2.INTER_NEAREST)

    rules = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    node: peers.Node = ("Resize", ["x", "", "", "sizes"], ["y"], rules)
    # Libraries differ on which pixel is nearest, so OpenCV, the fastest, races alone.
    rivals: dict[str, SetUp] = {"opencv": partial(peers.opencv, by_opencv)}
    if smooths:
        sizes = np.array([1, *size, 3])
        rivals = {
            "torch": partial(peers.torch, by_torch, x),
            "onnxruntime": partial(peers.onnxruntime, [node], {"x": x[None]}, sizes=sizes),
        }
    options: Any = {"antialias": True} if smooths else {"like": "opencv"}
    return Workload(
        f"{mode}{' antialiased' * smooths} uint8 {shape[0]}x{shape[1]}x3 to {size[0]}x{size[1]}",
        lambda device: partial(device.interpolate, x, size, mode=mode, layout="HWC", **options),
        rivals,
        x.nbytes if smooths else size[0] * x[0].nbytes,
        tolerance=0.02 * smooths,
    )


def suite(shift: int = 0) -> list[Callable[[], Workload]]:
    d = shift
    return [
        partial(convolution, 3, 224 + d, 224 - d, 64 + d, kernel=7, stride=2),
        partial(convolution, 3, 224 + d, 224 - d, 32 + d, stride=2),
        partial(convolution, 64 + d, 56 + d, 56 - d, 128 - d, stride=2),
        partial(convolution, 96 + d, 56 + d, 56 - d, 24 + d, kernel=1),
        partial(convolution, 96 + d, 56 + d, 56 - d, groups=96 + d),
        partial(convolution, 240 + d, 28 + d, 28 - d, kernel=5, groups=240 + d),
        partial(softmax, 64 + d, 1000 + d),
        partial(softmax, 4096 + d, 12 + d),
        *(
            partial(thumbnail, mode, (1080, 1920), (224 + 32 * d, 224))
            for mode in ("bilinear", "nearest")
        ),
        partial(dense, 1, 256 + d, 256 - d),
    ]
