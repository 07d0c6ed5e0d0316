"""Pictures of reports. Names are users' text, so none is read as mathematics."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._bench.compare import pair_up
from .._bench.profile import Profile
from .._display import describe, printable
from .._extras import import_extra
from .._report import Report
from .files import check_output, replacing

_BLUE, _AMBER, _RED, _GRID = "#2170c8", "#8f5300", "#cc3340", "#e1e6ec"
_DRAWN_STEPS, _LONGEST_LABEL = 15, 56


def _label(text: str) -> str:
    """The end of a node's name is what tells it from the others."""
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else f"...{text[3 - _LONGEST_LABEL :]}"


class Plot:
    """Made before anything is measured, so that a missing library or a bad path loses nothing."""

    def __init__(self, path: str) -> None:
        self._path = os.path.expanduser(path)
        check_output(self._path, (".png", ".svg", ".pdf"))
        self._figure = import_extra("matplotlib.figure", "plot", "--plot").Figure

    def reports(self, report: Report, other: Report | None, own: str, theirs: str) -> None:
        rows = report.measurements
        figure = self._figure((9, 2 + 0.3 * len(rows)), layout="constrained")
        axes, places = figure.subplots(), range(len(rows))
        p50s, p99s = [1e6 * row.p50 for row in rows], [1e6 * row.p99 for row in rows]
        axes.plot(p50s, places, "o", color=_BLUE, label=f"p50 in {own}" if other else "p50")
        axes.hlines(places, p50s, p99s, color=_BLUE, label="to p99")
        title = describe(report.device)
        if other:
            times = [1e6 * match.p50 if match else np.nan for _, match in pair_up(report, other)]
            axes.plot(times, places, "D", color=_AMBER, fillstyle="none", label=f"p50 in {theirs}")
            title = f"{own}: {title}\n{theirs}: {describe(other.device)}"
        swept = len({row.threads for row in rows}) > 1
        labels = [f"{row.name}, threads={row.threads}" if swept else row.name for row in rows]
        axes.set_yticks(places, list(map(_label, labels)), parse_math=False)
        axes.set(xscale="log", xlabel="microseconds on the device", ylim=(len(rows) - 0.5, -0.5))
        axes.grid(color=_GRID)
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        self._save(figure, title)

    def profile(self, report: Report, profiles: Sequence[Profile]) -> None:
        best = min(profiles, key=lambda profile: profile.percentile(50))
        steps = best.benchmark.measurements[:-1][:_DRAWN_STEPS]
        figure = self._figure((9, 4.5 + 0.25 * len(steps)), layout="constrained")
        upper, lower = figure.subfigures(2, height_ratios=(3, 1 + 0.25 * len(steps)))
        frames, nodes = upper.subplots(), lower.subplots()
        for profile in profiles:
            label = f"threads: {profile.benchmark.threads}"
            frames.plot(1e6 * profile.computing, ".", markersize=3, label=label, rasterized=True)
        if best.period:
            frames.axhline(1e6 * best.period, color=_RED, label="the period")
        frames.set(yscale="log", xlabel="frame", ylabel="microseconds on the device")
        frames.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        frames.grid(color=_GRID)
        nodes.barh(range(len(steps)), [1e6 * step.p50 for step in steps], color=_BLUE)
        nodes.set_yticks(range(len(steps)), [_label(step.name) for step in steps], parse_math=False)
        nodes.set(xlabel="p50 of the costliest steps in a hot loop, microseconds")
        nodes.invert_yaxis()
        self._save(figure, f"{report.measurements[0].name}\n{describe(report.device)}")

    def _save(self, figure: Any, title: str) -> None:
        figure.suptitle(title, fontsize=10, parse_math=False)
        with replacing(self._path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # that the font lacks
            figure.savefig(file, dpi=110, format=Path(self._path).suffix[1:].lower())
