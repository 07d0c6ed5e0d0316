"""What a server's requests share."""

from dataclasses import dataclass

from .budget import Budget
from .catalogue import Catalogue
from .engine import Engine
from .outcome import Listener


@dataclass(frozen=True)
class Service:
    engine: Engine
    budget: Budget
    listener: Listener
    catalogue: Catalogue
