"""Functions of each element, and along an axis. A result is laid out as its operand is."""

import math
from typing import Any

from neonrpc._contract.functions import ARITY
from neonrpc._contract.operators import Reduce, Softmax

from ....backend import native
from ...graph import Node
from ...operators import AddBias, Cast, Formula
from .builder import Layouts, kernel, plain
from .views import View


def _formula(layouts: Layouts, formula: Formula, node: Node) -> View:
    shape, given = node.outputs[0].shape, [layouts[value] for value in node.inputs]
    slots = {operand: slot for slot, operand in enumerate(dict.fromkeys(given))}
    lead = max(slots, key=lambda each: (each.size, not each.is_constant)).expanded(shape)
    order = tuple(range(len(shape))) if lead.repeats else lead.order()
    inner = [axis for axis in order if shape[axis] > 1][-1:]

    def arranged(operand: View) -> View:
        whole = operand.expanded(shape)
        # Transposing first is faster than gathering an element at a time.
        if inner and whole.strides[inner[0]] > 1 and operand.size >= 256:
            padded = operand.expanded((1,) * (len(shape) - len(operand.shape)) + operand.shape)
            whole = layouts.dense(padded, order).expanded(shape)
        return whole.transposed(order)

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
    operands = list(map(arranged, slots))
    strides = [operand.strides for operand in operands]
    step = kernel(native.formula_step, operands[0].shape, strides, instructions)
    return layouts.compute(shape, step, *operands, order=order)


def _cast(layouts: Layouts, operator: Cast, node: Node) -> View:
    x = layouts[node.inputs[0]]
    order, widen = x.order(), kernel(native.widen_step, x.size)
    return layouts.compute(x.shape, widen, layouts.dense(x, order), order=order)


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
        reduce = kernel(native.reduce_step, operator.kind, outer, length, inner)
        x = layouts.compute(shape, reduce, layouts.dense(x, order), order=order)
    return x


RULES: dict[type, Any] = {
    Formula: _formula,
    Cast: _cast,
    AddBias: _add_bias,
    Softmax: _softmax,
    Reduce: _reduce,
}
