"""Arithmetic on bounded tensors. What is not in use is computed too, and kept out of the rest."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..._contract.tensors import (
    FLOAT32,
    broadcast,
    resolve_axis,
)
from ..._graph.builder import GraphBuilder
from ..._graph.values import Bounded, Known, Value
from ..lower import elementwise, masks, transcendental
from ..node import Node
from .lengths import (
    Tensor,
    bounded,
    count,
    extreme,
    masked,
    on_padded,
    only_first,
    required,
    side_by_side,
    tensor,
    unsupported_here,
)

_ELEMENTWISE = {
    *elementwise.RULES,
    *masks.RULES,
    *transcendental.RULES,
    "Cast",
    "CastLike",
    "Identity",
} - {"Trilu"}
_MAY_NOT_BE_ZERO = {"Div": 1, "Mod": 1, "Pow": 0}  # this input, if it is an integer
_BY_BATCH = ("AveragePool", "BatchNormalization", "Conv", "GlobalAveragePool", "MaxPool")
_REDUCTIONS = (
    "ArgMax",
    "ArgMin",
    "ReduceL1",
    "ReduceL2",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
)


def _elementwise(w: GraphBuilder, node: Node) -> Tensor:
    given = node.inputs[:1] if node.operator == "CastLike" else node.inputs
    places = [place for place, x in enumerate(given) if x is not None]
    operands, axis, length = side_by_side(w, [tensor(node, place) for place in places])
    if (place := _MAY_NOT_BE_ZERO.get(node.operator)) is not None and operands[0].dtype != FLOAT32:
        whole = w.expand(operands[place], broadcast([x.shape for x in operands]))
        operands[place] = masked(w, Bounded(whole, axis, length), 1)
    ready = dict(zip(places, operands, strict=True))
    return bounded(w, on_padded(w, node, *map(ready.get, range(len(given))))[0], axis, length)


def _by_rows(w: GraphBuilder, node: Node) -> Tensor:
    x = only_first(node)
    if node.operator == "MatMul":
        is_apart = x.axis < len(x.shape) - 1 and len(node[1].shape) == 2
    else:
        has_rows = (
            node.operator == "Gemm"
            and (bias := node.optional(2)) is not None
            and math.prod(bias.shape[:-1]) > 1
        )
        is_apart = x.axis == 0 and not node.get("transA") and not has_rows
    if not is_apart:
        raise unsupported_here()
    return bounded(w, on_padded(w, node)[0], x.axis, x.length)


def _softmax(w: GraphBuilder, node: Node) -> Tensor:
    x = only_first(node)
    axis = resolve_axis("axis", node.get("axis", -1 if node.opset >= 13 else 1), x.shape)
    is_summed = x.axis == axis or (node.opset < 13 and x.axis > axis)
    (y,) = on_padded(w, node, masked(w, x, -math.inf) if is_summed else x)
    return bounded(w, y, x.axis, x.length)


def _reduce(w: GraphBuilder, node: Node) -> Known:
    x, operator = only_first(node), node.operator
    given = [node.get("axis", 0)] if operator.startswith("Arg") else node.numbers(1, "axes")
    if not given and not node.get("noop_with_empty_axes"):
        given = list(range(len(x.shape)))
    axes = {resolve_axis("one of the axes", axis, x.shape) for axis in given}
    if x.axis not in axes:
        gone = 0 if node.get("keepdims", 1) else sum(axis < x.axis for axis in axes)
        return bounded(w, on_padded(w, node)[0], x.axis - gone, x.length)
    if node.get("select_last_index"):
        raise unsupported_here()
    if operator.startswith("Arg"):
        x = replace(
            x,
            length=required(w, x.length, w.exact("less", count(0), x.length), "its axis is empty"),
        )
    is_extreme = operator.endswith(("Max", "Min"))
    filler = extreme(x.dtype, operator.endswith("Min")) if is_extreme else operator == "ReduceProd"
    if operator != "ReduceMean":
        return on_padded(w, node, masked(w, x, filler))[0]
    (total,) = on_padded(w, replace(node, operator="ReduceSum"), masked(w, x, 0))
    assert isinstance(total, Value)
    terms = w.exact("mul", x.length, math.prod(x.shape[axis] for axis in axes - {x.axis}))
    return w.apply("div", total, w.cast(terms, x.dtype))


RULES: dict[str, Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys((*_BY_BATCH, "Gemm", "MatMul"), _by_rows),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "LogSoftmax": _softmax,
    "Softmax": _softmax,
}
