"""The models that a server has by name: the latest version of each."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from neonrpc._contract import layers
from neonrpc._contract.errors import Unavailable, UnknownModel
from neonrpc._contract.saved import Description

from .budget import Budget
from .listing import normal_name, unknown_model
from .signature import Signature
from .store import Resident

_POLL_SECONDS = 0.02


@dataclass(frozen=True, eq=False)
class Version:
    name: str
    resident: Resident
    layers: layers.Model  # it only refers to the weights; a stream with lanes is compiled from it
    description: Description
    signature: Signature


class Catalogue:
    def __init__(self, budget: Budget, has_folder: bool = False) -> None:
        self._budget, self._has_folder = budget, has_folder
        self._versions: dict[str, Version] = {}
        self._lock = threading.Lock()
        self.is_ready = not has_folder  # each file that was there at the start has been tried
        self.problems: dict[str, str] = {}  # by name; it is replaced, never changed

    def names(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(sorted(self._versions))

    def peek(self, name: str) -> Version | None:
        return self._versions.get(name) or self._versions.get(normal_name(name[:256]))

    def find(self, name: str, has_ended: Callable[[], bool]) -> Version:
        """While the server starts, it waits for the model."""
        if not self.is_ready and not self.wait(lambda: bool(self.peek(name)) or has_ended()):
            raise Unavailable("the server is still loading its models")
        if version := self.peek(name):
            return version
        if problem := self.problems.get(normal_name(name[:256])):
            raise UnknownModel(f"the model {name!r} is not served: {problem}")
        raise unknown_model(name, self.names() if self._has_folder else None)

    def take(self, name: str, has_ended: Callable[[], bool]) -> Version:
        """As `find`, and the version stays resident until the budget's `leave`."""
        while True:
            with self._lock:
                if version := self.peek(name):
                    self._budget.use(version.resident)
                    return version
            self.find(name, has_ended)

    def wait(self, is_done: Callable[[], bool]) -> bool:
        """For that, or for the catalogue to be ready. False if it has waited too long."""
        give_up = time.monotonic() + self._budget.limits.max_wait_seconds
        while not (self.is_ready or is_done()):
            if time.monotonic() > give_up or self._budget.stopping:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def put(self, version: Version) -> None:
        """Raises LimitExceeded unless a call on any of the models would still fit."""
        with self._lock:
            versions = self._versions | {version.name: version}
            call_bytes = max(each.signature.call_bytes for each in versions.values())
            self._budget.serve(version.name, version.resident, call_bytes)
            self._versions = versions

    def remove(self, name: str) -> None:
        with self._lock:
            self._budget.serve(name, None)
            self._versions.pop(name, None)
