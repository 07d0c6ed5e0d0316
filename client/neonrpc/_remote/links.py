"""The servers that an endpoint stands for now, and which of them takes the next call."""

import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable, Collection

from .._contract.errors import Unavailable
from .._wire.address import Address
from .endpoint import Endpoint, routes_to
from .link import Link

_TICK_SECONDS = 0.1
# How long a call waits before its server is probed: with others to go to, and without.
_DOUBT_SECONDS, _LONE_DOUBT_SECONDS = 0.5, 2.0
# How often names are looked up: while something is amiss, and otherwise.
_SEARCH_SECONDS, _REFRESH_SECONDS = 0.5, 30.0
_IN_USE_SECONDS = 30.0  # an idle device sends neither probes nor lookups


class Links:
    def __init__(self, endpoint: Endpoint) -> None:
        self.current: tuple[Link, ...] = ()
        self._endpoint = endpoint
        self._changed = threading.Condition()
        self._retired: list[Link] = []  # their addresses are gone, but they may still have callers
        self._routes: dict[Address, list[str]] = {}
        self._looking_up: set[Address] = set()
        self._looked_up = self._used = -math.inf
        self._turn = itertools.count()
        self._closed = threading.Event()
        self._is_watched = False

    def choose(self, now: float, deadline: float, tried: Collection[Link]) -> Link | None:
        """None if the deadline passes while names are looked up."""
        self._used, links = now, self.current
        if len(links) == 1 and not links[0].is_spent:
            return links[0]
        with self._changed:
            if not self._is_watched:
                self._is_watched = _start(_keep_watch, weakref.ref(self), self._closed)
            if not self.current or any(link.is_spent for link in self.current):
                self._renew()
            if not self.current:
                self._look_up(now)
                left = None if deadline == math.inf else deadline - now
                if not self._changed.wait_for(lambda: self.current or not self._looking_up, left):
                    return None
            if not (links := self.current):
                raise Unavailable(
                    f"cannot reach {self._endpoint.name}: the name is not known on this network"
                )
        best = max((link.is_up, link not in tried) for link in links)
        choices = [link for link in links if (link.is_up, link not in tried) == best]
        return choices[next(self._turn) % len(choices)]

    @property
    def may_be_several(self) -> bool:
        return len(self.current) > 1 or len(self._endpoint.addresses) > 1

    @property
    def awaits_a_name(self) -> bool:
        return any(address not in self._routes for address in self._endpoint.addresses)

    def has_another(self, tried: Collection[Link]) -> bool:
        return any(link.is_up and link not in tried for link in self.current)

    def watch(self) -> None:
        with self._changed:
            now, links = time.perf_counter(), self.current
            for link in (*links, *self._retired):
                if any(wait.since < now for wait in link.waits.copy()):
                    self._used = now
            if self._closed.is_set() or now - self._used > _IN_USE_SECONDS:
                for link in (*links, *self._retired):
                    link.end_probe()  # its verdict would be stale by the next call
                return
            for link in (*links, *self._retired):
                if not link.is_spent:
                    link.watch(_DOUBT_SECONDS if len(links) > 1 else _LONE_DOUBT_SECONDS)
                if not link.is_up:
                    self._move_calls(link, now)
            for link in [each for each in self._retired if not each.is_needed]:
                link.close("its connection has ended")
                self._retired.remove(link)
            is_well = all(link.is_up for link in links) and all(self._routes.values())
            if now - self._looked_up > (_REFRESH_SECONDS if is_well else _SEARCH_SECONDS):
                self._look_up(now)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            links, self.current = (*self.current, *self._retired), ()
            self._looking_up.clear()
            self._changed.notify_all()
        for link in links:
            link.close("it was closed")

    def _move_calls(self, link: Link, now: float) -> None:
        for wait in link.waits.copy():
            is_overdue = now - wait.since > _DOUBT_SECONDS
            if wait.cancellation and is_overdue and self.has_another(wait.tried or ()):
                wait.cancellation.cancel()

    def _look_up(self, now: float) -> None:
        """A thread for each name: a board that is off must not hold up the rest, nor a deadline."""
        self._looked_up = now
        for address in self._endpoint.addresses:
            if address not in self._looking_up and not self._closed.is_set():
                self._looking_up.add(address)
                if not _start(self._find, address):
                    self._find(address)

    def _find(self, address: Address) -> None:
        routes: list[str] = []
        try:
            routes = routes_to(address)
        finally:
            with self._changed:
                # Names fail during an outage, while their last addresses may still be right.
                self._routes[address] = routes or self._routes.get(address, [])
                self._looking_up.discard(address)
                self._changed.notify_all()
                self._renew()

    def _renew(self) -> None:
        """Makes the links match the routes."""
        if self._closed.is_set():
            return
        routes = [route for found in self._routes.values() for route in found]
        routes = list(dict.fromkeys(routes)) if self._endpoint.addresses else [self._endpoint.name]
        old = {link.route: link for link in self.current if not link.is_spent}
        is_lone = len(routes) == 1 and len(self._endpoint.addresses) <= 1
        links = tuple(old.get(route) or Link(self._endpoint, route, is_lone) for route in routes)
        self._retired += [link for link in self.current if link not in links]
        self.current = links


def _start(work: Callable[..., None], *arguments: object) -> bool:
    try:
        threading.Thread(target=work, args=arguments, daemon=True).start()
    except RuntimeError:  # from Python 3.12, in a call made while the program ends
        return False
    return True


def _keep_watch(reference: "weakref.ref[Links]", closed: threading.Event) -> None:
    while not closed.wait(_TICK_SECONDS) and (links := reference()):
        links.watch()
        del links
