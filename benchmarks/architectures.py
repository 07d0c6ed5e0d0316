"""Three networks as ONNX nodes, with seeded random weights that keep activations near 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from neonrpc._contract.tensors import Array
from peers import Node

INPUT = "image"


class Network:
    """Runs each node as it is added, which gives every tensor's shape and range."""

    def __init__(self, image: Array) -> None:
        self.nodes: list[Node] = []
        self.stored: dict[str, Array] = {}
        self.values = {INPUT: torch.from_numpy(image)}
        self._random = np.random.default_rng(0)

    def _node(self, operator: str, inputs: list[str], value: Any, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append((operator, inputs, [name], attributes))
        self.values[name] = value
        return name

    def _store(self, array: Any) -> str:
        name = f"stored{len(self.stored)}"
        self.stored[name] = np.asarray(array, np.float32)
        return name

    def _weighted(
        self, operator: str, x: str, shape: tuple[int, ...], apply: Any, **attributes: Any
    ) -> str:
        weight = torch.from_numpy(self._random.standard_normal(shape, np.float32))
        bias = torch.from_numpy(self._random.standard_normal(shape[0], np.float32)) / 10
        weight /= apply(self.values[x], weight).double().square().mean().sqrt()
        inputs = [x, self._store(weight), self._store(bias)]
        return self._node(operator, inputs, apply(self.values[x], weight, bias), **attributes)

    def channels(self, x: str) -> int:
        return int(self.values[x].shape[1])

    def conv(self, x: str, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> str:
        return self._weighted(
            "Conv",
            x,
            (channels, self.channels(x) // groups, kernel, kernel),
            lambda x, weight, bias=None: functional.conv2d(
                x, weight, bias, stride, kernel // 2, groups=groups
            ),
            group=groups,
            **_window(kernel, stride),
        )

    def classifier(self, x: str) -> str:
        x = self._node("GlobalAveragePool", [x], self.values[x].mean((2, 3), keepdim=True))
        x = self._node("Flatten", [x], self.values[x].flatten(1))
        return self._weighted("Gemm", x, (1000, self.channels(x)), functional.linear, transB=1)

    def relu(self, x: str) -> str:
        return self._node("Relu", [x], self.values[x].relu())

    def relu6(self, x: str) -> str:
        return self._node("Clip", [x, self._store(0), self._store(6)], self.values[x].clip(0, 6))

    def silu(self, x: str) -> str:
        gate = self._node("Sigmoid", [x], self.values[x].sigmoid())
        return self._node("Mul", [x, gate], self.values[x] * self.values[gate])

    def add(self, a: str, b: str) -> str:
        return self._node("Add", [a, b], self.values[a] + self.values[b])

    def max_pool(self, x: str, kernel: int, stride: int) -> str:
        value = functional.max_pool2d(self.values[x], kernel, stride, kernel // 2)
        return self._node("MaxPool", [x], value, **_window(kernel, stride))

    def upsample(self, x: str) -> str:
        return self._node(
            "Resize",
            [x, "", self._store([1, 1, 2, 2])],
            functional.interpolate(self.values[x], scale_factor=2),
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )

    def concat(self, *parts: str) -> str:
        value = torch.cat([self.values[part] for part in parts], 1)
        return self._node("Concat", list(parts), value, axis=1)

    def halves(self, x: str) -> list[str]:
        names = [f"{x}_first", f"{x}_second"]
        self.nodes.append(("Split", [x], names, {"axis": 1, "num_outputs": 2}))
        self.values.update(zip(names, self.values[x].chunk(2, 1), strict=True))
        return list(names)


def _window(kernel: int, stride: int) -> dict[str, list[int]]:
    return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}


def mobilenetv2(net: Network) -> list[str]:
    x = net.relu6(net.conv(INPUT, 32, 3, 2))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for channels, blocks, first_stride in stages:
        for block in range(blocks):
            y = x if channels == 16 else net.relu6(net.conv(x, 6 * net.channels(x), 1))
            wide, stride = net.channels(y), 1 if block else first_stride
            y = net.conv(net.relu6(net.conv(y, wide, 3, stride, groups=wide)), channels, 1)
            x = net.add(x, y) if block else y
    return [net.classifier(net.relu6(net.conv(x, 1280, 1)))]


def resnet18(net: Network) -> list[str]:
    x = net.max_pool(net.relu(net.conv(INPUT, 64, 7, 2)), 3, 2)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if channels == net.channels(x) else 2
        y = net.conv(net.relu(net.conv(x, channels, 3, stride)), channels, 3)
        x = net.relu(net.add(y, x if stride == 1 else net.conv(x, channels, 1, stride)))
    return [net.classifier(x)]


def detector(net: Network) -> list[str]:
    """YOLOv8n's sizes, up to the three maps of 64 box values and 80 classes."""

    def conv(x: str, channels: int, kernel: int, stride: int = 1) -> str:
        return net.silu(net.conv(x, channels, kernel, stride))

    def c2f(x: str, channels: int, blocks: int = 1, shortcut: bool = False) -> str:
        parts = net.halves(conv(x, channels, 1))
        for _ in range(blocks):
            y = conv(conv(parts[-1], channels // 2, 3), channels // 2, 3)
            parts.append(net.add(parts[-1], y) if shortcut else y)
        return conv(net.concat(*parts), channels, 1)

    def head(x: str) -> str:
        return net.concat(*(net.conv(conv(conv(x, n, 3), n, 3), n, 1) for n in (64, 80)))

    stages = [conv(INPUT, 16, 3, 2)]
    for channels, blocks in ((32, 1), (64, 2), (128, 2), (256, 1)):
        stages.append(c2f(conv(stages[-1], channels, 3, 2), channels, blocks, shortcut=True))
    pooled = [conv(stages[4], 128, 1)]
    for _ in range(3):
        pooled.append(net.max_pool(pooled[-1], 5, 1))
    coarse = conv(net.concat(*pooled), 256, 1)
    middle = c2f(net.concat(net.upsample(coarse), stages[3]), 128)
    fine = c2f(net.concat(net.upsample(middle), stages[2]), 64)
    middle = c2f(net.concat(conv(fine, 64, 3, 2), middle), 128)
    coarse = c2f(net.concat(conv(middle, 128, 3, 2), coarse), 256)
    return [head(x) for x in (fine, middle, coarse)]


# Each adds its nodes to a network, and names the outputs.
BUILDERS: dict[str, Callable[[Network], list[str]]] = {
    build.__name__: build for build in (detector, mobilenetv2, resnet18)
}
