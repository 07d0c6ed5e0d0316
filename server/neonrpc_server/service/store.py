"""Resident models, by content id. The budget's lock guards everything here."""

from collections import OrderedDict
from dataclasses import dataclass

from neonrpc._wire.status import ModelMissing

from ..model import Model


@dataclass
class Resident:
    model: Model
    users: int = 0


class Store:
    def __init__(self) -> None:
        self._residents: OrderedDict[str, Resident] = OrderedDict()  # least recently used first
        self.bytes = self.hits = self.misses = self.evictions = 0

    def __len__(self) -> int:
        return len(self._residents)

    def __contains__(self, model_id: str) -> bool:
        return model_id in self._residents

    def find(self, model_id: str) -> Resident:
        if model_id not in self._residents:
            self.misses += 1
            raise ModelMissing("the model is not resident; repeat the call with it attached")
        self._residents.move_to_end(model_id)
        return self._residents[model_id]

    def add(self, model_id: str, model: Model) -> None:
        self._residents[model_id] = Resident(model)
        self.bytes += model.resident_bytes

    def free(self, wanted: int, spared: Resident | None) -> bool:
        """Evicts models that are not in use, but only if that frees all the bytes wanted."""
        chosen = []
        for model_id, resident in self._residents.items():
            if wanted > 0 and resident.users == 0 and resident is not spared:
                chosen.append(model_id)
                wanted -= resident.model.resident_bytes
        if wanted > 0:
            return False
        for model_id in chosen:
            self.bytes -= self._residents.pop(model_id).model.resident_bytes
            self.evictions += 1
        return True
