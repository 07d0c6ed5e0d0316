"""Resident models by content id, and their constants. The budget's lock guards everything here."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from neonrpc._contract.errors import ModelMissing

from ..backend import native
from ..compiler.constants import Constant
from .model import Footprint, Model

_NOTHING = Footprint(0, frozenset(), 0)
_MOST_HOLDERS = 256  # a client that dies never says that it has gone
_MOST_EVICTED_NAMES = 64


@dataclass(eq=False)
class Resident:
    model_id: str
    model: Model
    name: str  # the latest that it was used under
    version_id: str = ""  # of the folder's model that it is, or that it is with lanes
    counted: Footprint = _NOTHING
    users: int = 0  # calls and streams
    holders: dict[Hashable, None] = field(default_factory=dict)  # clients that have not closed it

    def add_holder(self, holder: Hashable, name: str) -> None:
        """The folder is no holder: it passes None."""
        self.name = name or self.name
        if holder is None:
            return
        self.holders[holder] = None
        if len(self.holders) > _MOST_HOLDERS:
            del self.holders[next(iter(self.holders))]


@dataclass(frozen=True)
class Holding:
    """A resident model, as monitoring shows it."""

    name: str
    model_id: str
    source: str  # "folder", "client", or "replaced" for an old version that is still in use
    precision: str
    arithmetic: str
    lanes: int
    nbytes: int  # weights that models share count in each
    streams: int


def default_name(model: Model, model_id: str) -> str:
    return f"{model.kind}-{model_id[:6]}"


def bytes_of(residents: Iterable[Resident | None]) -> int:
    counted = [each.counted for each in residents if each]
    constants = {constant for each in counted for constant in each.constants}
    return sum(each.own_bytes for each in counted) + sum(each.nbytes for each in constants)


class Store:
    def __init__(self, arenas: native.ArenaPool) -> None:
        self.arenas = arenas
        self._residents: OrderedDict[str, Resident] = OrderedDict()  # least recently used first
        self._owners: Counter[Constant] = Counter()  # each counts once, however many have it
        self.served: dict[str, Resident] = {}  # the folder's, by name; each counts as a user
        self.evicted: Counter[tuple[str, str]] = Counter()  # by name and precision, the latest last
        self.bytes = self.served_bytes = self.hits = self.misses = self.evictions = 0

    def __len__(self) -> int:
        return len(self._residents)

    def get(self, model_id: str) -> Resident | None:
        if model_id in self._residents:
            self._residents.move_to_end(model_id)
        return self._residents.get(model_id)

    def peek(self, model_id: str | None) -> Resident | None:
        """Without counting as a use."""
        return self._residents.get(model_id or "")

    def find(self, model_id: str, is_call: bool = True) -> Resident:
        resident = self.get(model_id)
        if resident is None:
            self.misses += is_call
            raise ModelMissing
        return resident

    def bytes_in_use(self) -> int:
        """Of the models that cannot be evicted now."""
        return bytes_of(resident for resident in self._residents.values() if resident.users)

    def add(self, model_id: str, model: Model) -> Resident:
        resident = self._residents[model_id] = Resident(
            model_id, model, default_name(model, model_id)
        )
        return resident

    def versions(self) -> list[Resident]:
        """Those that are the folder's, or were."""
        return [each for each in self._residents.values() if each.version_id]

    def serve(self, name: str, resident: Resident | None) -> None:
        """In place of what had the name."""
        if resident:
            resident.users, resident.version_id = resident.users + 1, resident.model_id
        if old := self.served.pop(name, None):
            old.users -= 1
            self.settle(old)
        if resident:
            self.served[name] = resident
        self.served_bytes = bytes_of(self.served.values())

    def holdings(self, streams: Counter[tuple[Resident | None, str]]) -> list[Holding]:
        """`streams` are counted by their model, and by the name that they opened it under."""
        rows = [(name, resident, "folder") for name, resident in self.served.items()]
        served = set(self.served.values())
        current = {each.model_id for each in served}
        for resident in self._residents.values():
            if resident in served:
                continue
            if resident.holders or not resident.version_id:
                source = "client"
            else:
                source = "folder" if resident.version_id in current else "replaced"
            rows.append((resident.name, resident, source))
        shown = {resident: name for name, resident, _ in reversed(rows)}
        names = {(resident, name) for name, resident, _ in rows}
        counts = Counter[tuple[Resident | None, str]]()
        for (each, name), count in streams.items():
            counts[each, name if (each, name) in names or not each else shown[each]] += count
        return [
            Holding(
                name,
                each.model_id,
                source,
                each.model.precision,
                each.model.arithmetic,
                each.model.lanes,
                each.counted.total_bytes,
                counts[each, name],
            )
            for name, each, source in rows
        ]

    def hold(self, constants: Collection[Constant]) -> None:
        self.bytes += sum([each.nbytes for each in constants if each not in self._owners])
        self._owners.update(iter(constants))

    def let_go(self, constants: Collection[Constant]) -> None:
        for constant in constants:
            self._owners[constant] -= 1
            if not self._owners[constant]:
                del self._owners[constant]
                self.bytes -= constant.nbytes

    def settle(self, resident: Resident) -> None:
        """Counts what the model has grown or shrunk by, and drops it if nobody wants it."""
        if not resident.holders and not resident.users:
            self._drop(resident)
        elif resident.counted is not resident.model.footprint:
            self._count(resident, resident.model.footprint)

    def _count(self, resident: Resident, footprint: Footprint) -> None:
        self.hold(footprint.constants)
        self.let_go(resident.counted.constants)
        self.bytes += footprint.own_bytes - resident.counted.own_bytes
        resident.counted = footprint
        if resident in self.served.values():
            self.served_bytes = bytes_of(self.served.values())

    def _drop(self, resident: Resident) -> None:
        self._count(self._residents.pop(resident.model_id), _NOTHING)
        self.arenas.trim(0)

    def free(self, wanted: int, spared: Resident | None) -> bool:
        """Evicts models that are not in use, but only if that frees all the bytes wanted."""
        chosen, leaving = [], Counter[Constant]()
        for resident in self._residents.values():
            if wanted > 0 and resident.users == 0 and resident is not spared:
                chosen.append(resident)
                own, constants, _ = resident.counted
                leaving.update(iter(constants))
                wanted -= own + sum([c.nbytes for c in constants if leaving[c] == self._owners[c]])
        if wanted > 0:
            return False
        for resident in chosen:
            self._drop(resident)
            key = resident.name, resident.model.precision
            self.evicted[key] = self.evicted.pop(key, 0) + 1
            if len(self.evicted) > _MOST_EVICTED_NAMES:
                del self.evicted[next(iter(self.evicted))]
        self.evictions += len(chosen)
        return True
