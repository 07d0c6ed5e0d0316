"""Admission: one budget of bytes for calls, streams and resident models, and a few compute slots.

Invariants, all under one lock:

- `granted` is the sum of the live grants, and `granted + store.bytes` never rises past the budget
  by admission. A stream's state and a model's growth move in from a grant that had reserved them.
  Arenas that are kept for the next call stay only in the room that is left.
- A model with users is never evicted. It gains a user only on admission, so waiting calls cannot
  lock each other out. The folder's models always have one, and a call on one uses it from the
  moment that it looks its name up, so that a new version takes nothing from under it.
- A slot is held only while computing, never while waiting for the network or for memory. So those
  who hold slots always finish, and slots go in the order that they were asked for.
- A call that waits for memory holds none, unless it is compiling, or has received the model or the
  JPEG that it brought. Such calls are refused sooner than left to wait for each other.
- Others may pass a waiting call for as long as what was there before it is in its way. From then on
  it is owed its room, and they pass only if they leave that free. So it waits for no more than
  those before it and one round of those who passed.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from itertools import count

from neonrpc._contract.errors import DeadlineExceeded, LimitExceeded, Overloaded, Unavailable
from neonrpc._contract.sizes import format_size

from ..backend import native
from ..compiler.constants import Constant
from ..limits import Limits
from .model import Model
from .store import Holding, Resident, Store, bytes_of

# A call this small passes if the small ones together leave the room that is owed.
_SMALL_BYTES = 1 << 20
_POLL_SECONDS = 0.05  # how soon a waiting call notices that its client has gone
_WAITING_FOR_STREAMS = "it is waiting for memory that open streams or calls hold (--memory-budget)"


@dataclass(slots=True, eq=False)
class Grant:
    """What one call, stream or step asks for, and then holds."""

    size: int
    model_id: str | None = None  # of a model that it keeps from eviction
    is_call: bool = False
    is_transfer: bool = False  # it holds a thread while its tensors move
    is_stream: bool = False  # it may stay for as long as its client likes
    is_busy: bool = False  # of a stream: it is opening, or taking a step
    name: str = ""  # that a stream opened its model under
    received: int = 0  # bytes that are in memory already, while it waits
    holding: int = 0  # bytes that its call has been granted already
    ticket: int = 0
    resident: Resident | None = None
    has_slot: bool = False


class Budget:
    def __init__(self, limits: Limits, arenas: native.ArenaPool | None = None) -> None:
        self.limits = limits
        self.store = Store(arenas or native.ArenaPool())
        self.granted = self.calls = self.streams = self.admissions = 0
        self.stopping = False
        self._transfers = self._computing = 0
        self._live: set[Grant] = set()
        self._queue: list[Grant] = []  # for memory
        self._slot_queue: list[Grant] = []
        self._tickets = count()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)

    @property
    def used(self) -> int:
        return self.granted + self.store.bytes

    @property
    def waiting(self) -> int:
        return len(self._queue) + len(self._slot_queue)

    @property
    def in_flight(self) -> int:
        with self._lock:
            return self.calls + sum(grant.is_busy for grant in self._live)

    def inventory(self) -> list[Holding]:
        with self._lock:
            streams = [(each.resident, each.name) for each in self._live if each.is_stream]
            return self.store.holdings(Counter(streams))

    def evictions(self) -> dict[tuple[str, str], int]:
        """By name and precision, for those that were evicted most lately."""
        with self._lock:
            return dict(self.store.evicted)

    def admit(self, grant: Grant, has_ended: Callable[[], bool]) -> None:
        """Reserves the grant's bytes, waiting if need be."""
        with self._lock:
            grant.ticket = next(self._tickets)
            if self._try(grant):
                return
            self._check_beside_folder(grant)
            received = grant.received + sum(waiter.received for waiter in self._queue)
            if received > self.limits.memory_budget_bytes // 4:
                raise self._overloaded(grant, "the queue is full")
            holding = grant.holding + sum(waiter.holding for waiter in self._queue)
            if grant.holding and holding + grant.size > self.limits.memory_budget_bytes:
                raise self._overloaded(grant, "others that hold memory wait for more")
            self._wait(self._queue, grant, self._try, has_ended)

    def take_slot(self, grant: Grant, has_ended: Callable[[], bool]) -> None:
        with self._lock:
            if not self._try_slot(grant):
                self._wait(self._slot_queue, grant, self._try_slot, has_ended)

    def return_slot(self, grant: Grant) -> None:
        with self._lock:
            self._computing -= grant.has_slot
            grant.has_slot = False
            if self._slot_queue:
                self._changed.notify_all()

    def release(self, grant: Grant) -> None:
        """Does nothing the second time, or for a grant that was never admitted."""
        with self._lock:
            if grant not in self._live:
                return
            self._live.remove(grant)
            self.granted -= grant.size
            self.calls -= grant.is_call
            self._transfers -= grant.is_transfer
            if grant.resident:
                grant.resident.users -= 1
                self.store.settle(grant.resident)
                # A small model is compiled without a reservation, so its room is made now.
                if (
                    excess := self.granted + self.store.bytes - self.limits.memory_budget_bytes
                ) > 0:
                    self.store.free(excess, grant.resident)
                grant.resident = None
            if self._queue:
                self._changed.notify_all()

    def resize(self, grant: Grant, size: int) -> None:
        """For a stream's state and its model, whose bytes the step that made them had reserved."""
        with self._lock:
            self.granted += size - grant.size
            grant.size = size
            if grant.resident:
                self.store.settle(grant.resident)

    def peek(self, model_id: str, holder: Hashable, name: str, is_call: bool) -> Model:
        with self._lock:
            resident = self.store.find(model_id, is_call)
            resident.add_holder(holder, name)
            return resident.model

    def serve(self, name: str, resident: Resident | None, call_bytes: int = 0) -> None:
        """Keeps a model for the folder, in place of the last of its name, if calls still fit."""
        with self._lock:
            others = [each for key, each in self.store.served.items() if key != name]
            if resident:
                self.store.settle(resident)
                held, budget = bytes_of([*others, resident]), self.limits.memory_budget_bytes
                if held + call_bytes > budget:
                    raise LimitExceeded(
                        f"with it, the folder's models would hold {format_size(held)}, and a call "
                        f"needs {format_size(call_bytes)} more; the whole budget is "
                        f"{format_size(budget)} (--memory-budget)"
                    )
                self._check_beside_old_versions(name, [*others, resident], call_bytes)
            self.store.serve(name, resident)
            self._changed.notify_all()

    def use(self, resident: Resident) -> None:
        """It must be resident. Call `leave` afterwards."""
        with self._lock:
            resident.users += 1

    def leave(self, resident: Resident) -> None:
        with self._lock:
            resident.users -= 1
            self.store.settle(resident)

    def room_beside_folder(self, model_id: str | None) -> int:
        """What the folder's models leave, for a call and its own model."""
        served = self.store.served_bytes
        if served and (resident := self.store.peek(model_id)) and resident.version_id:
            served = max(served - resident.counted.total_bytes, 0)
        return self.limits.memory_budget_bytes - served

    def room_for_calls(self) -> int:
        """What streams and the models in use leave."""
        with self._lock:
            held = self._stream_bytes() + self.store.bytes_in_use()
            return self.limits.memory_budget_bytes - held

    def check_beside_streams(self, grant: Grant) -> None:
        with self._lock:
            self._check_beside_folder(grant)
        if grant.size + grant.holding > self.room_for_calls():
            raise Overloaded(_WAITING_FOR_STREAMS)

    def pin(
        self, grant: Grant, model_id: str, holder: Hashable, name: str, new: Model | None = None
    ) -> bool:
        """Ties a model to the grant, if it is resident or is given."""
        with self._lock:
            resident = self.store.get(model_id)
            if new and not resident:
                resident = self.store.add(model_id, new)
            if resident:
                resident.users += 1
                resident.add_holder(holder, name)
                self.store.settle(resident)
            grant.resident = resident
            return resident is not None

    def hold(self, constants: Collection[Constant]) -> None:
        with self._lock:
            self.store.hold(constants)

    def let_go(self, constants: Collection[Constant]) -> None:
        with self._lock:
            self.store.let_go(constants)

    def unload(self, model_id: str, holder: Hashable) -> None:
        """A holder that is not a number is a connection, which its client may have made anew."""
        with self._lock:
            if resident := self.store.peek(model_id):
                holders = resident.holders
                if holder not in holders and not isinstance(holder, int):
                    resident.holders = {each: None for each in holders if isinstance(each, int)}
                holders.pop(holder, None)
                self.store.settle(resident)

    def open_stream(self) -> None:
        with self._lock:
            if self.streams >= self.limits.max_streams:
                raise Overloaded(
                    f"the server already has its limit of {self.streams} open streams "
                    "(--max-streams)"
                )
            self.streams += 1

    def close_stream(self) -> None:
        with self._lock:
            self.streams -= 1

    def _stream_bytes(self) -> int:
        return sum(grant.size for grant in self._live if grant.is_stream)

    def _check_beside_old_versions(self, name: str, served: list[Resident], size: int) -> None:
        """Those that calls or streams use stay beside the new one. No call may wait for them."""
        leaving = self.store.served.get(name)
        old = [each for each in self.store.versions() if each.users > int(each is leaving)]
        held = self._stream_bytes() + bytes_of([*served, *old])
        if held + size > self.limits.memory_budget_bytes:
            raise Overloaded(_WAITING_FOR_STREAMS)

    def _check_beside_folder(self, grant: Grant) -> None:
        """The folder's models are never evicted, so waiting for their room would be in vain."""
        store, budget = self.store, self.limits.memory_budget_bytes
        if store.served:
            need = grant.size + grant.holding
            need += bytes_of([*store.served.values(), store.peek(grant.model_id)])
            if need > budget:
                raise LimitExceeded(
                    f"it needs {format_size(need - store.served_bytes)} of memory, and the "
                    f"folder's models hold {format_size(store.served_bytes)} of the budget of "
                    f"{format_size(budget)} (--memory-budget)"
                )

    def _wait(
        self,
        queue: list[Grant],
        grant: Grant,
        attempt: Callable[[Grant], bool],
        has_ended: Callable[[], bool],
    ) -> None:
        limits = self.limits
        # An upload that has arrived is not thrown away: max_transfers bounds those.
        if self.waiting >= limits.max_waiting and not (grant.is_transfer and grant in self._live):
            raise self._overloaded(grant, "the queue is full")
        give_up = time.monotonic() + limits.max_wait_seconds
        queue.append(grant)
        try:
            while time.monotonic() < give_up:
                if has_ended():
                    raise DeadlineExceeded("the call ended while it was waiting")
                if attempt(grant):
                    return
                self._changed.wait(_POLL_SECONDS)
            raise self._overloaded(grant, f"it has waited {limits.max_wait_seconds} s")
        finally:
            queue.remove(grant)
            self._changed.notify_all()

    def _try_slot(self, grant: Grant) -> bool:
        if self._computing < self.limits.max_calls and self._slot_queue[:1] in ([], [grant]):
            self._computing += 1
            grant.has_slot = True
        return grant.has_slot

    def _try(self, grant: Grant) -> bool:
        if self.stopping:
            raise Unavailable("the server is stopping")
        resident = None if grant.model_id is None else self.store.find(grant.model_id)
        if resident:
            self.store.settle(resident)
        if self._lacks_a_thread(grant) or (self._queue and not self._may_pass(grant, resident)):
            return False
        room = self.limits.memory_budget_bytes - self.granted - self.store.bytes - grant.size
        shortfall = self.store.arenas.trim(max(room, 0)) - room
        if shortfall > 0 and not self.store.free(shortfall, resident):
            return False
        if resident:
            resident.users += 1
            self.store.hits += grant.is_call or grant.is_stream
        grant.resident, grant.ticket = resident, next(self._tickets)
        self._live.add(grant)
        self.granted += grant.size
        self.calls += grant.is_call
        self._transfers += grant.is_transfer
        self.admissions += 1
        return True

    def _lacks_a_thread(self, grant: Grant) -> bool:
        return grant.is_transfer and self._transfers >= self.limits.max_transfers

    def _may_pass(self, grant: Grant, resident: Resident | None) -> bool:
        budget = self.limits.memory_budget_bytes
        if self.granted + grant.size > budget:
            return False  # it would not fit anyway
        for waiter in self._queue:
            if waiter is grant:
                break
            # Those admitted since the waiter came are passers, even if they had come before it.
            older = {held for held in self._live if held.is_stream or held.ticket < waiter.ticket}
            models = {held.resident for held in older} | {self.store.peek(waiter.model_id)}
            models.update(self.store.served.values())
            room = budget - waiter.size - _held(older, models)
            if room < 0 or self._lacks_a_thread(waiter):
                continue
            passers = {
                held
                for held in self._live - older
                if held.size <= _SMALL_BYTES or grant.size > _SMALL_BYTES
            }
            return (
                _held(
                    passers | {grant}, ({held.resident for held in passers} | {resident}) - models
                )
                <= room
            )
        return True

    def _overloaded(self, grant: Grant, why: str) -> Overloaded:
        return Overloaded(
            f"the server is busy and {why}: the call needs {format_size(grant.size)}, "
            f"and {self.calls} calls and "
            f"{self.streams} streams are using {format_size(self.used)} of "
            f"{format_size(self.limits.memory_budget_bytes)} (--memory-budget)"
        )


def _held(grants: set[Grant], models: set[Resident | None]) -> int:
    return sum(grant.size for grant in grants) + bytes_of(models)
