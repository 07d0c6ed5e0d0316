"""The calls that can be timed by name, each made from one size."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._contract.errors import LimitExceeded
from .._contract.requests import Bench, Kernel
from .._contract.sizes import format_size
from .._contract.tensors import Array
from .._device import Device
from .._kernels import Kernels
from .._layers.feedforward import Conv2d, Dense
from .._layers.layer import Layer
from .._layers.recurrent import GRU, LSTM
from .._report import Report, make_report
from .._verify.reference import FUNCTIONS

Call = Kernel | tuple[Layer, Array]


class Case(NamedTuple):
    name: str
    make: Callable[[], Call]

    def measure(self, device: Device, seconds: float, threads: int | None) -> Report:
        call = self.make()
        if isinstance(call, tuple):
            layer, x = call
            with device.load(layer, name="neonrpc bench") as model:
                return model.bench(x, seconds=seconds, threads=threads)
        result = device._transport.bench(device._settings, Bench(call, seconds, threads))
        return make_report(device.info(), result, call, partial(device._several, call))


class _Requests(Kernels[Kernel, Kernel]):
    """A device that only tells what it would have sent."""

    def _one(self, request: Kernel) -> Kernel:
        return request

    _several = _one


class Cases:
    """Each method gives the case for a size. Names are how saved reports are matched: keep them."""

    def __init__(self, batch: int, steps: int, max_tensor_bytes: int) -> None:
        self._batch, self._steps, self._max_tensor_bytes = batch, steps, max_tensor_bytes
        self._requests = _Requests()

    def _values(self, *shape: int, scale: float = 1) -> Array:
        size = 4 * math.prod(shape)
        if size > self._max_tensor_bytes:
            raise LimitExceeded(
                f"that size needs a tensor of {format_size(size)}; the device's limit is "
                f"{format_size(self._max_tensor_bytes)} (--max-tensor)"
            )
        return np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(scale)

    def _weight(self, inputs: int, outputs: int) -> Array:
        return self._values(inputs, outputs, scale=inputs**-0.5)

    def function(self, name: str, count: int) -> Case:
        method = getattr(self._requests, name)

        def make() -> Call:
            x = self._values(count)
            first = np.abs(x) + 0.01 if name in ("log", "sqrt", "pow") else x
            call: Call = method(*[first, x[::-1], x][: len(inspect.signature(method).parameters)])
            return call

        return Case(f"{name} {count}", make)

    def evaluate(self, count: int) -> Case:
        text = "a*exp(-b*b) + tanh(c)"
        return Case(
            f"evaluate {text} {count}",
            lambda: self._requests.evaluate(text, **{name: self._values(count) for name in "abc"}),
        )

    def add_bias(self, width: int) -> Case:
        return Case(
            f"add_bias {self._batch}x{width}",
            lambda: self._requests.add_bias(self._values(self._batch, width), self._values(width)),
        )

    def softmax(self, width: int) -> Case:
        return Case(
            f"softmax {self._batch}x{width}",
            lambda: self._requests.softmax(self._values(self._batch, width)),
        )

    def dense(self, size: int) -> Case:
        return Case(
            f"dense {self._batch}x{size} by {size}x{size}",
            lambda: (Dense(self._weight(size, size)), self._values(self._batch, size)),
        )

    def gru_step(self, size: int) -> Case:
        def make() -> Call:
            gates, hidden = self._values(self._batch, 3 * size), self._values(self._batch, size)
            weights = self._weight(size, 2 * size), self._weight(size, size)
            return self._requests.gru_step(gates, hidden, *weights)

        return Case(f"gru_step B={self._batch} H={size}", make)

    def lstm_step(self, size: int) -> Case:
        def make() -> Call:
            gates, state = self._values(self._batch, 4 * size), self._values(self._batch, size)
            return self._requests.lstm_step(gates, state, state, self._weight(size, 4 * size))

        return Case(f"lstm_step B={self._batch} H={size}", make)

    def gru(self, size: int) -> Case:
        def layer() -> Layer:
            weight = self._weight(size, 3 * size).T
            return GRU(weight, weight, gate_order="zrn", reset_after=True)

        return self.recurrent(f"gru H={size}", layer, size)

    def lstm(self, size: int) -> Case:
        def layer() -> Layer:
            weight = self._weight(size, 4 * size).T
            return LSTM(weight, weight, gate_order="ifgo")

        return self.recurrent(f"lstm H={size}", layer, size)

    def recurrent(self, name: str, layer: Callable[[], Layer], inputs: int) -> Case:
        return Case(
            f"{name} T={self._steps} B={self._batch}",
            lambda: (layer(), self._values(self._steps, self._batch, inputs)),
        )

    def interpolate(self, side: int, as_bytes: bool = False) -> Case:
        def make() -> Call:
            x = self._values(self._batch, *((side, side, 3) if as_bytes else (3, side, side)))
            pixels = x.view(np.uint32).astype(np.uint8) if as_bytes else x
            return self._requests.interpolate(pixels, 224, layout="NHWC" if as_bytes else "NCHW")

        shape = (
            f"uint8 {self._batch}x{side}x{side}x3" if as_bytes else f"{self._batch}x3x{side}x{side}"
        )
        return Case(f"interpolate {shape} to 224x224", make)

    def interpolate_uint8(self, side: int) -> Case:
        return self.interpolate(side, as_bytes=True)

    def winograd_weights(self, channels: int) -> Case:
        return Case(
            f"winograd_weights 3x3x{channels}x{channels}",
            lambda: self._requests.winograd_weights(self._values(3, 3, channels, channels)),
        )

    def conv2d(self, channels: int) -> Case:
        def make() -> Call:
            layer = Conv2d(self._values(channels, channels, 3, 3), padding=1)
            return layer, self._values(self._batch, channels, 28, 28)

        return Case(f"conv2d 3x3 {self._batch}x{channels}x28x28", make)

    def named(self, kernel: str, size: int) -> Case:
        if kernel in _FUNCTIONS:
            return self.function(kernel, size)
        case: Case = getattr(self, kernel)(size)
        return case


_FUNCTIONS = [*FUNCTIONS, "sincos"]
# The sizes that a kernel is timed at when it is named and they are not.
SWEEPS = {
    **dict.fromkeys([*_FUNCTIONS, "evaluate"], (1024, 65536, 1048576)),
    **dict.fromkeys(("add_bias", "softmax"), (256, 4096, 65536)),
    **dict.fromkeys(("dense",), (128, 512, 1024)),
    **dict.fromkeys(("gru", "lstm", "gru_step", "lstm_step"), (64, 128, 256)),
    **dict.fromkeys(("interpolate", "interpolate_uint8"), (112, 480, 1080)),
    **dict.fromkeys(("winograd_weights", "conv2d"), (32, 64, 128)),
}


def default_suite(max_tensor_bytes: int) -> list[Case]:
    single, sequence, batched = (
        Cases(batch, steps, max_tensor_bytes) for batch, steps in ((1, 1), (1, 100), (64, 1))
    )
    return [
        single.gru_step(128),
        single.lstm_step(128),
        single.gru(256),
        sequence.gru(256),
        sequence.lstm(128),
        single.dense(512),
        batched.dense(512),
        single.conv2d(64),
        single.winograd_weights(64),
        single.interpolate(320),
        single.interpolate_uint8(640),
        *(single.function(name, 65536) for name in ("add", "exp", "log", "sin", "tanh", "pow")),
        single.evaluate(65536),
        batched.softmax(1000),
    ]
