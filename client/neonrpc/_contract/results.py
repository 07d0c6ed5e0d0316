"""Everything that a device can answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from .tensors import Array, Shape


@dataclass(frozen=True)
class Info:
    """What a device is. docs/limits.md explains `limits`, and docs/protocol.md `features`."""

    version: str
    machine: str
    cpu: str
    backend: str
    threads: int
    limits: dict[str, int]
    features: tuple[str, ...] = ()
    cpu_features: tuple[str, ...] = ()  # that the kernels use
    operators: tuple[str, ...] = ()  # that a graph may have
    dtypes: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # that it serves by name


@dataclass(frozen=True)
class Timing:
    """Where a call's time went, in seconds."""

    queue: float
    compute: float
    server: float
    round_trip: float


@dataclass(slots=True)
class ServerTiming:
    queue: float = 0.0
    compute: float = 0.0
    server: float = 0.0


@dataclass(frozen=True)
class Conditions:
    """What the board's sensors read. One that it lacks is None."""

    celsius: float | None = None
    hertz: float | None = None
    throttling: str | None = None

    def __str__(self) -> str:
        readings = [
            None if self.celsius is None else f"{self.celsius:.1f} C",
            None if self.hertz is None else f"{self.hertz / 1e6:.0f} MHz",
            self.throttling and f"throttling: {self.throttling}",
        ]
        return ", ".join(filter(None, readings)) or "no sensors"


@dataclass(frozen=True, slots=True)
class Timed:
    """One call or layer of a benchmark."""

    name: str = ""
    runs: int = 0
    p50: float = 0.0
    p99: float = 0.0
    flops: float = 0.0
    bytes: int = 0
    peak: float = 0.0
    operator: str = ""  # this and the next are a profile's
    shapes: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Benchmark:
    measurements: tuple[Timed, ...] = ()
    threads: int = 0
    before: Conditions
    after: Conditions
    resident_bytes: int = 0
    working_bytes: int = 0
    arithmetic: str = "float32"


@dataclass(slots=True, eq=False)
class Result:
    outputs: Sequence[Array] = ()
    timing: ServerTiming | None = None
    model_id: str = ""
    benchmark: Benchmark | None = None
    features: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    shape: Shape = ()


@dataclass(frozen=True, slots=True)
class Refusal:
    code: str = ""
    reason: str = ""
    details: str = ""
