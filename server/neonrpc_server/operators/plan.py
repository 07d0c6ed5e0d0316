"""What an operator answers with.

Planning looks only at shapes, so that a server can plan a call, and refuse it, before its tensors
have arrived.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from neonrpc._tensors import Array

from ..backend import Context

Shape: TypeAlias = tuple[int, ...]


@dataclass(slots=True)
class Plan:
    output_bytes: Sequence[int]
    scratch_bytes: int
    run: Callable[[Context], Sequence[Array]]
    flops: float = 0  # of its matrix products, for benchmarks


class Stage(NamedTuple):
    """A layer's plan for one shape of input."""

    shape: Shape  # of the output, whose type is the input's
    scratch_bytes: int
    run: Callable[..., Any]  # (context, x); a recurrent layer also takes state and lengths
    mixes_time: bool = False  # the first axis is not just carried along, so it cannot be streamed
    flops: float = 0

    def on(self, x: Array) -> Plan:
        return Plan(
            [math.prod(self.shape) * x.itemsize],
            self.scratch_bytes,
            lambda context: [self.run(context, x)],
        )


class Layer(ABC):
    """Construction validates. `pack` then reads the weights, once, and lets go of them."""

    keeps_uint8 = False
    resident_bytes = 0
    packing_bytes = 0  # needed only during `pack`

    def pack(self, context: Context) -> None:  # noqa: B027 - a layer may have no weights
        pass

    @abstractmethod
    def plan(self, threads: int, shape: Shape) -> Stage: ...


def float_bytes(*extents: int) -> int:
    return 4 * math.prod(extents)


def packed_bytes(depth: int, columns: int) -> int:
    """The size of a native PackedMatrix."""
    return float_bytes(depth + 1, -(-columns // 16) * 16) + 64
