"""Benchmark reports, and the JSON that they are saved as."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from statistics import median
from time import perf_counter
from typing import Any, cast, get_origin

from ._contract.results import Benchmark, Conditions, Info
from ._display import describe, duration, table

# Every later release must read this one. Add fields freely; change the version for anything else.
FORMAT_VERSION = 1
_ROUND_TRIPS, _ROUND_TRIP_SECONDS = 15, 0.2


@dataclass(frozen=True)
class Measurement:
    """One call or layer, timed on the device. Times are in seconds."""

    name: str
    threads: int
    runs: int
    p50: float
    p99: float
    unit: str  # of the rate and the peak: "GFLOP/s" for matrix products, else "GB/s"
    rate: float
    peak: float
    round_trip: float | None  # of an ordinary call; None for a layer within a chain


@dataclass(frozen=True)
class Report:
    """What `Model.bench` returns. Print it for a table."""

    device: Info
    before: Conditions
    after: Conditions
    measurements: list[Measurement]

    def to_json(self) -> str:
        """What `neonrpc bench --json` prints and `--compare` reads."""
        document: dict[str, Any] = {"format_version": FORMAT_VERSION} | asdict(self)
        if not self.device.features:  # so that an older report is written back as it was
            del document["device"]["features"]
        return json.dumps(document, indent=2)

    def __str__(self) -> str:
        header = ("", "threads", "p50", "p99", "rate", "of peak", "round trip")
        rows = [
            (
                row.name,
                str(row.threads),
                duration(row.p50),
                duration(row.p99),
                f"{row.rate:.1f} {row.unit:7}",
                f"{row.rate / row.peak:.0%}",
                "" if row.round_trip is None else duration(row.round_trip),
            )
            for row in self.measurements
        ]
        conditions = f"before: {self.before}\nafter:  {self.after}"
        return "\n\n".join((describe(self.device), table(header, rows), conditions))


def make_report(device: Info, benchmark: Benchmark, call: Callable[[], Any]) -> Report:
    """`call` makes the same call in the ordinary way."""
    parts = benchmark.measurements
    measurements = [
        Measurement(
            f"{index} {part.name}" if part is not parts[-1] else part.name,
            benchmark.threads,
            part.runs,
            part.p50,
            part.p99,
            "GFLOP/s" if part.flops else "GB/s",
            (part.flops or part.bytes) / part.p50 / 1e9,
            part.peak / 1e9,
            _round_trip(call) if part is parts[-1] else None,
        )
        for index, part in enumerate(parts)
    ]
    return Report(device, benchmark.before, benchmark.after, measurements)


def _round_trip(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < _ROUND_TRIPS and sum(times) < _ROUND_TRIP_SECONDS:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return median(times)


def read_report(saved: bytes) -> Report:
    """Raises ValueError, with the reason, unless it is a report that this release understands."""
    try:
        document = json.loads(saved)
        if document["format_version"] != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {document['format_version']!r:.20}, "
                f"and this release reads {FORMAT_VERSION}; upgrade neonrpc"
            )
        measurements = [_known(Measurement, row) for row in document["measurements"]]
        if not all(0 < row.p50 < math.inf for row in measurements):
            raise ValueError("a measurement lacks a positive p50")
        before, after = (_known(Conditions, document[when]) for when in ("before", "after"))
        features = tuple(map(str, document["device"].get("features", ())))
        return Report(
            _known(Info, document["device"] | {"features": features}), before, after, measurements
        )
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("it is not laid out as `neonrpc bench --json` writes it") from None


def _known(kind: type[Any], saved: dict[str, Any]) -> Any:
    """Passes over fields that a later release has added."""
    for field in fields(kind):
        value, expected = saved[field.name], cast(Any, field.type)
        expected = get_origin(expected) if get_origin(expected) in (dict, tuple) else expected
        forms = (0, 0.0) if isinstance(value, int | float) else (value,)  # JSON has one number
        fits = any(isinstance(form, expected) for form in forms)
        if not fits or (isinstance(value, str) and not value.isprintable()):
            raise ValueError(f"its {field.name} is {value!r:.40}")
    return kind(**{field.name: saved[field.name] for field in fields(kind)})
