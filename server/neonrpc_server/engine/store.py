"""Resident models, by content id. The budget's lock guards everything here."""

from collections import OrderedDict
from dataclasses import dataclass

from neonrpc._contract.errors import ModelMissing

from ..compiler.chain import Chain


@dataclass(eq=False)
class Resident:
    model_id: str
    outline: bytes  # shared by models that differ only in their weights' values
    model: Chain
    bytes: int = 0  # as last counted
    users: int = 0
    unwanted: bool = False  # it goes when its last user does


class Store:
    def __init__(self) -> None:
        self._residents: OrderedDict[str, Resident] = OrderedDict()  # least recently used first
        self.bytes = self.hits = self.misses = self.evictions = 0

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
            raise ModelMissing("the model is not resident; repeat the call with it attached")
        return resident

    def bytes_in_use(self, outline: bytes) -> int:
        """Of the models that cannot be evicted now, if one of them has this outline; else 0."""
        used = [resident for resident in self._residents.values() if resident.users]
        return (
            sum(each.bytes for each in used) if any(each.outline == outline for each in used) else 0
        )

    def add(self, resident: Resident) -> None:
        self._residents[resident.model_id] = resident
        self.settle(resident)

    def settle(self, resident: Resident) -> None:
        """Counts what the model has grown or shrunk by, and drops it if nobody wants it."""
        gone = resident.unwanted and resident.users == 0
        size = 0 if gone else resident.model.resident_bytes
        self.bytes += size - resident.bytes
        resident.bytes = size
        if gone:
            del self._residents[resident.model_id]

    def free(self, wanted: int, spared: Resident | None) -> bool:
        """Evicts models that are not in use, but only if that frees all the bytes wanted."""
        chosen = []
        for resident in self._residents.values():
            if wanted > 0 and resident.users == 0 and resident is not spared:
                chosen.append(resident)
                wanted -= resident.bytes
        if wanted > 0:
            return False
        for resident in chosen:
            self.bytes -= self._residents.pop(resident.model_id).bytes
            self.evictions += 1
        return True
