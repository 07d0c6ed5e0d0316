"""Operators that only move data, and so may take any type."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.tensors import Shape, resolve_axis, with_extent
from ..._graph.builder import GraphBuilder, ZeroPadding, positions
from ..._graph.values import Known, Operand, Value
from ..node import Node


def _axes(given: Sequence[int], shape: Shape) -> list[int]:
    axes = [resolve_axis("one of the axes", axis, shape) for axis in given]
    if len(set(axes)) < len(axes):
        raise refuse("axes", given, "no axis twice")
    return axes


def _reshape(w: GraphBuilder, node: Node) -> Operand:
    x, shape = node[0], node.numbers(1, "shape")
    if not node.get("allowzero"):
        shape = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    if shape.count(-1) == 1:
        size, rest = math.prod(x.shape), -math.prod(shape)
        if not size and not rest:  # an empty axis on both sides leaves the others to decide
            size, rest = math.prod(filter(None, x.shape)), -math.prod(filter(None, shape))
        if rest and size % rest == 0:
            shape[shape.index(-1)] = size // rest
    return w.reshape(x, shape)


def _flatten(w: GraphBuilder, node: Node) -> Operand:
    shape, axis = node[0].shape, node.get("axis", 1)
    axis = axis if axis == len(shape) else resolve_axis("axis", axis, shape)
    return w.reshape(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _squeeze(w: GraphBuilder, node: Node) -> Operand:
    shape = node[0].shape
    axes = _axes(node.numbers(1, "axes"), shape)
    if not axes and node.optional(1) is None:
        axes = [axis for axis, extent in enumerate(shape) if extent == 1]
    return w.reshape(node[0], [extent for axis, extent in enumerate(shape) if axis not in axes])


def _unsqueeze(w: GraphBuilder, node: Node) -> Operand:
    shape, given = list(node[0].shape), node.numbers(1, "axes")
    for axis in sorted(_axes(given, (*shape, *[1] * len(given)))):
        shape.insert(axis, 1)
    return w.reshape(node[0], shape)


def _dropout(w: GraphBuilder, node: Node) -> tuple[Operand, Operand]:
    if any(node.numbers(2, "training_mode")) and node.numbers(1, "ratio") != [0]:
        raise InvalidArgument("it is in training mode; export the model in eval mode")
    return node[0], np.broadcast_to(
        np.ones((), bool if node.opset >= 10 else node[0].dtype), node[0].shape
    )


def _slice(w: GraphBuilder, node: Node) -> Operand:
    x, starts, ends = node[0], node.numbers(1, "starts"), node.numbers(2, "ends")
    axes = _axes(node.numbers(3, "axes") or range(len(starts)), x.shape)
    steps = node.numbers(4, "steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[axis]
        x = w.slice(x, axis, range(extent)[max(start, -extent) : end : step])
    return x


def flipped(w: GraphBuilder, x: Operand, axis: int) -> Operand:
    return w.slice(x, axis, range(x.shape[axis])[::-1])


def split(w: GraphBuilder, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise InvalidArgument(
            f"parts of {list(sizes)!s:.80} do not make an axis of {x.shape[axis]}"
        )
    ends = accumulate(sizes)
    return [w.slice(x, axis, range(end - size, end)) for size, end in zip(sizes, ends, strict=True)]


def _split(w: GraphBuilder, node: Node) -> tuple[Operand, ...]:
    x, count = node[0], len(node.outputs)
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    each = -(-x.shape[axis] // count)
    even = [each] * (count - 1) + [x.shape[axis] - each * (count - 1)]
    sizes = node.numbers(1, "split") or even
    if len(sizes) != count:
        raise refuse("split", sizes, f"a size for each of its {count} outputs")
    return tuple(split(w, x, axis, sizes))


def _pad(w: GraphBuilder, node: Node) -> Operand:
    x, pads = node[0], node.numbers(1, "pads")
    axes = _axes(node.numbers(3, "axes") or range(len(x.shape)), x.shape)
    mode, value = node.choice("mode", "constant", "reflect", "edge", "wrap"), node.optional(2)
    if len(pads) != 2 * len(axes):
        raise refuse("pads", pads, f"two numbers for each of {len(axes)} axes")
    if value is None or 0 in value.shape:
        value = np.array(node.get("value", 0), x.dtype)
    sides = np.zeros((2, len(x.shape)), np.int64)
    sides[:, axes] = np.reshape(pads, (2, -1))
    for axis, (before, after) in enumerate(sides.T.tolist()):
        extent = x.shape[axis]
        kept = range(extent)[max(-before, 0) : max(extent + min(after, 0), 0)]
        if extent + before + after < 0 or (
            not kept and extent + before + after and mode != "constant"
        ):
            raise refuse("pads", pads, f"no more to be cut than the input's {x.shape} has")
        if not kept:  # the cut on one side may go on into the padding of the other
            sides[:, axis] = extent + before + after, 0
        x = w.slice(x, axis, kept)
    source, sides = x, sides.clip(0)
    for axis, (before, after) in reversed(list(enumerate(sides.T.tolist()))):
        if before or after:
            x = w.concat(_padded(w, x, axis, before, after, mode, w.reshape(value, ())), axis)
    is_zero = mode == "constant" and not isinstance(value, Value) and not value.any()
    if is_zero and isinstance(x, Value) and x is not source:
        w.paddings[x.number] = ZeroPadding(source, *sides.tolist())
    return x


def _padded(
    w: GraphBuilder, x: Operand, axis: int, before: int, after: int, mode: str, value: Operand
) -> list[Operand]:
    if mode == "constant":
        ends = [w.expand(value, with_extent(x.shape, axis, count)) for count in (before, after)]
        return [ends[0], x, ends[1]]
    extent = x.shape[axis]
    places = [positions(before) - before, positions(after) + extent]
    if mode == "edge" or extent == 1:
        places = [each.clip(0, extent - 1) for each in places]
    elif mode == "wrap":
        places = [each % extent for each in places]
    else:
        places = [extent - 1 - abs(each % (2 * extent - 2) - (extent - 1)) for each in places]
    return [w.take(x, axis, places[0]), x, w.take(x, axis, places[1])]


def _tile(w: GraphBuilder, node: Node) -> Operand:
    x, repeats = node[0], node.numbers(1, "repeats")
    if len(repeats) != len(x.shape):
        raise refuse("repeats", repeats, f"a number for each axis of {x.shape}")
    for axis, count in enumerate(repeats):
        if count != 1:
            apart = (*x.shape[:axis], 1, *x.shape[axis:])
            y = w.expand(w.reshape(x, apart), with_extent(apart, axis, count))
            x = w.reshape(y, with_extent(x.shape, axis, count * x.shape[axis]))
    return x


def _depth_to_space(w: GraphBuilder, node: Node) -> Operand:
    (batch, depth, height, width), block = node[0].shape, node.get("blocksize")
    channels = depth // block**2
    if node.choice("mode", "DCR", "CRD") == "DCR":
        parts, order = (block, block, channels), (0, 4, 1, 5, 2, 3)
    else:
        parts, order = (channels, block, block), (0, 4, 2, 5, 3, 1)
    # Channels last, as the convolutions around it have them.
    y = w.transpose(w.reshape(node[0], (batch, *parts, height, width)), order)
    return w.transpose(w.reshape(y, (batch, height * block, width * block, channels)), (0, 3, 1, 2))


def _space_to_depth(w: GraphBuilder, node: Node) -> Operand:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    y = w.reshape(node[0], (batch, channels, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    shape = batch, channels * block**2, height // block, width // block
    return w.reshape(w.transpose(y, order), shape)


def _shape(w: GraphBuilder, node: Node) -> Operand:
    return np.array(node[0].shape[node.get("start") : node.get("end")], np.int64)


RULES: dict[str, Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]] = {
    "Concat": lambda w, node: w.concat(node.operands, node.get("axis")),
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": lambda w, node: w.expand(node[0], node.numbers(1, "shape")),
    "Flatten": _flatten,
    "Identity": lambda w, node: node.inputs[0],
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda w, node: np.array(math.prod(node[0].shape), np.int64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda w, node: w.transpose(
        node[0], node.get("perm") or range(len(node[0].shape))[::-1]
    ),
    "Unsqueeze": _unsqueeze,
}
