"""Joins what prepares a picture into one pass over it. It changes no bit.

    Picture, Resize, Slice, Transpose, Cast, Formula  ->  Picture

A byte has only 256 values, so a formula of it and of constants by channel becomes a table.
"""

from dataclasses import replace

import numpy as np

from neonrpc._contract.operators import Cast, Slice, Transpose
from neonrpc._contract.tensors import FLOAT32, UINT8

from ..graph import ABSENT, Builder, Graph, Node, Value
from ..operators import Formula, Resize
from ..sensor_operators import Picture, Span
from ..target import Target

_MOST_CHANNELS = 4


def fuse_pictures(graph: Graph, target: Target) -> Graph:
    builder, uses = Builder(target), graph.uses()
    pictures: dict[Value, tuple[Node, list[Node]]] = {}  # with the nodes that each stands for

    def finish(y: Value) -> None:
        picture, parts = pictures.pop(y)
        builder.nodes += [picture] if parts[1:] else parts

    for node in graph.nodes:
        builder.origin, fused = node.origin, None
        x, *others = {value for value in node.inputs if not value.is_constant} or [ABSENT]
        if x in pictures and not others and uses[x] == node.inputs.count(x):
            fused = _absorbed(builder, pictures[x][0], node)
        if fused:
            pictures[node.outputs[0]] = fused, [*pictures.pop(x)[1], node]
            continue
        for value in pictures.keys() & node.inputs:
            finish(value)
        if not others and (fused := _begun(builder, x, node)):
            pictures[node.outputs[0]] = fused, [node]
        else:
            builder.nodes.append(node)
    for value in list(pictures):
        finish(value)
    return graph.with_nodes(builder.nodes)


def _begun(builder: Builder, x: Value, node: Node) -> Node | None:
    """The node as a Picture, if it can be one."""
    if type(node.operator) is Picture:
        return node
    if x.dtype != UINT8 or len(x.shape) != 4 or 0 in x.shape or x.shape[3] > _MOST_CHANNELS:
        return None
    unchanged = Picture(x.shape[1:3], Picture.whole(x.shape[1:3]))
    return _absorbed(builder, Node(unchanged, (x, ABSENT), (x,), node.origin), node)


def _absorbed(builder: Builder, first: Node, node: Node) -> Node | None:
    (x, table), (y,), operator = first.inputs, first.outputs, node.operator
    picture: Picture | None = first.operator
    assert picture
    match operator:
        case Resize():
            picture = _scaled(picture, operator)
        case Slice():
            picture = _cropped(picture, operator, y)
        case Picture():
            picture = _padded(picture, operator)
        case Transpose() if not picture.channels_first:
            is_to_planes = tuple(axis % 4 for axis in operator.axes) == (0, 3, 1, 2)
            picture = replace(picture, channels_first=True) if is_to_planes else None
        case Cast("float32"):
            picture = replace(picture, dtype=FLOAT32)
        case Formula() if _is_by_channel(picture, node, y):
            table = _table(builder, node, y, table, picture.channels(x.shape))
        case _:
            return None
    return Node(picture, (x, table), node.outputs, first.origin) if picture else None


def _height_axis(picture: Picture) -> int:
    return 2 if picture.channels_first else 1


def _is_padded(picture: Picture) -> bool:
    return any(span.count < span.total for span in picture.spans)


def _scaled(picture: Picture, resize: Resize) -> Picture | None:
    mode, _, _, like, antialias, *_ = resize.rules
    # Other filters, and one that leaves the width alone, do not round as Picture does.
    has_two_taps = mode == "bilinear" and not antialias and like != "pillow"
    if not has_two_taps or resize.size[1] == picture.size[1] or picture.dtype != UINT8:
        return None
    is_whole = not picture.resize and picture.spans == Picture.whole(picture.size)
    if not is_whole or resize.axis != _height_axis(picture):
        return None
    return replace(picture, resize=resize, spans=Picture.whole(resize.size))


def _cropped(picture: Picture, crop: Slice, y: Value) -> Picture | None:
    axis = _height_axis(picture)
    others = [i for i in range(4) if i not in (axis, axis + 1)]
    if (
        _is_padded(picture)
        or max(crop.step) > 1
        or any(crop.shape[i] != y.shape[i] for i in others)
    ):
        return None
    parts = zip(picture.spans, crop.start[axis:], crop.shape[axis:], strict=False)
    return replace(picture, spans=tuple(Span(s.first + start, n, 0, n) for s, start, n in parts))


def _padded(picture: Picture, pad: Picture) -> Picture | None:
    if _is_padded(picture) or picture.channels_first:
        return None
    pairs = zip(picture.spans, pad.spans, strict=True)
    spans = tuple(outer._replace(first=inner.first) for inner, outer in pairs)
    return replace(picture, spans=spans, fill=pad.fill)


def _is_by_channel(picture: Picture, formula: Node, y: Value) -> bool:
    channel = -3 if picture.channels_first else -1
    return formula.outputs[0].shape == y.shape and all(
        extent == 1 or axis == channel
        for constant in formula.inputs
        if constant is not y
        for axis, extent in enumerate(constant.shape, -len(constant.shape))
    )


def _table(builder: Builder, formula: Node, y: Value, so_far: Value, channels: int) -> Value:
    levels = so_far or builder.constant(np.tile(np.arange(256, dtype=FLOAT32), (channels, 1)))
    inputs = [
        levels if value is y else builder.reshape(value, (max(value.shape, default=1), 1))
        for value in formula.inputs
    ]
    return builder.add(formula.operator, *inputs)
