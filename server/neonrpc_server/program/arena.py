"""Lays buffers out in one arena, so that those alive at the same time do not overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ALIGNMENT = 64


class Life(NamedTuple):
    nbytes: int
    first: int  # the steps that use it
    last: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def lay_out(lives: Sequence[Life]) -> tuple[list[int], int]:
    """Each one's offset, and the arena's size. The largest go first, each into the lowest gap."""
    if len(lives) < 2:
        return [0] * len(lives), sum(aligned(life.nbytes) for life in lives)
    ranked = sorted(range(len(lives)), key=lambda index: -lives[index].nbytes)
    firsts, lasts = np.array([lives[index][1:] for index in ranked]).T.copy()
    starts, ends = np.zeros((2, len(lives)), np.int64)
    offsets = [0] * len(lives)
    for rank, index in enumerate(ranked):
        nbytes, first, last = lives[index]
        rivals = np.flatnonzero((firsts[:rank] <= last) & (lasts[:rank] >= first))
        offset = 0
        if rivals.size:
            rivals = rivals[starts[rivals].argsort()]
            reached = np.concatenate(([0], np.maximum.accumulate(ends[rivals])))
            gaps = np.flatnonzero(starts[rivals] - reached[:-1] >= nbytes)
            offset = int(reached[gaps[0] if gaps.size else -1])
        offsets[index] = starts[rank] = offset
        ends[rank] = offset + aligned(nbytes)
    return offsets, int(ends.max())


def most_alive(lives: Sequence[Life]) -> int:
    """The least that any arena could be."""
    changes = np.zeros(max((life.last for life in lives), default=0) + 2, np.int64)
    for nbytes, first, last in lives:
        changes[first] += nbytes
        changes[last + 1] -= nbytes
    return int(changes.cumsum().max())
