"""Maximum and average pooling."""

from typing import Any

from neonrpc._contract.operators import Pool
from neonrpc._contract.tensors import Shape

from ..backend import native
from ..program.builder import Builder
from ..program.tensor import Tensor
from .windows import CHANNELS_LAST, channels_last, windows


def emit_pool(builder: Builder, x: Tensor, pool: Pool, shape: Shape) -> Tensor:
    x = channels_last(builder, x)

    def step() -> Any:
        counted = [
            native.Counted(*(pool.padding[i::2] if pool.counts_padding else (0, 0))) for i in (0, 1)
        ]
        return native.pool_step(
            native.Pooling(windows(x, pool.kernel, pool, shape), pool.averages, *counted)
        )

    return builder.compute(shape, step, x, order=CHANNELS_LAST)
