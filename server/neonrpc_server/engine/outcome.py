"""What the engine tells whoever listens to it."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(slots=True)
class Outcome:
    """Of one call, or one step of a stream. Times are in seconds."""

    kernel: str  # never a client's text
    model: str = ""  # a client's text
    code: str = "OK"  # a gRPC status's name
    reason: str = ""  # "overloaded", "idle" or "stalled"
    queue: float = 0.0
    compute: float = 0.0
    total: float | None = None  # without the wait for its upload; None if it never ran
    received: int = 0  # bytes
    sent: int = 0
    is_finite: bool = True  # of a model's results and state
    precision: str = ""  # of its model
    stream: int = 0  # a number that tells its stream from the others
    is_reset: bool = False  # it is no call: a stream that held a NaN was reset or closed


class Listener(Protocol):
    def record(self, outcome: Outcome, /) -> None:
        """Called before the reply leaves, so it must be quick."""

    def settle(self) -> None:
        """Called once the reply has left."""
