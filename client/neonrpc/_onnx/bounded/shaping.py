"""Movement of bounded tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.tensors import (
    FLOAT32,
    INT64,
    Shape,
    resolve_axis,
    with_extent,
)
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Bounded, Known, Length, Operand
from ..node import Node
from .lengths import (
    Tensor,
    aligned,
    along,
    bounded,
    compacted,
    fixed,
    in_use,
    masked,
    on_padded,
    only_first,
    padded,
    picked,
    required,
    side_by_side,
    tensor,
    unsupported_here,
)
from .sizes import Extent, combined, extents_in, extents_of, most_of, product, value_of


def _open_axis(extents: Sequence[Extent]) -> int | None:
    axes = [axis for axis, extent in enumerate(extents) if isinstance(extent, Length)]
    if axes[1:]:
        raise InvalidArgument("it would have two axes whose lengths depend on data")
    return axes[0] if axes else None


def _regrouped(w: GraphBuilder, x: Bounded, shape: Shape, axis: int, length: Operand) -> Operand:
    """In both shapes, each run of elements from the bounded axis inwards ends in a gap."""
    outer, width = math.prod(shape[:axis]), math.prod(shape[axis:])
    own_outer, own_width = math.prod(x.shape[: x.axis]), math.prod(x.shape[x.axis :])
    if outer == own_outer and width <= own_width:
        return w.reshape(w.slice(w.reshape(x.padded, (outer, own_width)), 1, range(width)), shape)
    used = w.exact("mul", length, math.prod(shape[axis + 1 :]))
    own_used = w.exact("maximum", w.exact("mul", x.length, math.prod(x.shape[x.axis + 1 :])), 1)
    starts = w.exact("mul", positions(outer).astype(INT64)[:, None], used)
    flat = w.exact("add", starts, positions(width).astype(INT64))
    runs = w.exact("mul", w.exact("div", flat, own_used), own_width)
    places = masked(w, Bounded(w.exact("add", runs, w.exact("mod", flat, own_used)), 1, used), 0)
    return w.reshape(picked(w, w.reshape(x.padded, (own_outer * own_width,)), 0, places), shape)


def reshaped(w: GraphBuilder, x: Tensor, given: Sequence[Extent]) -> Tensor:
    target, size = list(given), product(w, extents_of(x))
    if -1 in target:
        rest = product(w, [extent for extent in target if extent != -1])
        most = most_of(size) // most_of(rest)
        is_open = isinstance(size, Length) and isinstance(rest, int)
        length = Length(w.exact("div", value_of(size), most_of(rest)), most) if is_open else most
        target[target.index(-1)] = length
    axis, shape = _open_axis(target), tuple(map(most_of, target))
    if axis is None:
        if isinstance(x, Bounded):
            x = fixed(w, x, math.prod(shape) // math.prod(with_extent(x.shape, x.axis, 1)))
        return w.reshape(x, shape)
    fits = w.exact("equal", value_of(size), value_of(product(w, target)))
    used = required(w, value_of(target[axis]), fits, "its input's length does not suit the shape")
    source = x if isinstance(x, Bounded) else along(w.reshape(x, (most_of(size),)), 0)
    return bounded(w, _regrouped(w, source, shape, axis, used), axis, used)


def _reshape(w: GraphBuilder, node: Node) -> Tensor:
    x, target = tensor(node, 0), extents_in(node, 1, "shape")
    if not node.get("allowzero"):
        target = [extent or extents_of(x)[axis] for axis, extent in enumerate(target)]
    return reshaped(w, x, target)


def _flatten(w: GraphBuilder, node: Node) -> Tensor:
    x, axis = only_first(node), node.get("axis", 1)
    extents = extents_of(x)
    return reshaped(w, x, [product(w, extents[:axis]), product(w, extents[axis:])])


def _unsqueeze(w: GraphBuilder, node: Node) -> Tensor:
    x, given = only_first(node), node.numbers(1, "axes")
    (y,), rank = on_padded(w, node), len(x.shape) + len(given)
    kept = sorted(set(range(rank)) - {axis % rank for axis in given})
    return bounded(w, y, kept[x.axis], x.length)


def _squeeze(w: GraphBuilder, node: Node) -> Known:
    x = only_first(node)
    axes = [resolve_axis("one of the axes", axis, x.shape) for axis in node.numbers(1, "axes")]
    if not axes:
        raise InvalidArgument("it names no axes, so its rank would depend on data")
    if x.axis in axes:
        return on_padded(w, node, fixed(w, x, 1))[0]
    return bounded(w, on_padded(w, node)[0], x.axis - sum(axis < x.axis for axis in axes), x.length)


def _transpose(w: GraphBuilder, node: Node) -> Tensor:
    x = only_first(node)
    order = node.get("perm") or range(len(x.shape))[::-1]
    return bounded(w, on_padded(w, node)[0], order.index(x.axis), x.length)


def _cut(w: GraphBuilder, x: Bounded, start: Extent, end: Extent, step: int) -> Tensor:
    if step < 1:
        raise unsupported_here()
    step = min(step, max(x.shape[x.axis], 1))  # so that no sum with it wraps round

    def within(place: Extent) -> Operand:
        if most_of(place) >= 0:
            return w.exact("minimum", x.length, value_of(place))
        return w.exact("maximum", w.exact("add", x.length, max(most_of(place), -(2**62))), 0)

    first, extent = within(start), x.shape[x.axis]
    span = w.exact("maximum", w.exact("sub", within(end), first), 0)
    length = w.exact("div", w.exact("add", span, step - 1), step) if step > 1 else span
    stop = min(most_of(end), extent) if most_of(end) >= 0 else extent
    if isinstance(start, int) and start >= 0:
        return bounded(w, w.slice(x.padded, x.axis, range(extent)[start:stop:step]), x.axis, length)
    most = min(stop, -start) if isinstance(start, int) else stop
    places = w.exact("add", first, positions(most)[::step].astype(INT64))
    return bounded(
        w, picked(w, x.padded, x.axis, masked(w, Bounded(places, 0, length), 0)), x.axis, length
    )


def _slice(w: GraphBuilder, node: Node) -> Tensor:
    x, starts, ends = tensor(node, 0), extents_in(node, 1, "starts"), extents_in(node, 2, "ends")
    axes = node.numbers(3, "axes") or range(len(starts))
    steps = node.numbers(4, "steps") or [1] * len(starts)
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = resolve_axis("one of the axes", given, x.shape)
        is_open = isinstance(x, Bounded) and x.axis == axis
        if is_open or isinstance(start, Length) or isinstance(end, Length):
            is_whole = start == 0 and step == 1 and isinstance(end, int) and end >= x.shape[axis]
            x = x if is_whole else _cut(w, along(x, axis), start, end, step)
        else:
            places = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
            part = w.slice(padded(x), axis, places)
            x = bounded(w, part, x.axis, x.length) if isinstance(x, Bounded) else part
    return x


def _split(w: GraphBuilder, node: Node) -> tuple[Known, ...]:
    x = only_first(node)
    if resolve_axis("axis", node.get("axis", 0), x.shape) == x.axis:
        raise unsupported_here()
    return tuple(bounded(w, y, x.axis, x.length) for y in on_padded(w, node))


def _concat(w: GraphBuilder, node: Node) -> Tensor:
    given = [tensor(node, position) for position in range(len(node.inputs))]
    first = next(x for x in given if isinstance(x, Bounded))
    axis = resolve_axis("axis", node.get("axis"), first.shape)
    if axis != first.axis:
        parts, length = aligned(w, [along(x, first.axis) for x in given])
        return bounded(w, w.concat(parts, axis), first.axis, length)
    if len(given := [x for x in given if x is first or 0 not in x.shape]) == 1:
        return first
    mask = w.concat([in_use(w, along(x, axis)) for x in given], axis)
    return compacted(w, w.concat(list(map(padded, given)), axis), axis, mask)


def _filled(w: GraphBuilder, value: Operand, extents: Sequence[Extent]) -> Tensor:
    whole, axis = w.expand(w.reshape(value, ()), list(map(most_of, extents))), _open_axis(extents)
    return whole if axis is None else bounded(w, whole, axis, value_of(extents[axis]))


def _expand(w: GraphBuilder, node: Node) -> Tensor:
    like = _filled(w, np.array(False), extents_in(node, 1, "shape"))
    (x, like), axis, length = side_by_side(w, [tensor(node, 0), like])
    return bounded(w, w.expand(x, like.shape), axis, length)


def _tile(w: GraphBuilder, node: Node) -> Tensor:
    x, repeats = tensor(node, 0), extents_in(node, 1, "repeats")
    if isinstance(x, Bounded) and repeats[x.axis] == 1 and _open_axis(repeats) is None:
        return bounded(w, on_padded(w, node)[0], x.axis, x.length)
    axis = _open_axis(repeats)
    if isinstance(x, Bounded) or axis is None:
        raise unsupported_here()
    (y,) = on_padded(w, node, x, np.array(list(map(most_of, repeats))))
    return bounded(w, y, axis, value_of(combined(w, "Mul", repeats[axis], x.shape[axis])))


def _range(w: GraphBuilder, node: Node) -> Tensor:
    (start,), (limit,), (step,) = (extents_in(node, position, "") for position in range(3))
    if (
        not isinstance(limit, Length)
        or isinstance(start, Length)
        or isinstance(step, Length)
        or start < 0
    ):
        raise unsupported_here()
    numbers = positions(limit.most).astype(node[0].dtype)
    return _cut(w, Bounded(numbers, 0, limit.value), start, limit.most, step)


RULES: dict[str, Callable[[GraphBuilder, Node], Known | tuple[Known, ...]]] = {
    "Concat": _concat,
    "ConstantOfShape": lambda w, node: _filled(
        w, node.get("value", np.zeros((), FLOAT32)), extents_in(node, 0, "shape")
    ),
    "Expand": _expand,
    "Flatten": _flatten,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
# The inputs of each that may be Sizes.
SIZED = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Range": (1,),
    "Reshape": (1,),
    "Slice": (1, 2),
    "Tile": (1,),
    "TopK": (1,),
}
