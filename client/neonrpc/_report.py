"""Benchmark reports, and the JSON that they are saved as."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import median
from time import perf_counter
from typing import Any, cast, get_origin

from ._contract.abilities import HALF_ARITHMETIC
from ._contract.contents import tensors_in
from ._contract.errors import Error
from ._contract.requests import Kernel, Run
from ._contract.results import Benchmark, Conditions, Info, Result
from ._contract.tensors import Array
from ._display import describe, duration, shape_text, table

# Every later release must read this one. Add fields freely; change the version for anything else.
FORMAT_VERSION = 1
_LISTS = ("features", "cpu_features", "operators", "dtypes", "models")
_ADDED = (*_LISTS, "shapes", "precision", "arithmetic", "asked_arithmetic")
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
    shapes: str | None = None  # like "1x576 -> 1x1"; older reports lack this and what follows
    precision: str | None = None
    arithmetic: str | None = None  # "float16" if some of the whole call was computed in it
    asked_arithmetic: str | None = None


@dataclass(frozen=True)
class Report:
    """What `Model.bench` returns. Print it for a table."""

    device: Info
    before: Conditions
    after: Conditions
    measurements: list[Measurement]

    def to_json(self) -> str:
        """What `neonrpc bench --json` prints, and `--compare` and `neonrpc compare` read."""
        return json.dumps(as_document(self), indent=2)

    def __str__(self) -> str:
        header = ("", "threads", "p50", "p99", "rate", "of peak", "round trip")
        rows = [
            (
                row.name,
                str(row.threads),
                duration(row.p50),
                duration(row.p99),
                f"{row.rate:.1f} {row.unit:7}",
                f"{row.rate / row.peak:.0%}" if row.peak > 0 else "",
                "" if row.round_trip is None else duration(row.round_trip),
            )
            for row in self.measurements
        ]
        conditions = f"before: {self.before}\nafter:  {self.after}"
        notes = dict.fromkeys(
            describe_arithmetic(row.asked_arithmetic, row.arithmetic, self.device)
            for row in self.measurements
        )
        parts = describe(self.device), table(header, rows), *notes, conditions
        return "\n\n".join(filter(None, parts))


def as_document(report: Report) -> dict[str, Any]:
    document: dict[str, Any] = {"format_version": FORMAT_VERSION} | asdict(report)
    for part in (document["device"], *document["measurements"]):
        for name in _ADDED:  # so that an older report is written back as it was
            if not part.get(name):
                part.pop(name, None)
    return document


def describe_shapes(inputs: Iterable[Array], outputs: Iterable[Array]) -> str:
    sides = (", ".join(shape_text(array.shape) for array in side) for side in (inputs, outputs))
    return " -> ".join(sides)


def describe_arithmetic(asked: str | None, used: str | None, device: Info) -> str:
    """Empty unless float16 was asked for."""
    if asked != "float16":
        return ""
    if used == asked:
        return "It ran with float16 arithmetic."
    if HALF_ARITHMETIC in device.cpu_features:
        return "It ran in float32, since no part of this model gains from float16 arithmetic."
    return "It ran in float32, since the back end has no float16 arithmetic on this processor."


def benchmark_of(result: Result) -> Benchmark:
    if result.benchmark is None:
        raise Error("the server's reply has no benchmark")
    return result.benchmark


def make_report(
    device: Info,
    result: Result,
    request: Kernel | Run,
    call: Callable[[], Sequence[Array]],
    precision: str = "float32",
    asked_arithmetic: str = "float32",
) -> Report:
    """`call` makes the request in the ordinary way."""
    benchmark = benchmark_of(result)
    parts = benchmark.measurements
    shapes = describe_shapes((array for _, array in tensors_in(request)), call())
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
            round_trip(call) if part is parts[-1] else None,
            shapes,
            precision,
            benchmark.arithmetic,
            asked_arithmetic,
        )
        for index, part in enumerate(parts)
    ]
    return Report(device, benchmark.before, benchmark.after, measurements)


def round_trip(call: Callable[[], Any]) -> float:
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
        if not all(row.p50 > 1e-100 for row in measurements):
            raise ValueError("a measurement lacks a positive p50")
        before, after = (_known(Conditions, document[when]) for when in ("before", "after"))
        device = document["device"]
        lists = {name: tuple(map(str, device.get(name, ()))) for name in _LISTS}
        return Report(_known(Info, device | lists), before, after, measurements)
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("it is not laid out as `neonrpc bench --json` writes it") from None


def _known(kind: type[Any], saved: dict[str, Any]) -> Any:
    """Passes over fields that a later release has added."""
    values = {}
    for field in fields(kind):
        value = saved.get(field.name) if field.name in _ADDED else saved[field.name]
        expected = cast(Any, field.type)
        expected = get_origin(expected) if get_origin(expected) in (dict, tuple) else expected
        is_number = isinstance(value, int | float)
        forms = (0, 0.0) if is_number else (value,)  # JSON has one number
        fits = any(isinstance(form, expected) for form in forms)
        if (
            not fits
            or (is_number and not abs(cast(float, value)) < 1e100)
            or _is_unprintable(value)
        ):
            raise ValueError(f"its {field.name} is {value!r:.40}")
        values[field.name] = value
    return kind(**values)


def _is_unprintable(value: object) -> bool:
    texts = value if isinstance(value, tuple) else (value,)
    return any(isinstance(text, str) and not text.isprintable() for text in texts)
