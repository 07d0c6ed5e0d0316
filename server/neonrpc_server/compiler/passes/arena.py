"""Lays buffers out in one arena, so that those alive at the same time do not overlap."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ..target import Meter

ALIGNMENT = 64
_MOST_SKIPS = 64  # in the search for a gap, after which a buffer goes above all its rivals


class Life(NamedTuple):
    nbytes: int
    first: int  # the steps that use it
    last: int


def plan_arena(lives: Sequence[Life], meter: Meter) -> tuple[list[int], int]:
    """Each one's offset, and the arena's size. The largest go first, each into the lowest gap.

    A binary tree over the steps finds a buffer's rivals without looking at each. Its nodes have the
    edges of the addresses that are taken at all of their steps, and at any of them.
    """
    leaves = 1 << max((life.last for life in lives), default=0).bit_length()
    meter.spend(512 * len(lives))
    always: defaultdict[int, list[int]] = defaultdict(list)
    ever: defaultdict[int, list[int]] = defaultdict(list)
    offsets, size, tallest = [0] * len(lives), 0, 1
    for index in sorted(range(len(lives)), key=lambda index: -lives[index].nbytes):
        nbytes, first, last = lives[index]
        if not nbytes:
            break
        meter.spend(0)
        within = _covering_nodes(leaves + first, leaves + last + 1)
        tallest = max(tallest, (last + 1 - first).bit_length())
        above = {(leaves + step) >> level for step in (first, last) for level in range(1, tallest)}
        rivals = [ever[n] for n in within if n in ever] + [always[n] for n in above if n in always]
        start = offsets[index] = _lowest_gap(rivals, nbytes)
        end = start + -(-nbytes // ALIGNMENT) * ALIGNMENT
        size = max(size, end)
        for node in within:
            _occupy(always[node], start, end)
            while node and _occupy(ever[node], start, end):
                node >>= 1
    return offsets, size


def _covering_nodes(left: int, right: int) -> list[int]:
    """The fewest nodes that make up the leaves from `left` up to `right`."""
    nodes = []
    while left < right:
        if left % 2:
            nodes.append(left)
        if right % 2:
            nodes.append(right - 1)
        left, right = (left + 1) >> 1, right >> 1
    return nodes


def _occupy(edges: list[int], start: int, end: int) -> bool:
    """False if all of it was taken already."""
    after = bisect_right(edges, start)
    if after % 2 and edges[after] >= end:
        return False
    i, j = bisect_left(edges, start), bisect_right(edges, end)
    if i % 2:
        edges[i:j] = () if j % 2 else (end,)
    else:
        edges[i:j] = (start,) if j % 2 else (start, end)
    return True


def _lowest_gap(rivals: Sequence[list[int]], nbytes: int) -> int:
    offset = 0
    for _ in range(_MOST_SKIPS):
        tried = offset
        for edges in rivals:
            i = bisect_right(edges, offset)
            if i % 2:
                offset = edges[i]
            elif i < len(edges) and edges[i] < offset + nbytes:
                offset = edges[i + 1]
        if offset == tried:
            return offset
    return max(edges[-1] for edges in rivals)


def most_alive(lives: Sequence[Life]) -> int:
    """The least that any arena could be."""
    changes = [0] * (max((life.last for life in lives), default=0) + 2)
    for nbytes, first, last in lives:
        changes[first] += nbytes
        changes[last + 1] -= nbytes
    return max(accumulate(changes))
