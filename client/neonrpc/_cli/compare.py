"""Compare two saved reports. It needs no server.

They are what `bench --json` or `profile --json` printed. Rows are matched by name, shapes,
precision and arithmetic. The speed-up is that of B over A.

example:
  neonrpc compare pi4.json pi5.json --plot both.png
"""

import argparse

from .._bench.compare import comparison, load_report
from .._display import describe, printable
from .plots import Plot


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A.json")
    parser.add_argument("b", metavar="B.json")
    parser.add_argument("--plot", metavar="FILE", help="draw both as PNG, SVG or PDF")


def main(options: argparse.Namespace) -> None:
    plot = Plot(options.plot) if options.plot else None
    a, b = load_report(options.a), load_report(options.b)
    for letter, path, report in (("A", options.a, a), ("B", options.b, b)):
        print(f"{letter} is {printable(path)}, from {describe(report.device)}; {report.after}")
    print(f"\n{comparison(b, a, 'B', 'A')}")
    if plot:
        plot.reports(b, a, "B", "A")
