"""Lists of tensors, which exporters write for chunk, unbind and stack. None reaches the server."""

from collections.abc import Callable

import numpy as np

from ..._contract.errors import InvalidArgument, LimitExceeded
from ..._contract.graph import MAX_NODES
from ..._contract.tensors import resolve_axis
from ..._graph.builder import GraphBuilder
from ..._graph.values import Known, Operand
from ..node import Node
from .movement import split


def _items(node: Node) -> list[Operand]:
    if not isinstance(node.inputs[0], list):
        raise InvalidArgument("its input is not a sequence")
    return node.inputs[0]


def _split(w: GraphBuilder, node: Node) -> list[Operand]:
    x, given = node[0], node.constant(1, "split")
    axis = resolve_axis("axis", node.get("axis", 0), x.shape)
    if given is not None and given.ndim:
        return split(w, x, axis, given.tolist())
    each = 1 if given is None else int(given)
    whole, rest = divmod(x.shape[axis], each)
    if whole > MAX_NODES:
        raise LimitExceeded(f"it makes {whole} parts; the limit on nodes is {MAX_NODES}")
    parts = split(w, x, axis, [each] * whole + ([rest] if rest else []))
    if given is None and not node.get("keepdims", 1):
        return [w.reshape(part, (*x.shape[:axis], *x.shape[axis + 1 :])) for part in parts]
    return parts


def _insert(w: GraphBuilder, node: Node) -> list[Operand]:
    items = _items(node)
    (place,) = node.numbers(2, "position") or [len(items)]
    if abs(place) > len(items):
        raise InvalidArgument(f"its position {place} is out of range for {len(items)} tensors")
    return [*items[:place], node[1], *items[place:]]


def _erase(w: GraphBuilder, node: Node) -> list[Operand]:
    items = list(_items(node))
    del items[(node.numbers(1, "position") or [-1])[0]]
    return items


def _concat(w: GraphBuilder, node: Node) -> Operand:
    items, axis = _items(node), node.get("axis")
    if node.get("new_axis"):
        axis = resolve_axis("axis", axis, (*items[0].shape, 1))
        items = [w.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items]
    return w.concat(items, axis)


RULES: dict[str, Callable[[GraphBuilder, Node], Known]] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": lambda w, node: _items(node)[int(node.numbers(1, "position")[0])],
    "SequenceConstruct": lambda w, node: node.operands,
    "SequenceEmpty": lambda w, node: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda w, node: np.array(len(_items(node)), np.int64),
    "SplitToSequence": _split,
}
