"""Takes a large image through a run of convolutions and pools a band of rows at a time.

What lies between them then stays in the cache, and never exists whole. The rows that two bands
share are copied, not computed twice. No result depends on the size of a band.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from neonrpc._contract.operators import Concat, Convolve, Pool, Slice
from neonrpc._contract.tensors import Shape, with_extent

from ..graph import Builder, Graph, Node, Value
from ..operators import Conv, Separable
from ..target import Target

_MOST_BANDS, _MOST_STAGES, _MOST_STEPS = 64, 12, 4096


class _Stage(NamedTuple):
    node: Node
    rule: Convolve | Pool
    taps: int  # down


def _stage(node: Node) -> _Stage | None:
    """If it can make a band of its output from a band of its input."""
    operator, inputs = node.operator, node.inputs
    if type(operator) is Pool:
        stage = _Stage(node, operator, operator.kernel[0])
    elif type(operator) is Conv and not operator.tile and not inputs[3]:  # tiles would shift
        stage = _Stage(node, operator.rule, inputs[1].shape[2])
    elif type(operator) is Separable and not inputs[5]:
        stage = _Stage(node, operator.depthwise.rule, inputs[1].shape[2])
    else:
        return None
    (_, rule, taps), shape = stage, inputs[0].shape
    is_plain = rule.dilation[0] == 1 and rule.stride[0] <= taps > max(rule.padding[::2])
    is_image = len(shape) == 4 and shape[0] == 1 and shape[2] >= 4 * taps and 0 not in shape
    has_weights = all(value.is_constant and not value.is_widened for value in inputs[1:])
    return stage if is_plain and is_image and has_weights and not inputs[0].is_constant else None


def cut_into_bands(graph: Graph, target: Target) -> Graph:
    uses, steps = graph.uses(), 0
    runs: dict[Value, tuple[list[_Stage], int]] = {}  # by their result, with their number of bands
    inner: set[Value] = set()
    for stage in filter(None, map(_stage, graph.nodes)):
        x, (y,) = stage.node.inputs[0], stage.node.outputs
        runs[y], size = ([stage], 1), 4 * math.prod(x.shape)
        if x in runs and uses[x] == 1 and size > target.cache_bytes // 2:
            stages, bands = runs[x]
            bands = max(bands, min(math.ceil(6 * size / target.cache_bytes), _MOST_BANDS))
            if len(stages) < _MOST_STAGES and (steps := steps + bands) < _MOST_STEPS:
                runs[y] = [*stages, stage], bands
                inner.add(x)
    builder = Builder(target)
    for node in graph.nodes:
        y = node.outputs[0]
        if y in inner:
            continue
        stages, bands = runs.get(y, ([], 1))
        if len(stages) < 2:
            builder.nodes.append(node)
            continue
        rows, edges = _Rows(builder, stages), {y.shape[2] * n // bands for n in range(bands + 1)}
        parts = [rows.make(len(stages) - 1, *pair) for pair in pairwise(sorted(edges))]
        builder.add_as(y, Concat(2), *parts)
    return graph.with_nodes(builder.nodes)


def _with_padding(operator: Any, padding: Shape) -> Any:
    if type(operator) is Separable:
        return replace(operator, depthwise=_with_padding(operator.depthwise, padding))
    if type(operator) is Conv:
        return replace(operator, rule=replace(operator.rule, padding=padding))
    return replace(operator, padding=padding)


class _Rows:
    def __init__(self, builder: Builder, stages: list[_Stage]) -> None:
        self._builder, self._stages = builder, stages
        self._latest: dict[int, tuple[Value, int]] = {}  # each stage's last input, and its end

    def make(self, level: int, first: int, end: int) -> Value:
        """Rows of the output of a stage. Each is asked for once, in order."""
        builder, (node, rule, taps) = self._builder, self._stages[level]
        whole, height = node.inputs[0], node.inputs[0].shape[2]
        top = first * rule.stride[0] - rule.padding[0]
        bottom = top + (end - first - 1) * rule.stride[0] + taps
        low, high = max(top, 0), min(bottom, height)
        # The first stage's input is there already, to its last row.
        earlier, made = self._latest.get(level, (whole, height if level == 0 else 0))
        fresh = [self.make(level - 1, made, high)] if high > made else []
        builder.origin, parts = node.origin, []
        if made > low:
            start = (0, 0, earlier.shape[2] - (made - low), 0)
            shape = with_extent(earlier.shape, 2, min(made, high) - low)
            parts.append(builder.add(Slice(start, (1,) * 4, shape), earlier))
        parts += fresh
        x = builder.add(Concat(2), *parts) if parts[1:] else parts[0]
        if level > 0:
            self._latest[level] = x, high
        _, left, below, right = rule.padding
        padding = low - top, left, min(bottom - high, below), right
        return builder.add(_with_padding(node.operator, padding), x, *node.inputs[1:])
