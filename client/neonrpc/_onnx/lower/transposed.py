"""ConvTranspose, which the server lacks, as plain convolutions whose results are interleaved.

Output `step * stride + phase` reads only the taps that fall on its phase. Phases with different
numbers of taps get different convolutions: a weight of 0 to fill the gap would spread a NaN.
"""

from collections import defaultdict
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..._contract.errors import InvalidArgument
from ..._contract.operators import Convolve, as_image
from ..._contract.tensors import Array, expect_shape, with_extent, wrong_shape
from ..._graph.builder import GraphBuilder, positions
from ..._graph.values import Operand, is_data
from ..node import Node
from .images import Slide, as_written, auto_pad, check_ranks, geometry


class _Phases(NamedTuple):
    """Phases of one axis that read the same inputs, so that one convolution makes them all."""

    taps: Array  # [phases, slide.taps], in the order of the inputs that they meet
    inputs: range  # empty for the phases that get only the bias
    slide: Slide
    steps: int


def _slides(node: Node) -> list[tuple[Slide, int]]:
    """Each with the extent of its output."""
    extents, mode = node[0].shape[2:], auto_pad(node)
    extras = node.get("output_padding") or [0] * len(extents)
    wanted, found = node.get("output_shape", [])[-len(extents) :], []
    for axis, slide in enumerate(as_written(node, node[1].shape[2:])):
        whole = (extents[axis] - 1) * slide.stride + slide.reach + extras[axis]
        size = whole - slide.before - slide.after
        if wanted or mode.startswith("SAME"):
            size = wanted[axis] if wanted else extents[axis] * slide.stride
            slide = slide.padded_by(max(whole - size, 0), mode)
        if size < 1:
            raise InvalidArgument(f"its padding leaves nothing of an input of {node[0].shape}")
        found.append((slide, size))
    return [(Slide(), 1), *found][-2:]


def _plan(slide: Slide, size: int, extent: int) -> tuple[list[_Phases], Array]:
    """The groups of phases, and where each output is once their results are interleaved."""
    # A lone input has no neighbour to stride to, so each tap can be a phase, without padding.
    stride = slide.reach if extent == 1 else slide.stride
    steps, phases = np.divmod(positions(size).astype(int) + slide.before, stride)
    first, last, dilation = int(steps[0]), int(steps[-1]), slide.dilation
    taps: dict[int, list[int]] = {phase: [] for phase in sorted(phases[:stride].tolist())}
    for tap in reversed(range(slide.taps)):
        taps.get(tap * dilation % stride, []).append(tap)
    by_reach = defaultdict[range, list[int]](list)  # by how many steps back each tap reads
    for phase, own in taps.items():
        backs = [tap * dilation // stride for tap in own]
        gap = backs[0] - backs[1] if len(backs) > 1 else 1
        by_reach[range(backs[-1], backs[0] + 1, gap) if own else range(0)].append(phase)
    groups = []
    for back, own in by_reach.items():
        low, high = (first - back[-1], last - back[0]) if back else (0, -1)
        inputs = range(max(low, 0), min(high + 1, extent))
        plain = Slide(len(back), 1, back.step, inputs.start - low, high + 1 - inputs.stop)
        groups.append(
            _Phases(np.array([taps[p] for p in own], int), inputs, plain, last - first + 1)
        )
    order = [phase for own in by_reach.values() for phase in own]
    slots = np.argsort(order)[np.searchsorted(list(taps), phases)]
    return groups, (steps - first) * len(order) + slots


def _convolve(
    w: GraphBuilder, node: Node, x: Operand, weight: Operand, rows: _Phases, columns: _Phases
) -> Operand:
    """The channels of the result are [groups, phases down, phases across, outputs of a group]."""
    groups, (channels, each), bias = node.get("group", 1), weight.shape[:2], node.optional(2)
    phases = len(rows.taps) * len(columns.taps)
    outputs = groups * phases * each
    if bias is not None:
        bias = w.take(bias, 0, positions(groups * each).reshape(-1, each).repeat(phases, 0).ravel())
    if not rows.inputs or not columns.inputs:
        fill = w.zeros(()) if bias is None else w.reshape(bias, (outputs, 1, 1))
        return w.expand(fill, (x.shape[0], outputs, rows.steps, columns.steps))
    weight = w.take(w.take(weight, 2, rows.taps.ravel()), 3, columns.taps.ravel())
    apart = (groups, channels // groups, each, *rows.taps.shape, *columns.taps.shape)
    weight = w.transpose(w.reshape(weight, apart), (0, 3, 5, 2, 1, 4, 6))
    return w.emit(
        Convolve(*geometry([rows.slide, columns.slide]), groups),
        w.slice(w.slice(x, 2, rows.inputs), 3, columns.inputs),
        w.reshape(weight, (outputs, channels // groups, rows.slide.taps, columns.slide.taps)),
        *([] if bias is None else [bias]),
    )


def _by_phase(w: GraphBuilder, node: Node, x: Operand, weight: Operand) -> Operand:
    (down, row_places), (across, column_places) = (
        _plan(*each, extent) for each, extent in zip(_slides(node), x.shape[2:], strict=True)
    )
    batch, groups, each = x.shape[0], node.get("group", 1), weight.shape[1]

    def block(rows: _Phases, columns: _Phases) -> Operand:
        y = _convolve(w, node, x, weight, rows, columns)
        y = w.reshape(y, (batch, groups, len(rows.taps), len(columns.taps), each, *y.shape[2:]))
        return w.transpose(y, (0, 5, 2, 6, 3, 1, 4))

    if sum(len(phases.taps) for phases in down + across) == 2:
        y = _convolve(w, node, x, weight, down[0], across[0])
    else:
        y = w.concat([w.concat([block(rows, each) for each in across], 4) for rows in down], 2)
        y = w.reshape(y, (batch, y.shape[1] * y.shape[2], y.shape[3] * y.shape[4], groups * each))
        y = w.transpose(y, (0, 3, 1, 2))
    return w.take(w.take(y, 2, row_places), 3, column_places)


def _by_tap(w: GraphBuilder, node: Node, x: Operand, weight: Operand) -> Operand:
    """The formula itself, for weights that are not finite and so must meet no padding."""
    plain, terms = Node("ConvTranspose", node.opset, node.attributes, (), ()), []
    for taps in np.ndindex(*weight.shape[2:]):
        rows, columns = (
            _Phases(np.array([[tap]]), range(extent), Slide(), extent)
            for tap, extent in zip(taps, x.shape[2:], strict=True)
        )
        y = _convolve(w, plain, x, weight, rows, columns)
        for axis, ((slide, size), tap) in enumerate(zip(_slides(node), taps, strict=True), 2):
            reached = positions(size).astype(int) + slide.before - tap * slide.dilation
            (source, rest), extent = np.divmod(reached, slide.stride), x.shape[axis]
            y = w.concat([y, w.expand(w.zeros(()), with_extent(y.shape, axis, 1))], axis)
            y = w.take(
                y, axis, np.where((rest == 0) & (source >= 0), source.clip(0, extent), extent)
            )
        terms.append(y)
    if (bias := node.optional(2)) is not None:
        terms.append(w.reshape(bias, (*bias.shape, 1, 1)))
    return reduce(partial(w.apply, "add"), terms)


def _conv_transpose(w: GraphBuilder, node: Node) -> Operand:
    check_ranks(node[0], node[1])
    x, weight = (w.reshape(each, as_image(each.shape)) for each in (node[0], node[1]))
    channels, groups, bias = x.shape[1], node.get("group", 1), node.optional(2)
    if weight.shape[0] != channels or groups < 1 or channels % groups:
        raise wrong_shape("its weight", node[1].shape, f"{channels} inputs, in {groups} groups")
    if bias is not None:
        expect_shape("its bias", bias.shape, (groups * weight.shape[1],))
    is_ordinary = is_data(node[1]) or w.holds(np.isfinite, node[1])
    y = (_by_phase if is_ordinary else _by_tap)(w, node, x, weight)
    return w.reshape(y, (*y.shape[:2], *y.shape[2 - len(node[0].shape) :]))


RULES = {"ConvTranspose": _conv_transpose}
