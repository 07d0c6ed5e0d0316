"""A channel to one server, and whether that server still answers."""

import math
import time
from dataclasses import dataclass
from typing import Any

import grpc

from .._contract.transport import Cancellation
from .._wire.methods import CALLS, SERVICE
from .endpoint import Endpoint
from .ssh import Tunnel

_HEALTH = "/grpc.health.v1.Health/Check"
_NOT_SERVING = b"\x08\x02"
_PROMPT_SECONDS = 1.5  # for a probe's answer
_RECOVERY_SECONDS = 10  # after an outage, for a probe to connect


@dataclass(slots=True, eq=False)
class Wait:
    """A call or a stream on a link."""

    since: float  # infinite while a stream is idle
    # For a call: the links that it has left, and a way to end it if another server could take it.
    tried: "set[Link] | None" = None
    cancellation: Cancellation | None = None


class Link:
    def __init__(self, endpoint: Endpoint, route: str, is_up: bool) -> None:
        self.route, self.is_up = route, is_up
        self.waits: set[Wait] = set()
        self.why_closed, self.is_frozen = "", False
        self.tunnel = Tunnel(endpoint.ssh) if endpoint.ssh else None
        self._endpoint = endpoint
        self._patience = endpoint.max_outage + _RECOVERY_SECONDS
        self._channel = channel = endpoint.open(self.tunnel.route if self.tunnel else route)
        self.stubs: dict[str, Any] = {
            rpc: channel.unary_unary(f"/{SERVICE}/{rpc}")
            for rpc in ("Info", "Describe", "Unload", *(rpc for rpc, _ in CALLS.values()))
        } | {rpc: channel.stream_stream(f"/{SERVICE}/{rpc}") for rpc in ("Transfer", "Stream")}
        self._probe: tuple[grpc.Channel, Any] | None = None
        self._probed = -math.inf

    @property
    def is_spent(self) -> bool:
        return bool(self.why_closed or (self.tunnel and self.tunnel.has_ended))

    @property
    def is_needed(self) -> bool:
        """Calls can be repeated on another link, but a stream's state is only here."""
        waits = () if self.is_spent else self.waits.copy()
        return any(self.is_up or wait.tried is None for wait in waits)

    def watch(self, doubt_seconds: float) -> None:
        """Call it often. It closes the link if callers wait on a server that has fallen silent."""
        now = time.perf_counter()
        oldest = min((wait.since for wait in self.waits.copy()), default=math.inf)
        if self.tunnel:  # a probe would need a login
            is_silent = now - max(self.tunnel.last_moved, oldest) > self._patience
        elif self._probe:
            is_silent = self._hear_probe(now) and oldest < now
        else:
            is_silent = False
            if now - max(self._probed, oldest if self.is_up else -math.inf) > doubt_seconds:
                self._send_probe(now)
        if is_silent:
            self.is_frozen = True
            self.close(f"it has not answered for {self._patience} s (NEONRPC_MAX_OUTAGE)")

    def _send_probe(self, now: float) -> None:
        """On a connection of its own, so that it does not queue behind an upload."""
        channel = self._endpoint.open(self.route)
        check = channel.unary_unary(_HEALTH).future(b"", self._patience, wait_for_ready=True)
        self._probe, self._probed = (channel, check), now

    def _hear_probe(self, now: float) -> bool:
        """True if it has run out of time."""
        assert self._probe
        _, check = self._probe
        if not check.done():
            self.is_up &= now - self._probed < _PROMPT_SECONDS
            return False
        code = check.code().name
        # Any status but these is an answer: a proxy may not pass health checks on.
        self.is_up = code not in ("DEADLINE_EXCEEDED", "UNAVAILABLE") and not (
            code == "OK" and check.result() == _NOT_SERVING
        )
        self.end_probe()
        return bool(code == "DEADLINE_EXCEEDED")

    def end_probe(self) -> None:
        probe, self._probe = self._probe, None
        if probe:
            probe[0].close()

    def close(self, why: str) -> None:
        self.why_closed, self.is_up = self.why_closed or why, False
        self._channel.close()
        self.end_probe()
        if self.tunnel:
            self.tunnel.close()
