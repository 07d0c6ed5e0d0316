"""Data for a model whose owner gave none."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._arguments.tensors import as_tensor
from .._contract.tensors import FLOAT32, UINT8, Array

if TYPE_CHECKING:
    from .._onnx.ports import Port

Frame = dict[str, Array]


def fill_frames(
    ports: Sequence["Port"], given: Mapping[str, Array], count: int, positive: bool = False
) -> list[Frame]:
    """`given` has a leading axis of time, which overrides `count`. The rest is seeded noise."""
    random = np.random.default_rng(0)

    def value(port: "Port", index: int) -> Array:
        if port.name in given:
            frame = given[port.name][index, ...]
            return as_tensor(port.name, frame, keep_uint8=port.dtype == UINT8)
        assert port.shape is not None
        if port.dtype == UINT8:
            return random.integers(0, 256, port.shape, UINT8)
        noise = random.uniform(0.1 if positive else -1, 1, port.shape)
        return np.asarray(noise, FLOAT32)

    count = min(map(len, given.values()), default=count)
    return [{port.name: value(port, index) for port in ports} for index in range(count)]
