"""Takes large images through a run of nodes a band of rows at a time.

What lies between the nodes then stays in the cache, and never exists whole. The rows that two bands
share are copied, not computed twice. No result depends on the size of a band.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from neonrpc._contract.operators import Cast, Concat, Dequantize, Quantize, Slice
from neonrpc._contract.tensors import Shape

from ..graph import Builder, Graph, Node, Value
from ..integer_operators import IntegerAdd, IntegerConv, Table
from ..operators import Conv, Formula, Narrow, Pooling, Separable
from ..target import Target

_MOST_BANDS, _MOST_STAGES, _MOST_STEPS = 64, 24, 4096
_FEWEST_PIXELS = 96  # of a band, so that it repays the reading of its weights
_BY_ELEMENT = (Cast, Dequantize, Formula, IntegerAdd, Narrow, Quantize, Table)


class _Stage(NamedTuple):
    """A node that can make a band of its output from bands of its inputs. Sizes are down."""

    node: Node
    taps: int = 1  # of the first input's window; any others are read row for row
    stride: int = 1
    padding: Shape | None = None  # None if it has no window


def _stage(node: Node) -> _Stage | None:
    operator, (x, *rest), shape = node.operator, node.inputs, node.outputs[0].shape
    kind = type(operator)
    if len(shape) != 4 or shape[0] != 1 or 0 in (*shape, *x.shape) or x.is_constant:
        return None
    if any(value.is_widened for value in rest):
        return None
    if kind in _BY_ELEMENT:
        is_local = all(value.shape == shape or value.shape[-2:-1] in ((), (1,)) for value in rest)
        return _Stage(node) if is_local and x.shape == shape else None
    if kind is Concat:
        return _Stage(node) if operator.axis % 4 == 1 else None
    if kind is Slice:
        return _Stage(node) if x.shape[2:] == shape[2:] and operator.step[2] == 1 else None
    if kind not in (Conv, IntegerConv, Pooling, Separable):
        return None
    rule = operator.depthwise.rule if kind is Separable else operator.rule
    taps = rule.kernel[0] if kind is Pooling else rest[0].shape[2]
    is_plain = rule.dilation[0] == 1 and rule.stride[0] <= taps > max(rule.padding[::2])
    has_weights = kind is Pooling or rest[0].is_constant
    if not (is_plain and has_weights and x.shape[2] >= 4 * taps):
        return None
    return _Stage(node, taps, rule.stride[0], rule.padding)


def _images(stage: _Stage) -> list[int]:
    """The places of the inputs that are cut into bands."""
    operator, inputs, (y,), _ = stage.node
    if stage.padding is None:
        return [i for i, x in enumerate(inputs) if len(x.shape) == 4 and x.shape[2] == y.shape[2]]
    residual = 5 if type(operator) is Separable else 3
    return [0, residual] if type(operator) is not Pooling and inputs[residual] else [0]


def _weight_bytes(stage: _Stage) -> int:
    node = stage.node
    if type(node.operator) is Conv and node.operator.tile:
        return int(node.inputs[1].type.nbytes * (node.operator.tile + 2) ** 2 // 9)
    return sum(value.type.nbytes for value in node.inputs if value.is_constant)


def cut_into_bands(graph: Graph, target: Target) -> Graph:
    # Threads share each band. One alone has the use of more than its own part of the cache.
    cache = target.cache_bytes * max(target.threads, 2)
    if all(node.outputs[0].type.nbytes <= cache for node in graph.nodes):
        return graph
    builder, start = Builder(target), 0
    builder.nodes += [node for node in graph.nodes if _is_stored(node)]
    nodes, most = (
        [node for node in graph.nodes if not _is_stored(node)],
        len(graph.nodes) + _MOST_STEPS,
    )
    last_use = {value: place for place, node in enumerate(nodes) for value in node.inputs}
    last_use |= dict.fromkeys(graph.outputs, len(nodes))
    while start < len(nodes):
        stages = _run_from(nodes, start, last_use, cache) if len(builder.nodes) < most else []
        if len(stages) < 2:
            builder.nodes.append(nodes[start])
            start += 1
            continue
        start += len(stages)
        made = [stage.node.outputs[0] for stage in stages]
        _Bands(builder, stages, cache // 4).make([y for y in made if last_use[y] >= start])
    return graph.with_nodes(builder.nodes)


def _is_stored(node: Node) -> bool:
    return node.outputs[0].is_constant and not node.outputs[0].is_widened


def _run_from(
    nodes: Sequence[Node], start: int, last_use: dict[Value, int], cache: int
) -> list[_Stage]:
    """It starts at a window, or at a concatenation that leads to one.

    It goes on while much is waiting to be read, and all its weights stay in the cache.
    """
    stages: list[_Stage] = []
    waiting: list[Value] = []
    weights = 0
    for place in range(start, min(start + _MOST_STAGES, len(nodes))):
        stage = _stage(nodes[place])
        if not stage or (weights := weights + _weight_bytes(stage)) > cache:
            break
        if not stages and stage.padding is None and type(stage.node.operator) is not Concat:
            break
        stages.append(stage)
        waiting = [y for y in (*waiting, *stage.node.outputs) if last_use.get(y, 0) > place]
        if sum(y.type.nbytes for y in waiting) <= cache:
            break
    # What must also exist whole is not read through a window, which would take a copy of it all.
    for place in reversed(range(len(stages))):
        x, is_last = stages[place].node.inputs[0], place == len(stages) - 1
        is_inner = any(x is stage.node.outputs[0] for stage in stages[:place])
        is_whole = is_inner and last_use[x] >= start + len(stages)
        if (is_whole and stages[place].taps > 1) or (
            is_last and type(stages[place].node.operator) is Slice
        ):
            del stages[place:]
    return stages if any(stage.padding is not None for stage in stages) else []


def _for_band(operator: Any, padding: Shape, is_first: bool) -> Any:
    if type(operator) is Separable:
        return replace(operator, depthwise=_for_band(operator.depthwise, padding, is_first))
    if type(operator) is Conv and not is_first:
        operator = replace(operator, overhang=(0, operator.overhang[1]))
    return replace(operator, rule=replace(operator.rule, padding=padding))


class _Bands:
    """Makes rows when they are first asked for."""

    def __init__(self, builder: Builder, stages: Sequence[_Stage], band_bytes: int) -> None:
        self._builder, self._band_bytes = builder, band_bytes
        self._stages = {stage.node.outputs[0]: stage for stage in stages}
        self._made = dict.fromkeys(self._stages, 0)
        self._bands: dict[Value, list[Value]] = {y: [] for y in self._stages}
        # Wherever some of a value's rows lie side by side, with the first of them.
        self._copies: dict[Value, list[tuple[int, Value]]] = {y: [] for y in self._stages}

    def make(self, results: Sequence[Value]) -> None:
        while left := [y for y in results if self._made[y] < y.shape[2]]:
            y = min(left, key=lambda y: self._made[y] / y.shape[2])
            self._add_band(y, y.shape[2])
        for y in results:
            self._builder.origin = self._stages[y].node.origin
            self._builder.add_as(y, Concat(2), *self._bands[y])

    def _height(self, stage: _Stage) -> int:
        """Of the largest band that it makes."""
        (y,), inputs = stage.node.outputs, [stage.node.inputs[i] for i in _images(stage)]
        largest = max(value.type.nbytes for value in (y, *inputs))
        bands = min(math.ceil(largest / self._band_bytes), _MOST_BANDS)
        return max(math.ceil(y.shape[2] / bands), math.ceil(_FEWEST_PIXELS / y.shape[3]))

    def _add_band(self, y: Value, wanted: int) -> None:
        """The next one, towards the row that is wanted."""
        stage, first = self._stages[y], self._made[y]
        operator, inputs = stage.node.operator, list(stage.node.inputs)
        end = min(wanted, first + self._height(stage))
        if type(operator) is Conv and operator.tile:  # its tiles stay where they are
            end += -(end + operator.overhang[0]) % operator.tile
        end = min(end, y.shape[2])
        spans = dict.fromkeys(_images(stage), (first, end))
        if stage.padding is not None:
            above, left, below, right = stage.padding
            top, height = first * stage.stride - above, inputs[0].shape[2]
            bottom = top + (end - first - 1) * stage.stride + stage.taps
            spans[0] = low, high = max(top, 0), min(bottom, height)
            padding = low - top, left, min(bottom - high, below), right
            operator = _for_band(operator, padding, first == 0)
        elif type(operator) is Slice:
            operator = replace(operator, shape=(*y.shape[:2], end - first, y.shape[3]))
        for place, span in spans.items():
            inputs[place] = self._rows(inputs[place], *span)
        self._builder.origin = stage.node.origin
        band = self._builder.add(operator, *inputs)
        self._made[y] = end
        self._bands[y].append(band)
        self._copies[y].append((first, band))

    def _rows(self, x: Value, first: int, end: int) -> Value:
        builder, stage = self._builder, self._stages.get(x)
        if not stage:
            return builder.part(x, 2, range(first, end))
        if type(operator := stage.node.operator) is Slice:  # a view, which needs no bands
            whole = self._rows(stage.node.inputs[0], first, end)
            return builder.add(
                replace(operator, shape=(*x.shape[:2], end - first, x.shape[3])), whole
            )
        while self._made[x] < end:
            self._add_band(x, end)
        builder.origin, parts, row = stage.node.origin, [], first
        while row < end:
            held = [(top + own.shape[2], top, own) for top, own in self._copies[x] if top <= row]
            bottom, top, own = max(held, key=lambda each: each[:2])
            parts.append(builder.part(own, 2, range(row - top, min(bottom, end) - top)))
            row = bottom
        if len(parts) == 1:
            return parts[0]
        self._copies[x].append((first, builder.add(Concat(2), *parts)))
        return self._copies[x][-1][1]
