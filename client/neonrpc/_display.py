"""Tables and figures for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it loads NumPy, and the command must catch Ctrl-C before that
    from ._contract.results import Info


def printable(text: str) -> str:
    """A name from a file, with nothing in it that a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def shape_text(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is text; the rest are figures, aligned on the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = []
    for first, *rest in (header, *rows):
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        lines.append("  ".join((first.ljust(widths[0]), *cells)).rstrip())
    return "\n".join(lines)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def describe(info: "Info") -> str:
    threads = f"{info.threads} thread{'s' * (info.threads != 1)}"
    machine = f"{info.cpu}, {info.machine}"
    extras = ", ".join(name for name in info.cpu_features if name != info.backend)
    backend = f"{info.backend} with {extras}" if extras else info.backend
    return f"neonrpc {info.version} on {machine}: back end {backend}, {threads}"
