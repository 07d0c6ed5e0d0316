"""Functions of each element, and along an axis. A result is laid out as its operand is."""

import math
from collections.abc import Collection
from typing import Any

from neonrpc._contract.functions import ARITY
from neonrpc._contract.operators import Cast, CumSum, Exact, Reduce, Require, Softmax, Where
from neonrpc._contract.tensors import FLOAT32, Shape

from ....backend import native
from ...graph import KEPT_NAME, Node
from ...operators import AddBias, Formula, Narrow, Widen
from .builder import Layouts, kernel, new_view, plain
from .views import View


def _side_by_side(
    layouts: Layouts, given: Collection[View], shape: Shape
) -> tuple[list[View], Shape]:
    """Views of one shape, with their axes in the order that the largest has in memory."""
    lead = max(given, key=lambda each: (each.size, not each.is_constant)).expanded(shape)
    order = tuple(range(len(shape))) if lead.repeats else lead.order()
    inner = [axis for axis in order if shape[axis] > 1][-1:]

    def arranged(operand: View) -> View:
        whole = operand.expanded(shape)
        # Transposing first is faster than gathering an element at a time.
        if inner and whole.strides[inner[0]] > 1 and operand.size >= 256:
            padded = operand.expanded((1,) * (len(shape) - len(operand.shape)) + operand.shape)
            whole = layouts.dense(padded, order).expanded(shape)
        return whole.transposed(order)

    return list(map(arranged, given)), order


def _formula(layouts: Layouts, formula: Formula, node: Node) -> View:
    shape, given = node.outputs[0].shape, [layouts[value] for value in node.inputs]
    slots = {operand: slot for slot, operand in enumerate(dict.fromkeys(given))}
    stack: list[int] = []
    instructions, upcoming = [], iter(given)
    for term in formula.terms:
        if term is None:
            stack.append(slots[next(upcoming)])
            continue
        arity = ARITY.get(term.kind, 1)
        stack, sources = stack[:-arity], stack[-arity:]
        # Live temporaries are numbered in stack order, so the next one up is free.
        stack.append(len(slots) + sum([slot >= len(slots) for slot in stack]))
        instructions.append((*plain(term), stack[-1], sources))
    operands, order = _side_by_side(layouts, slots, shape)
    strides = [operand.strides for operand in operands]
    step = kernel(native.formula_step, formula.dtype, operands[0].shape, strides, instructions)
    return layouts.compute(shape, step, *operands, order=order, dtype=formula.dtype)


def _typed(layouts: Layouts, operator: Cast | Narrow | Widen | Exact | Where, node: Node) -> View:
    (y,), given = node.outputs, [layouts[value] for value in node.inputs]
    operands, order = _side_by_side(layouts, given, y.shape)
    dtype, shape, strides = given[0].dtype, operands[0].shape, [each.strides for each in operands]
    match operator:
        case Exact():
            step = kernel(native.exact_step, operator.function, dtype, shape, strides)
        case Where():
            step = kernel(native.where_step, y.dtype, shape, strides)
        case Narrow():
            step = kernel(native.narrow_step, shape, strides)
        case Cast() | Widen():
            step = kernel(native.cast_step, dtype, y.dtype, shape, strides)
    if type(operator) is not Widen:
        return layouts.compute(y.shape, step, *operands, order=order, dtype=y.dtype)
    out = new_view(y.shape, y.dtype, order=order)  # no constant, so that its step runs at each call
    layouts.add(step, operands, [out])
    return out


def _require(layouts: Layouts, operator: Require, node: Node) -> View:
    x = layouts.dense(layouts[node.inputs[0]])
    step = kernel(native.require_step, x.size, operator.fault[:KEPT_NAME])
    return layouts.compute(x.shape, step, x, dtype=x.dtype)


def _add_bias(layouts: Layouts, operator: AddBias, node: Node) -> View:
    shape = node.outputs[0].shape
    add = kernel(native.add_bias_step, shape[0], math.prod(shape[1:]), operator.start, operator.end)
    return layouts.compute(shape, add, *map(layouts.optional, node.inputs))


def _softmax(layouts: Layouts, operator: Softmax, node: Node) -> View:
    shape = node.outputs[0].shape
    axis = operator.axis % len(shape)
    x, order, outer, inner = layouts.around(layouts[node.inputs[0]], axis)
    softmax = kernel(native.softmax_step, outer, shape[axis], inner)
    return layouts.compute(shape, softmax, x, order=order)


def _reduce(layouts: Layouts, operator: Reduce, node: Node) -> View:
    """Takes one pass for each run of the axes that are neighbours in memory."""
    x = layouts[node.inputs[0]]
    left = {axis % len(x.shape) for axis in operator.axes}
    while left := {axis for axis in left if x.shape[axis] != 1}:
        order = x.order()
        moving = [axis for axis in order if x.shape[axis] != 1]
        last = first = max(place for place, axis in enumerate(moving) if axis in left)
        while first > 0 and moving[first - 1] in left:
            first -= 1
        run = moving[first : last + 1]
        outer, length, inner = (
            math.prod(x.shape[i] for i in axes)
            for axes in (moving[:first], run, moving[last + 1 :])
        )
        shape = tuple(1 if axis in run else extent for axis, extent in enumerate(x.shape))
        if x.dtype == FLOAT32 and operator.kind != "product":
            reduce = kernel(native.reduce_step, operator.kind, outer, length, inner)
        else:
            function = {"sum": "add", "product": "mul"}.get(operator.kind, operator.kind)
            reduce = kernel(native.typed_reduce_step, function, x.dtype, (outer, length, inner))
        x = layouts.compute(shape, reduce, layouts.dense(x, order), order=order, dtype=x.dtype)
    return x


def _cum_sum(layouts: Layouts, operator: CumSum, node: Node) -> View:
    shape = node.outputs[0].shape
    axis = operator.axis % len(shape)
    x, order, outer, inner = layouts.around(layouts[node.inputs[0]], axis)
    step = kernel(native.running_sum_step, x.dtype, (outer, shape[axis], inner))
    return layouts.compute(shape, step, x, order=order, dtype=x.dtype)


RULES: dict[type, Any] = {
    Formula: _formula,
    **dict.fromkeys((Cast, Narrow, Widen, Exact, Where), _typed),
    CumSum: _cum_sum,
    Require: _require,
    AddBias: _add_bias,
    Softmax: _softmax,
    Reduce: _reduce,
}
