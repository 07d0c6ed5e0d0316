"""Tells a slow caller, or one behind an outage, from one that is stalled or frozen."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from neonrpc._wire.methods import MAX_MESSAGE_BYTES
from neonrpc._wire.outage import PING_SECONDS

from ..limits import Limits
from .caller import Caller, Callers
from .traffic import Peer, peer_named, read_traffic

_SWEEP_SECONDS = 1.0
_PROGRESS_BYTES = 16 << 10  # far more than the pings in one period of patience


@dataclass
class _Flow:
    """A connection's."""

    moved: int
    last_moved: float
    is_acknowledged: bool


@dataclass
class _Wait:
    """A caller's, for one message to move."""

    patience_ends: float  # as the caller set it
    ends: float
    moved_at_start: int | None = None
    moved_at_extension: int = 0


class Stalls:
    def __init__(self, callers: Callers, limits: Limits) -> None:
        self._callers, self._limits = callers, limits
        self._waits: dict[Caller, _Wait] = {}
        self._flows: dict[Peer | None, _Flow] = {}
        self._swept = -math.inf

    def sweep(self) -> None:
        now = time.monotonic()
        if now - self._swept < _SWEEP_SECONDS:
            return
        self._swept = now
        peers = {caller: peer_named(caller.rpc.peer()) for caller in self._still_waiting()}
        self._follow_flows(now, is_needed=bool(peers))
        sharers = Counter(peers.values())
        for caller, peer in peers.items():
            wait, flow = self._waits[caller], self._flows.get(peer)
            if flow and not caller.is_idle_stream:
                self._extend(wait, flow, sharers[peer], now)
            if now > wait.ends or (flow and self._is_frozen(flow, now)):
                caller.is_dropped = True
                caller.rpc.cancel()

    def _still_waiting(self) -> list[Caller]:
        """Those that have not moved on since the last sweep. A busy stream costs nothing here."""
        before, self._waits = self._waits, {}
        for caller in self._callers.active.copy():
            wait, ends = before.get(caller), caller.patience_ends
            self._waits[caller] = wait if wait and wait.patience_ends == ends else _Wait(ends, ends)
        return [caller for caller, wait in self._waits.items() if wait is before.get(caller)]

    def _follow_flows(self, now: float, is_needed: bool) -> None:
        before, self._flows = self._flows, {}
        for peer, (moved, is_acknowledged) in (read_traffic() if is_needed else {}).items():
            flow = before.get(peer)
            last_moved = flow.last_moved if flow and flow.moved == moved else now
            self._flows[peer] = _Flow(moved, last_moved, is_acknowledged)

    def _is_frozen(self, flow: _Flow, now: float) -> bool:
        """Its kernel takes our pings, and it answers none. TCP itself gives up on a lost link."""
        silence = now - flow.last_moved
        return flow.is_acknowledged and silence > self._limits.max_outage_seconds + PING_SECONDS + 1

    def _extend(self, wait: _Wait, flow: _Flow, sharers: int, now: float) -> None:
        if wait.moved_at_start is None:
            wait.moved_at_start = wait.moved_at_extension = flow.moved
        # Callers share a connection evenly. Past this, the bytes that move are other callers'.
        may_be_its_own = flow.moved - wait.moved_at_start < sharers * MAX_MESSAGE_BYTES
        progresses = flow.moved - wait.moved_at_extension >= _PROGRESS_BYTES and may_be_its_own
        is_outage = now - flow.last_moved > 2 * PING_SECONDS
        if progresses or is_outage:
            wait.ends = max(wait.ends, now + self._limits.stall_seconds)
            wait.moved_at_extension = flow.moved
