"""Matrix products, and the packing of weights."""

import math
from typing import Any

from neonrpc._contract.tensors import FLOAT32, DType, Shape

from ....backend import native
from ...graph import Node, Value
from ...operators import Pack, Product
from .builder import Layouts, kernel, plain
from .views import View


def pack_panels(layouts: Layouts, weight: View, dtype: DType = FLOAT32) -> View:
    """From [..., depth, columns]."""
    *batch, depth, columns = weight.shape
    stack = layouts.reshape(weight, (math.prod(batch), depth, columns))
    if not stack.runs_along(2) and stack.strides[1] != 1:
        stack = layouts.dense(stack)
    strides = (*stack.strides[:2], 1 if stack.runs_along(2) else stack.strides[2])
    size = stack.shape[0] * native.packed_bytes(depth, columns, dtype) // dtype.itemsize
    pack = kernel(native.pack_step, stack.shape, strides, dtype)
    return layouts.compute((size,), pack, stack, dtype=dtype)


def pack(layouts: Layouts, operator: Pack, weight: View) -> View:
    if operator.layout == "panels":
        return pack_panels(layouts, weight, operator.dtype)
    if operator.layout == "depthwise":
        taps = layouts.reshape(layouts.dense(weight.transposed((1, 2, 3, 0))), (weight.size,))
        if operator.dtype == FLOAT32:
            return taps
        narrow = kernel(native.narrow_step, taps.shape, [taps.strides])
        return layouts.compute(taps.shape, narrow, taps, dtype=operator.dtype)
    groups, depth = operator.groups, math.prod(weight.shape[1:])
    patches = layouts.rows(
        weight.transposed((0, 2, 3, 1)), (groups, weight.shape[0] // groups, depth)
    )
    return pack_panels(layouts, patches.transposed((0, 2, 1)), operator.dtype)


def matrices(layouts: Layouts, weight: Value, reads_in_place: bool = False) -> View:
    """Weights that are not constant are packed at each run, unless they are to be read in place."""
    if weight.type.layout or reads_in_place:
        return layouts.dense(layouts[weight])
    return pack_panels(layouts, layouts[weight])


def leading_axes(result: Shape, b: Shape) -> tuple[list[int], list[int]]:
    """Those along which b differs, and the rest. They join a's rows, so no matrix is read twice."""
    own = [axis for axis, extent in enumerate(b[:-2], len(result) - len(b)) if extent != 1]
    return own, [axis for axis in range(len(result) - 1) if axis not in own]


def _product(layouts: Layouts, product: Product, node: Node) -> View:
    (a, b, bias, residual), shape = node.inputs, node.outputs[0].shape
    (own, shared), (*stacked, depth, columns) = leading_axes(shape, b.shape), b.shape
    order, rows = (*own, *shared, len(shape) - 1), math.prod(shape[axis] for axis in shared)
    x = layouts[a].expanded((*shape[:-1], depth)).transposed(order)
    x = layouts.rows(x, (math.prod(stacked), rows, depth))
    # For one row, packing would take as long as the product.
    in_place = rows <= 1 and not b.type.layout and layouts[b].is_dense()
    step = kernel(
        native.product_step,
        x.dtype,
        x.shape,
        (*x.strides[:2], 1),
        columns,
        not in_place,
        b.dtype,
        plain(product.activation),
    )
    weights = matrices(layouts, b, in_place)
    extras = layouts.optional(bias), layouts.optional(residual, order)
    return layouts.compute(
        shape, step, x, weights, *extras, order=order, dtype=x.dtype, flops=2 * x.size * columns
    )


def _pack(layouts: Layouts, operator: Pack, node: Node) -> View:
    return pack(layouts, operator, layouts[node.inputs[0]])


RULES: dict[type, Any] = {Product: _product, Pack: _pack}
