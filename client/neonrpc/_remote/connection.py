"""Makes calls on an endpoint's links: retried while they reconnect, hiding gRPC's errors."""

import math
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from .._contract.errors import DeadlineExceeded, Error, Overloaded, Unavailable
from .._contract.results import Refusal
from .._contract.transport import Cancellation, Settings
from .._wire.status import REASON_KEY, from_status
from .endpoint import Endpoint
from .link import Link, Wait
from .links import Links

T = TypeVar("T")
# A call takes a link, the seconds that it has left, and whatever may want to cancel it.
Attempt = Callable[[Link, float | None, list[Cancellation]], T]

_RETRY_SECONDS = 1.2  # longer than the channel's longest back-off
_MOST_FRESH_STARTS = 5  # a call may itself be what brings its server down
# What gRPC or a proxy reports when the connection drops in the middle of a call.
_CONNECTION_LOST = {"UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL"}
_INHERITED: list[Links] = []  # a forked child must leave its parent's channels alone


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._links, self._process = Links(endpoint), os.getpid()
        self._closed = False

    def attempt(self, settings: Settings, started: float, call: Attempt[T]) -> T:
        """Makes a call that is safe to repeat, within the caller's timeout."""
        deadline = math.inf if settings.timeout is None else started + settings.timeout
        give_up, pause, fresh_starts = math.inf, 0.01, 0
        tried: set[Link] = set()
        while True:
            links, began = self._own_links(), time.perf_counter()
            link = self._choose(settings, began, deadline, tried)
            wait = Wait(began, tried, Cancellation() if links.may_be_several else None)
            cancellations = [x for x in (wait.cancellation, settings.thread.cancellation) if x]
            left = None if settings.timeout is None else deadline - time.perf_counter()
            details = ""
            link.waits.add(wait)
            try:
                return call(link, left, cancellations)
            except grpc.RpcError as failure:
                error, details = self.translate(failure, settings, link), failure.details() or ""
            except (ValueError, grpc.FutureCancelledError):
                if not link.why_closed and not any(each.cancelled for each in cancellations):
                    raise
                error = self._dropped(link)
            except KeyboardInterrupt:
                if link.tunnel and not link.tunnel.is_connected:
                    link.close("its login was interrupted")
                raise
            finally:
                link.waits.discard(wait)
            if not isinstance(error, Unavailable) or self._closed or settings.thread.cancelled:
                raise error
            now, link.is_up = time.perf_counter(), False
            tried.add(link)
            was_running = now - began > _RETRY_SECONDS and "failed to connect" not in details
            if was_running and fresh_starts < _MOST_FRESH_STARTS:
                give_up, pause, fresh_starts = math.inf, 0.01, fresh_starts + 1
            give_up = min(give_up, now + _RETRY_SECONDS)
            was_refused_login = link.tunnel and link.tunnel.was_refused
            is_hopeless = was_refused_login or link.is_frozen or now > give_up
            has_hope = not is_hopeless or links.has_another(tried) or links.awaits_a_name
            if now + 2 * pause > deadline or not has_hope:
                raise error
            time.sleep(pause)
            pause = min(2 * pause, 0.1)

    def _choose(self, settings: Settings, now: float, deadline: float, tried: set[Link]) -> Link:
        try:
            link = self._links.choose(now, deadline, tried)
        except Unavailable:
            if self._closed:
                raise self._closed_error() from None
            raise
        if link is None:
            raise self.too_slow(settings)
        return link

    def _own_links(self) -> Links:
        if self._process != os.getpid():
            _INHERITED.append(self._links)
            self._links, self._process = Links(self.endpoint), os.getpid()
            if self._closed:
                self._links.close()
        return self._links

    def translate(self, failure: Any, settings: Settings, link: Link) -> Error:
        code, details = failure.code().name, failure.details() or ""
        reason = dict(failure.trailing_metadata() or ()).get(REASON_KEY)  # only a server sets it
        if self._closed or link.is_frozen:
            return self._dropped(link)
        if code == "DEADLINE_EXCEEDED":
            return self.too_slow(settings)
        if code == "UNAVAILABLE" or (reason is None and code in _CONNECTION_LOST):
            return self.endpoint.unavailable(details, link.tunnel.complaint if link.tunnel else "")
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

    def _dropped(self, link: Link) -> Unavailable:
        if self._closed:
            return self._closed_error()
        why = link.why_closed or "it does not answer"
        return Unavailable(f"cannot reach {self.endpoint.name}: {why}")

    def close(self) -> None:
        self._closed = True
        self._own_links().close()
