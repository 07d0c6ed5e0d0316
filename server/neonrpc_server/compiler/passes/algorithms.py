"""Chooses Winograd's algorithm where it is quicker, and nothing that follows magnifies its error.

That error is a share of a tile's largest value. So a dark pixel beside a bright one has few right
digits, and may come out below zero.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from neonrpc._contract.operators import (
    Cast,
    Convolve,
    Exact,
    Movement,
    Quantize,
    Softmax,
    Suppress,
    TopK,
)
from neonrpc._contract.tensors import FLOAT32, Shape

from ..graph import ABSENT, Builder, Graph, Node, Value
from ..operators import Cell, Conv, Formula, Narrow, Product, WinogradTransform
from ..target import Target
from .fold import is_mild_scale

_PANEL, _FEWEST_CHANNELS = 16, 8
# Of a value from a board's memory, in multiply-adds. A Pi 4 and a Pi 5 come out much the same.
_PRICE_OF_MOVING = 6
_LIGHT_BYTES = 640 << 10  # of weights that stay in a Pi 4's cache
_LONGEST_GATE = 8  # in nodes
# These have no bound on their slope.
_STEEP = {"sqrt", "log", "pow", "thresholded_relu"}
# These keep a small input's error, while the size of a large one is lost or swamps all others.
_SQUASHING = {
    "exp",
    "sin",
    "cos",
    "tanh",
    "sigmoid",
    "erf",
    "softsign",
    "scaled_tanh",
    "hard_sigmoid",
    "floor",
    "ceil",
    "round",
    "sign",
}
_DECIDING = (Softmax, Cell, Exact, Quantize, TopK, Suppress)


def may_use_winograd(rule: Convolve, weight: Shape, stride: int = 1) -> bool:
    is_plain = rule.dilation == (1, 1) and rule.groups == 1
    return is_plain and weight[2:] == (3, 3) and rule.stride == (stride, stride)


def choose_algorithms(graph: Graph, target: Target) -> Graph:
    tiles = {node.outputs[0]: _quickest_tile(node) for node in graph.nodes if _is_open(node)}
    magnified = _magnified(graph) if any(tiles.values()) else set()
    builder = Builder(target)
    for node in graph.nodes:
        if type(conv := node.operator) is Conv:
            (y,), builder.origin = node.outputs, node.origin
            tile = conv.tile or (0 if y in magnified else tiles.get(y, 0))
            transform = WinogradTransform(tile, conv.rule.stride[0])
            inputs = *node.inputs[:4], builder.add(transform, node.inputs[1]) if tile else ABSENT
            overhang = (
                tuple([int(-extent % tile > 1) for extent in y.shape[2:]]) if tile else (0, 0)
            )
            conv = Conv(conv.rule, conv.activation, tile, conv.dtype, overhang)
            node = Node(conv, inputs, (y,), node.origin)
        builder.nodes.append(node)
    return replace(graph, nodes=builder.nodes)


def _is_open(node: Node) -> bool:
    if type(conv := node.operator) is not Conv or conv.tile is not None:
        return False
    weight = node.inputs[1]
    is_plain = weight.type.layout == "filter" and weight.dtype == conv.dtype
    is_image = len(node.outputs[0].shape) == 4 and weight.shape[1] >= _FEWEST_CHANNELS
    return (
        is_plain and is_image and any(may_use_winograd(conv.rule, weight.shape, s) for s in (1, 2))
    )


def _quickest_tile(node: Node) -> int:
    """By the shapes alone, so that every machine gives the same bits."""
    (outputs, inputs), image = node.inputs[1].shape[:2], node.outputs[0].shape[2:]
    wide_in, wide_out = (_PANEL * math.ceil(count / _PANEL) for count in (inputs, outputs))
    stride, dtype = node.operator.rule.stride[0], node.operator.dtype

    def moved(matrices: int, blocks: float, scratch: int) -> float:
        """Heavy weights are read again for each block, and push its scratch out of the cache."""
        weights = matrices * inputs * wide_out
        is_light = weights * dtype.itemsize <= _LIGHT_BYTES
        return _PRICE_OF_MOVING * (weights if is_light else weights * math.ceil(blocks) + scratch)

    def cost(tile: int) -> float:  # roughly, in multiply-adds
        if not tile:
            patches = math.prod(image) * 9 * inputs
            return patches * (wide_out + 3) + moved(9, math.prod(image) / 120, 2 * patches)
        side, counts = (tile - 1) * stride + 3, [math.ceil(extent / tile) for extent in image]
        # Up to two outputs of overhang are not computed; see native/kernels/conv2d/winograd.cpp.
        positions = math.prod(
            count * side - stride * min(count * tile - extent, 2)
            for count, extent in zip(counts, image, strict=True)
        )
        ragged = _PANEL * sum(count % _PANEL > 0 for count in (inputs, outputs))
        transforms = (5 + tile // stride) * (wide_in + wide_out + ragged) + 16
        return float(
            positions * inputs * wide_out
            + math.prod(counts) * side**2 * transforms
            + moved(
                (tile + 2) ** 2, math.prod(counts) / 64, 5 * positions * (wide_in + wide_out) // 2
            )
        )

    return min([0, 2, 4, 6] if stride == 1 and dtype == FLOAT32 else [0, 2, 4], key=cost)


def _functions(node: Node) -> set[str]:
    if type(node.operator) is Formula:
        return {term.kind for term in node.operator.terms if term}
    return {node.operator.activation.kind} if type(node.operator) in (Conv, Product) else set()


def _is_mild(factor: Value, function: str) -> bool:
    return factor.range is not None and is_mild_scale(factor.range, function)


def _squashes(node: Node) -> bool:
    if type(node.operator) is Cast:
        return bool(node.outputs[0].dtype != FLOAT32)
    if type(node.operator) in _DECIDING:
        return True
    terms = node.operator.terms if type(node.operator) is Formula else ()
    clips = any(term and term.kind == "clip" and term.beta - term.alpha < 1e30 for term in terms)
    return clips or not _functions(node).isdisjoint(_SQUASHING)


def _gates(graph: Graph) -> set[Value]:
    """Functions of x whose only use is to multiply x, which so keeps its size: SiLU's sigmoid."""
    uses, gates = graph.uses(), set[Value]()
    chains: dict[Value, tuple[Value, tuple[Value, ...]]] = {}  # each from an x, with its links
    squashing = {node.outputs[0] for node in graph.nodes if _squashes(node)}
    for operator, inputs, (y, *_), _ in graph.nodes:
        if type(operator) is not Formula:
            continue
        sources = [chains.get(x, (x, ())) for x in inputs if not x.is_constant]
        if len({start for start, _ in sources}) != 1:
            continue
        links = tuple(link for _, own in sources for link in own)
        if len(sources) == 2 and operator.function and operator.function.kind == "mul":
            # One side must be x itself, or a multiple of it.
            gates.update(links if any(squashing.isdisjoint(own) for _, own in sources) else ())
        elif uses[y] == 1 and len(links) < _LONGEST_GATE:
            chains[y] = sources[0][0], (*links, y)
    return gates


def _magnified(graph: Graph) -> set[Value]:
    """The values whose error may grow beyond its share of the largest."""
    steep: list[Value] = []
    squashed: list[Value] = []
    gains: set[Value] = set()  # quotients and powers, which may be vast just where data is dark
    gates = _gates(graph)
    for node in graph.nodes:
        operator, inputs, functions = node.operator, node.inputs, _functions(node)
        divides = "div" in functions and not (operator.function and _is_mild(inputs[1], "div"))
        multiplies = not functions.isdisjoint(("mul", "fma"))
        has_gain = not gains.isdisjoint(inputs) or (
            multiplies and not all(_is_mild(value, "mul") for value in inputs if value.is_constant)
        )
        if divides or functions & _STEEP or (multiplies and has_gain):
            steep += node.outputs
        if _squashes(node) and node.outputs[0] not in gates:
            squashed += node.outputs if type(operator) in (Conv, Product) else inputs
        if (
            divides
            or "pow" in functions
            or (has_gain and isinstance(operator, Cast | Formula | Movement | Narrow))
        ):
            gains.update(node.outputs)

    def keeps_the_dark(node: Node) -> bool:
        """After a bias, no result is so small that the error would swamp it."""
        if type(node.operator) not in (Conv, Product):
            return type(node.operator) is not Cell
        bias = node.inputs[2]
        return not bias or (bias.range is not None and bias.range.largest == 0)

    return _upstream(graph, steep, lambda node: True) | _upstream(graph, squashed, keeps_the_dark)


def _upstream(graph: Graph, ends: Iterable[Value], passes: Callable[[Node], bool]) -> set[Value]:
    """`ends`, and all that reaches them through nodes that pass, at this step or an earlier one."""
    sources = {v: node.inputs for node in graph.nodes if passes(node) for v in node.outputs}
    for back in range(1, graph.states + 1):
        sources[graph.inputs[-back]] = (graph.outputs[-back],)
    found, waiting = set(), list(ends)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += sources.get(value, ())
    return found
