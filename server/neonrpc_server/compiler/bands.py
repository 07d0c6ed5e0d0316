"""Takes a large image through a run of convolutions and pools a band of rows at a time.

What lies between them then stays in the cache, and never exists whole. The rows that two bands
share are copied, not computed twice. No result depends on the size of a band.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from neonrpc._contract.operators import Convolve, Pool
from neonrpc._contract.tensors import Shape, with_extent

from ..backend import processor
from ..operators.conv2d import may_use_winograd
from ..operators.pool import emit_pool
from ..program.builder import Builder
from ..program.tensor import Tensor
from .fuse import Facts, Item, Plain, Product
from .products import Products

_MOST_BANDS, _MOST_STAGES, _MOST_STEPS = 64, 12, 4096


@dataclass(eq=False)
class Banded:
    name: str
    input: int
    stages: list[Product | Plain]
    output: int
    bands: int = 1


def _ends(item: Item, facts: Facts) -> tuple[int, int] | None:
    """Its input and its output, if it can make a band of the one from a band of the other."""
    rule: Convolve | Pool
    if isinstance(item, Plain) and isinstance(item.operator, Pool):
        first, output, rule, taps = (
            item.inputs[0],
            item.outputs[0],
            item.operator,
            item.operator.kernel[0],
        )
    elif isinstance(item, Product) and item.residual is None:
        head = item.depthwise or item
        weights = [*item.inputs[1:], *head.inputs[1:]]
        if not isinstance(head.operator, Convolve) or not all(facts.constant[v] for v in weights):
            return None
        weight = facts.shapes[head.inputs[1]]
        if may_use_winograd(head.operator, weight):  # whose tiles would fall differently
            return None
        first, output, rule, taps = head.inputs[0], item.output, head.operator, weight[2]
    else:
        return None
    shape = facts.shapes[first]
    is_plain = rule.dilation[0] == 1 and rule.stride[0] <= taps > max(rule.padding[::2])
    is_image = len(shape) == 4 and shape[0] == 1 and shape[2] >= 4 * taps and 0 not in shape
    return (first, output) if is_plain and is_image and not facts.constant[first] else None


def join_in_bands(items: Sequence[Item], facts: Facts) -> list[Item | Banded]:
    kept: dict[Item | Banded, None] = {}
    runs: dict[int, tuple[Item | Banded, Banded]] = {}  # by output, each with what stands for it
    steps = 0
    for item in items:
        listed: Item | Banded = item
        if ends := _ends(item, facts):
            assert isinstance(item, Product | Plain)
            source, output = ends
            run, size = (
                Banded(item.name, source, [item], output),
                4 * math.prod(facts.shapes[source]),
            )
            if source in runs and facts.uses[source] == 1 and size > processor.second_cache // 2:
                before, earlier = runs[source]
                bands = max(earlier.bands, min(-(-6 * size // processor.second_cache), _MOST_BANDS))
                if len(earlier.stages) < _MOST_STAGES and (steps := steps + bands) < _MOST_STEPS:
                    del kept[before]
                    listed = run = Banded(
                        earlier.name, earlier.input, [*earlier.stages, item], output, bands
                    )
            runs[output] = listed, run
        kept[listed] = None
    return list(kept)


class _Stage(NamedTuple):
    name: str
    rule: Convolve | Pool
    taps: int
    shape: Shape  # of its whole output
    emit: Callable[[Builder, Tensor, Shape, Shape], Tensor]  # takes x, a shape and the padding


def _stage(products: Products, item: Product | Plain) -> _Stage:
    if isinstance(item, Product):
        ready = products.convolution(item)
        return _Stage(
            item.name, ready.rule, ready.kernel[0], products.shapes[item.output], ready.emit
        )
    pool = item.operator
    assert isinstance(pool, Pool)

    def emit(builder: Builder, x: Tensor, shape: Shape, padding: Shape) -> Tensor:
        return emit_pool(builder, x, replace(pool, padding=padding), shape)

    return _Stage(item.name, pool, pool.kernel[0], products.shapes[item.outputs[0]], emit)


class _Rows:
    def __init__(self, builder: Builder, stages: list[_Stage], x: Tensor) -> None:
        self._builder, self._stages, self._x = builder, stages, x
        self._heights = [x.shape[2], *(stage.shape[2] for stage in stages)]
        self._held: dict[int, tuple[Tensor, int]] = {}  # each stage's latest input, and its end

    def take(self, level: int, first: int, end: int) -> Tensor:
        """Of the output of the stage below `level`. Each is asked for once, in order."""
        builder, x = self._builder, self._x
        if level == 0:
            return x.sliced(2, first, end - first)
        name, rule, taps, shape, emit = self._stages[level - 1]
        top = first * rule.stride[0] - rule.padding[0]
        low = max(top, 0)
        high = min(top + (end - first - 1) * rule.stride[0] + taps, self._heights[level - 1])
        old, made = self._held.get(level, (x, low)) if level > 1 else (x, low)
        parts = [old.sliced(2, old.shape[2] - (made - low), made - low)] if made > low else []
        parts += [self.take(level - 1, made, high)] if high > made else []
        builder.node = name
        source = parts[0] if len(parts) == 1 else builder.concat(parts, 2)
        self._held[level] = source, high
        padding = (low - top, *rule.padding[1:])
        return emit(builder, source, with_extent(shape, 2, end - first), padding)


def emit_banded(builder: Builder, products: Products, run: Banded, x: Tensor) -> Tensor:
    stages = [_stage(products, item) for item in run.stages]
    rows, height = _Rows(builder, stages, x), stages[-1].shape[2]
    edges = sorted({height * band // run.bands for band in range(run.bands + 1)})
    return builder.concat([rows.take(len(stages), *pair) for pair in pairwise(edges)], 2)
