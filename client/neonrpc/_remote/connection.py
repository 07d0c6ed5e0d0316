"""One channel: opened on first use, retried while it reconnects, hiding gRPC's errors."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from .._contract.errors import DeadlineExceeded, Error, Overloaded, Unavailable
from .._contract.results import Refusal
from .._contract.transport import Settings
from .._wire.methods import CALLS, SERVICE
from .._wire.status import REASON_KEY, from_status
from .endpoint import Endpoint

T = TypeVar("T")
Stubs = dict[str, Any]

_RETRY_SECONDS = 1.2  # longer than the channel's longest back-off
# What gRPC or a proxy reports when the connection drops in the middle of a call.
_CONNECTION_LOST = {"UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL"}


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._stubs: Stubs = {}
        self._closed = False

    def _open(self) -> Stubs:
        with self.lock:
            if self._closed:
                raise self._closed_error()
            if not self._stubs:
                channel = self._channel = self.endpoint.open()
                unary = ["Info", "Unload", *(rpc for rpc, _ in CALLS.values())]
                stubs: Stubs = {rpc: channel.unary_unary(f"/{SERVICE}/{rpc}") for rpc in unary}
                self._stubs = stubs | {
                    rpc: channel.stream_stream(f"/{SERVICE}/{rpc}")
                    for rpc in ("Transfer", "Stream")
                }
            return self._stubs

    def attempt(
        self, settings: Settings, started: float, call: Callable[[Stubs, float | None], T]
    ) -> T:
        """Runs call(stubs, timeout), which must be safe to repeat, within the caller's timeout."""
        give_up = None
        pause = 0.01
        while True:
            stubs = self._stubs or self._open()
            if self.endpoint.tunnel:
                self.endpoint.tunnel.allow_login()
            left = (
                None
                if settings.timeout is None
                else started + settings.timeout - time.perf_counter()
            )
            try:
                return call(stubs, left)
            except grpc.RpcError as failure:
                error = self.translate(failure, settings)
            except (ValueError, grpc.FutureCancelledError):
                if not self._closed and not settings.thread.cancelled:
                    raise
                error = self._closed_error()
            if not isinstance(error, Unavailable) or self._closed or settings.thread.cancelled:
                raise error
            now = time.perf_counter()
            give_up = give_up or now + _RETRY_SECONDS
            if now > give_up or (settings.timeout and now + 2 * pause > started + settings.timeout):
                if self.endpoint.resolves_once:
                    self._stubs = {}  # the addresses may have changed
                raise error
            time.sleep(pause)
            pause = min(2 * pause, 0.1)

    def translate(self, failure: Any, settings: Settings) -> Error:
        code, details = failure.code().name, failure.details() or ""
        reason = dict(failure.trailing_metadata() or ()).get(REASON_KEY)  # only a server sets it
        if self._closed:
            return self._closed_error()
        if code == "DEADLINE_EXCEEDED":
            return self.too_slow(settings)
        if code == "UNAVAILABLE" or (reason is None and code in _CONNECTION_LOST):
            return self.endpoint.unavailable(details)
        if reason is None and "Concurrent RPC limit" in details:
            return Overloaded(f"{self.endpoint.name} has too many calls open")
        if code == "UNIMPLEMENTED":
            return Error(
                f"{self.endpoint.name} is not a neonrpc server, or is too old for this call"
            )
        return from_status(Refusal(code, reason or "", details))

    def too_slow(self, settings: Settings) -> DeadlineExceeded:
        return DeadlineExceeded(
            f"{self.endpoint.name} did not answer within the timeout of {settings.timeout} s"
        )

    def _closed_error(self) -> Unavailable:
        return Unavailable(f"the device for {self.endpoint.name} is closed")

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._stubs = {}
        if self._channel:
            self._channel.close()
        if self.endpoint.tunnel:
            self.endpoint.tunnel.close()
