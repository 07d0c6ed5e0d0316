"""Sets a report beside a saved one, as a table or a plot."""

from pathlib import Path

from .._contract.errors import InvalidArgument
from .._display import describe, duration, table
from .._extras import import_extra
from .._report import Measurement, Report, read_report


def load_report(path: str) -> Report:
    try:
        return read_report(Path(path).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InvalidArgument(f"cannot read {path} as a benchmark report: {reason}") from None


def _counterpart(row: Measurement, saved: Report) -> Measurement | None:
    """The same case, on the same number of threads if it was saved: boards differ in cores."""
    same = [other for other in saved.measurements if other.name == row.name]
    return min(same, key=lambda other: other.threads != row.threads, default=None)


def comparison(report: Report, saved: Report) -> str:
    rows = []
    for row in report.measurements:
        other = _counterpart(row, saved)
        theirs = ("", "not saved", "")
        if other:
            theirs = (str(other.threads), duration(other.p50), f"{other.p50 / row.p50:.2f}x")
        rows.append((row.name, str(row.threads), duration(row.p50), *theirs))
    header = ("", "threads", "p50", "saved threads", "saved p50", "speed-up")
    return f"saved: {describe(saved.device)}\n\n{table(header, rows)}"


class Plot:
    """Made before the benchmark runs, so that a missing library or a bad path loses nothing."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser()
        if self._path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InvalidArgument(f"--plot is {path}; expected a .png, .svg or .pdf file")
        if not self._path.parent.is_dir():
            raise InvalidArgument(f"--plot is {path}, whose folder does not exist")
        self._figure = import_extra("matplotlib.figure", "plot", "--plot").Figure

    def draw(self, report: Report, saved: Report | None) -> None:
        rows = report.measurements
        figure = self._figure((9, 2 + 0.3 * len(rows)), layout="constrained")
        axes, places = figure.subplots(), range(len(rows))
        p50s, p99s = [1e6 * row.p50 for row in rows], [1e6 * row.p99 for row in rows]
        axes.plot(p50s, places, "o", color="#2170c8", label="p50")
        axes.hlines(places, p50s, p99s, color="#2170c8", label="to p99")
        title = describe(report.device)
        if saved:
            others = [_counterpart(row, saved) for row in rows]
            times = [1e6 * other.p50 if other else None for other in others]
            axes.plot(times, places, "D", color="#b56a00", fillstyle="none", label="saved p50")
            title += f"\nsaved: {describe(saved.device)}"
        swept = len({row.threads for row in rows}) > 1
        labels = [f"{row.name}, threads={row.threads}" if swept else row.name for row in rows]
        axes.set_yticks(places, labels, parse_math=False)
        axes.set(xscale="log", xlabel="microseconds on the device", ylim=(len(rows) - 0.5, -0.5))
        axes.grid(color="#e1e6ec")
        figure.suptitle(title, fontsize=10, parse_math=False)
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(self._path, dpi=110)
