"""Operators that only move data. Most give views, and are free until a kernel needs a copy."""

import math
from typing import Any

from neonrpc._contract.operators import Concat, Expand, Slice, Transpose
from neonrpc._contract.tensors import check_axes

from ....backend import native
from ...graph import Node
from ...operators import Contiguous, Reshape, Resize, Take
from .builder import Layouts, kernel
from .views import View, view


def _reshape(layouts: Layouts, operator: Reshape, node: Node) -> View:
    return layouts.reshape(layouts[node.inputs[0]], node.outputs[0].shape)


def _transpose(layouts: Layouts, operator: Transpose, node: Node) -> View:
    return layouts[node.inputs[0]].transposed(operator.axes)


def _expand(layouts: Layouts, operator: Expand, node: Node) -> View:
    return layouts[node.inputs[0]].expanded(node.outputs[0].shape)


def _contiguous(layouts: Layouts, operator: Contiguous, node: Node) -> View:
    return layouts.dense(layouts[node.inputs[0]])


def _slice(layouts: Layouts, operator: Slice, node: Node) -> View:
    x = layouts[node.inputs[0]]
    skipped = sum([start * stride for start, stride in zip(operator.start, x.strides, strict=True)])
    strides = [step * stride for step, stride in zip(operator.step, x.strides, strict=True)]
    return view(x.buffer, operator.shape, strides, x.offset + skipped)


def _concat(layouts: Layouts, operator: Concat, node: Node) -> View:
    parts = [layouts[value] for value in node.inputs]
    return layouts.concat(parts, operator.axis % len(parts[0].shape)) if parts[1:] else parts[0]


def _take(layouts: Layouts, operator: Take, node: Node) -> View:
    shape, indices = node.outputs[0].shape, layouts.optional(node.inputs[1])
    axis = operator.axis % len(shape)
    x, order, outer, inner = layouts.around(layouts[node.inputs[0]], axis)
    take = kernel(native.take_step, x.dtype, outer, x.shape[axis], inner, shape[axis])
    return layouts.compute(shape, take, x, indices, order=order, dtype=x.dtype)


def _resize(layouts: Layouts, operator: Resize, node: Node) -> View:
    x, axis, size = layouts[node.inputs[0]], operator.axis, operator.size
    # The layout is kept if the two axes are neighbours in it.
    order, image = x.order(), x.shape[axis : axis + 2]
    if order[order.index(axis) :][:2] != (axis, axis + 1):
        order = tuple(sorted(order))
    place = order.index(axis)
    planes, channels = (
        math.prod(x.shape[i] for i in axes) for axes in (order[:place], order[place + 2 :])
    )
    longest = max(image[0], size[0]), max(image[1], size[1]) * max(channels, 1)
    check_axes("the longest column and row", longest)
    down, across = zip(image, size, operator.scale, strict=True)
    resize = kernel(native.resize_step, (planes, channels, down, across, operator.rules), x.dtype)
    shape = node.outputs[0].shape
    return layouts.compute(shape, resize, layouts.dense(x, order), order=order, dtype=x.dtype)


RULES: dict[type, Any] = {
    Reshape: _reshape,
    Transpose: _transpose,
    Expand: _expand,
    Contiguous: _contiguous,
    Slice: _slice,
    Concat: _concat,
    Take: _take,
    Resize: _resize,
}
