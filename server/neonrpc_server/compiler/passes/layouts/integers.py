"""The operators of quantised graphs."""

import math
from typing import Any

from neonrpc._contract.operators import Dequantize, Quantize, as_image
from neonrpc._contract.tensors import INT8

from ....backend import native
from ...graph import Node
from ...integer_operators import Flip, IntegerAdd, IntegerConv, IntegerProduct, PackIntegers, Table
from .builder import Layouts, kernel, plain
from .convolution import (
    CHANNELS_LAST,
    channels_last,
    flops_of,
    image_of,
    residual_of,
    spread,
    windows_of,
)
from .products import leading_axes
from .views import View

_ELEMENTWISE = {
    Quantize: native.quantise_step,
    Dequantize: native.dequantise_step,
    IntegerAdd: native.integer_add_step,
    Table: native.table_step,
}


def _elementwise(layouts: Layouts, operator: Any, node: Node) -> View:
    """The result is laid out as the first operand is."""
    (x, *rest), (y,) = node.inputs, node.outputs
    # What must be turned is better turned as bytes.
    turns_first = type(operator) is Dequantize and y in layouts.planar
    order, count = None if turns_first else layouts[x].order(), math.prod(y.shape)
    operands = [layouts.optional(x, order), *map(layouts.optional, rest[:2])]
    if type(operator) is IntegerAdd:
        operands += [layouts.optional(rest[2], order), *map(layouts.optional, rest[3:])]
    if type(operator) is Flip:
        step = kernel(native.flip_step, x.dtype, y.dtype, count)
    else:
        step = kernel(_ELEMENTWISE[type(operator)], count)
    return layouts.compute(y.shape, step, *operands, order=order, dtype=y.dtype)


def _pack(layouts: Layouts, operator: PackIntegers, node: Node) -> View:
    weight, zero = (layouts[value] for value in node.inputs)
    rank, groups = len(weight.shape), operator.groups
    if operator.layout == "panels":  # each of a stack of matrices is a group
        groups, turn = math.prod(weight.shape[:-2]), (*range(rank - 2), rank - 1, rank - 2)
        zero = zero.expanded((*weight.shape[:-2], 1, weight.shape[-1]))
    else:
        turn, zero = (0, 2, 3, 1), zero.expanded((weight.shape[0], 1, 1, 1))
    packing = zero.size, weight.size // zero.size, groups, operator.layout == "depthwise"
    operands = layouts.dense(weight.transposed(turn)), layouts.dense(zero)
    size = native.integer_packed_bytes(packing)
    return layouts.compute(
        (size,), kernel(native.integer_pack_step, packing), *operands, dtype=INT8
    )


def _conv(layouts: Layouts, conv: IntegerConv, node: Node) -> View:
    (image, weight, bias, residual, *rest), (y,) = node.inputs, node.outputs
    x, shape, groups = image_of(layouts, image), as_image(y.shape), conv.rule.groups
    if is_depthwise := weight.type.layout == "depthwise":
        x, groups = spread(layouts, x, shape[1]), shape[1]
    x = channels_last(layouts, x)
    windows = windows_of(x, weight.shape[2:], conv.rule, shape)
    described = windows, shape[1], groups, y.dtype, plain(conv.activation)
    out = layouts.compute(
        shape,
        kernel(native.integer_conv_step, described, is_depthwise),
        *(x, layouts[weight], layouts.optional(bias), residual_of(layouts, residual)),
        *map(layouts.optional, rest),
        order=CHANNELS_LAST,
        dtype=y.dtype,
        flops=flops_of(weight.shape, shape),
    )
    return layouts.reshape(out, y.shape)


def _product(layouts: Layouts, product: IntegerProduct, node: Node) -> View:
    """A convolution along the rows, with a group for each of b's matrices."""
    (a, b, bias, residual, zero, scales, *rest), (y,) = node.inputs, node.outputs
    (own, shared), (*stacked, depth, columns) = leading_axes(y.shape, b.shape), b.shape
    order, groups = (*shared, *own, len(y.shape) - 1), math.prod(stacked)
    rows = math.prod(y.shape[axis] for axis in shared)
    x = layouts[a].expanded((*y.shape[:-1], depth)).transposed(order)
    x = layouts.rows(x, (rows, groups * depth))
    sweeps = (1, 1, 1, 1, 1, 0), (rows, rows, 1, 1, 1, 0)
    windows = 1, groups * depth, *sweeps, (0, 1, 0, x.strides[0])
    described = windows, groups * columns, groups, y.dtype, plain(product.activation)
    biases, factors = (
        layouts.dense(layouts[each].expanded((groups, columns))) if each else None
        for each in (bias, scales)
    )
    return layouts.compute(
        y.shape,
        kernel(native.integer_conv_step, described, False),
        *(x, layouts[b], biases, layouts.optional(residual, order), layouts[zero], factors),
        *map(layouts.optional, rest),
        order=order,
        dtype=y.dtype,
        flops=2 * x.size * columns,
    )


RULES: dict[type, Any] = {
    **dict.fromkeys((*_ELEMENTWISE, Flip), _elementwise),
    PackIntegers: _pack,
    IntegerConv: _conv,
    IntegerProduct: _product,
}
