"""Rates that are as true of one call a minute as of thousands a second.

Counting the calls in a window is right only if it holds many. Here each call is spread over the
time until the next one, and the last over as long as the one before it took to come. So a steady
caller has the same rate in every window, from its second call on.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_WINDOW_SECONDS = 10
_LONGEST_GAP_SECONDS = 150  # calls that are further apart belong to separate runs
_GRAIN_SECONDS = 1  # calls that are closer together share a knot
_MOST_KNOTS = 640  # two in a grain at most, so they cover over five minutes


class Pace:
    """The count of calls against time, as a line through knots that lie on calls."""

    def __init__(self, first: float) -> None:
        self._knots = deque([(first, 0)], maxlen=_MOST_KNOTS)
        self._began = first  # the latest run
        self._gap = 0.0  # before the latest call

    @property
    def latest(self) -> float:
        return self._knots[-1][0]

    def enter(self, time: float) -> None:
        knots = self._knots
        latest, count = knots[-1]
        time = max(time, latest)  # threads may record slightly out of order
        if time - latest > _LONGEST_GAP_SECONDS:
            end = self._end()
            knots.extend([(min(end[0], time), end[1]), (time, end[1])])
            self._began, self._gap = time, 0.0
            return
        if latest > self._began and time - knots[-2][0] < _GRAIN_SECONDS:
            knots.pop()
        knots.append((time, count + 1))
        self._gap = time - latest

    def rate(self, now: float) -> float | None:
        """Over the last seconds, or since the run began. One call alone has no rate yet."""
        start = max(now - _WINDOW_SECONDS, min(self._began, now - _GRAIN_SECONDS))
        if start <= self._began == self.latest:
            return None
        return float(self.rates([start, now])[0])

    def rates(self, edges: Sequence[float]) -> NDArray[np.float64]:
        """Between each edge and the next."""
        times, counts = zip(*self._knots, self._end(), strict=True)
        rates: NDArray[np.float64] = np.diff(np.interp(edges, times, counts)) / np.diff(edges)
        return rates

    def _end(self) -> tuple[float, int]:
        latest, count = self._knots[-1]
        if latest == self._began:
            return latest, count
        return latest + self._gap, count + 1
