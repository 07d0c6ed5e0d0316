"""Einsum, as matrix products of two operands at a time."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from ..._contract.errors import InvalidArgument, refuse
from ..._contract.tensors import INT64, Shape
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand
from ..node import Node
from .products import product

_Label: TypeAlias = str | int  # an axis within an ellipsis has its place from the ellipsis's end
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    x: Operand
    labels: list[_Label]


def _labels(text: str, rank: int | None, spare: int = 0) -> list[_Label]:
    """The ellipsis has the axes that `rank` leaves over, or else `spare`."""
    if not (parts := _TERM.fullmatch(text)):
        raise refuse("a term of its equation", text, "letters, with at most one ellipsis")
    head, dots, tail = parts.groups()
    if rank is not None:
        spare = rank - len(head + tail)
        if spare < 0 or (spare and not dots):
            raise InvalidArgument(f"the term {text!r} does not suit an input of {rank} axes")
    return [*head, *range(-spare if dots else 0, 0), *tail]


def _arranged(w: GraphBuilder, term: _Term, *groups: Sequence[_Label]) -> Operand:
    """With one axis for each group of labels."""
    extents = dict(zip(term.labels, term.x.shape, strict=True))
    x = w.transpose(term.x, [term.labels.index(label) for group in groups for label in group])
    return w.reshape(x, [math.prod(extents[label] for label in group) for group in groups])


def _distinct(w: GraphBuilder, x: Operand, labels: list[_Label]) -> _Term:
    """Without axes of extent 1, which broadcast, and with the diagonal of each repeated label."""
    labels = [label for label, extent in zip(labels, x.shape, strict=True) if extent != 1]
    x = w.reshape(x, [extent for extent in x.shape if extent != 1])
    while twice := [axis for axis, label in enumerate(labels) if label in labels[:axis]]:
        pair = labels.index(labels[twice[0]]), twice[0]
        rest, extent = [axis for axis in range(len(labels)) if axis not in pair], x.shape[pair[0]]
        x = w.transpose(x, (*rest, *pair))
        x = w.reshape(x, (*x.shape[:-2], extent * extent))
        x = w.take(x, len(rest), positions(extent).astype(INT64) * (extent + 1))
        labels = [labels[axis] for axis in (*rest, pair[0])]
    return _Term(x, labels)


def _summed(w: GraphBuilder, term: _Term, needed: Collection[_Label]) -> _Term:
    kept = [axis for axis, label in enumerate(term.labels) if label in needed]
    y = w.reduce("sum", term.x, [axis for axis in range(len(term.labels)) if axis not in kept])
    return _Term(w.reshape(y, [y.shape[axis] for axis in kept]), [term.labels[a] for a in kept])


def _contracted(
    w: GraphBuilder, a: _Term, b: _Term, needed: Collection[_Label], extents: dict[_Label, int]
) -> _Term:
    a, b = _summed(w, a, {*needed, *b.labels}), _summed(w, b, {*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    lead = [batch] if batch else []
    left, right = _arranged(w, a, *lead, rows, inner), _arranged(w, b, *lead, inner, columns)
    y = product(w, left, right) if inner else w.apply("mul", left, right)
    labels = [*batch, *rows, *columns]
    return _Term(w.reshape(y, [extents[label] for label in labels]), labels)


def _extents(labels: Sequence[list[_Label]], shapes: Sequence[Shape]) -> dict[_Label, int]:
    extents: dict[_Label, int] = {}
    for own, shape in zip(labels, shapes, strict=True):
        for label, extent in zip(own, shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
            elif extent not in (1, extents[label]):
                raise InvalidArgument(f"its axis {label} has extents {extents[label]} and {extent}")
    return extents


def _einsum(w: GraphBuilder, node: Node) -> Operand:
    given, arrow, result = node.get("equation").replace(" ", "").partition("->")
    texts, operands = given.split(","), node.operands
    if len(texts) != len(operands):
        raise refuse("equation", given, f"a term for each of its {len(operands)} inputs")
    labels = [_labels(text, len(x.shape)) for text, x in zip(texts, operands, strict=True)]
    extents = _extents(labels, [x.shape for x in operands])
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    wanted = _labels(result, None, sum(isinstance(label, int) for label in extents))
    if len(set(wanted) & extents.keys()) < len(wanted):
        raise refuse("the result of its equation", result, "labels of its inputs, each once")
    done, *left = (_distinct(w, x, own) for x, own in zip(operands, labels, strict=True))
    while left:
        # An operand that shares no axis would make an outer product, so it waits.
        sharing = (i for i, term in enumerate(left) if set(term.labels) & set(done.labels))
        other = left.pop(next(sharing, 0))
        needed = {*wanted, *(label for term in left for label in term.labels)}
        done = _contracted(w, done, other, needed, extents)
    done = _summed(w, done, wanted)
    return _arranged(w, done, *([label] if label in done.labels else [] for label in wanted))


RULES = {"Einsum": _einsum}
