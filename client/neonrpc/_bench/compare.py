"""Sets one report beside another."""

from pathlib import Path

from .._contract.errors import InvalidArgument
from .._display import duration, table
from .._report import Measurement, Report, read_report

Pair = tuple[Measurement, Measurement | None]


def load_report(path: str) -> Report:
    try:
        return read_report(Path(path).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InvalidArgument(f"cannot read {path} as a benchmark report: {reason}") from None


def _differences(row: Measurement, other: Measurement) -> list[str]:
    """Reports of the first release have no shapes, and are all float32."""
    forms = [
        ("shapes", row.shapes or other.shapes, other.shapes or row.shapes),
        ("precision", row.precision or "float32", other.precision or "float32"),
        ("arithmetic", row.arithmetic or "float32", other.arithmetic or "float32"),
    ]
    return [f"{what} {own} against {theirs}" for what, own, theirs in forms if own != theirs]


def pair_up(report: Report, other: Report) -> list[Pair]:
    """With the same case, on the same number of threads if it is there: boards differ in cores."""
    pairs: list[Pair] = []
    for row in report.measurements:
        same = [e for e in other.measurements if e.name == row.name and not _differences(row, e)]
        pairs.append((row, min(same, key=lambda e: e.threads != row.threads, default=None)))
    return pairs


def comparison(report: Report, other: Report, own: str, theirs: str) -> str:
    """`own` and `theirs` are words for the two. The speed-up is that of `report`."""
    rows, notes = [], []
    for row, match in pair_up(report, other):
        cells = ("", "-", "")
        if match:
            cells = (str(match.threads), duration(match.p50), f"{match.p50 / row.p50:.2f}x")
        elif namesakes := [each for each in other.measurements if each.name == row.name]:
            nearest = min((_differences(row, each) for each in namesakes), key=len)
            notes.append(f"{row.name} is not compared, since {own} has {' and '.join(nearest)}")
        else:
            notes.append(f"{row.name} is not in {theirs}")
        rows.append((row.name, str(row.threads), duration(row.p50), *cells))
    names = {row.name for row in report.measurements}
    notes += [f"{e.name} is only in {theirs}" for e in other.measurements if e.name not in names]
    header = ("", "threads", f"p50 in {own}", "threads", f"p50 in {theirs}", "speed-up")
    return "\n\n".join(filter(None, (table(header, rows), "\n".join(dict.fromkeys(notes)))))
