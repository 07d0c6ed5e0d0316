"""Time kernels on the board itself, so that the network is not in the figure.

With no KERNEL it runs a short suite. A size is the number of values for a function, the hidden size
for a GRU or an LSTM, the width for dense, the channels for a convolution, or an image's side.
Of an ONNX file it times only the GRU and LSTM nodes; `neonrpc profile` times the whole model.

examples:
  neonrpc bench ssh://pi@board --json > pi4.json
  neonrpc bench pi5.local --tls-dir certs --compare pi4.json --plot both.png
  neonrpc bench ssh://pi@board gru --sizes 64,128,256 --threads 1,4 --steps 100
  neonrpc bench ssh://pi@board model.onnx
"""

import argparse
import shlex
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from .._arguments.options import choice
from .._bench.cases import SWEEPS, Case, Cases, default_suite
from .._bench.compare import comparison, load_report
from .._contract.errors import InvalidArgument
from .._display import describe, printable
from .._extras import import_extra
from .._layers.recurrent import GRU
from .._report import Report
from .plots import Plot
from .progress import with_progress
from .target import add_json, add_target, check_threads, counts, open_target


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "kernel", metavar="KERNEL", nargs="?", help=f"an ONNX file, or one of {', '.join(SWEEPS)}"
    )
    for flag, text in (
        ("--sizes", "the kernel's sizes"),
        ("--batch", "the kernel's batch sizes (default: 1)"),
        ("--steps", "the time steps of a GRU or an LSTM (default: 1)"),
        ("--threads", "numbers of threads (default: the server's)"),
    ):
        parser.add_argument(
            flag, metavar="N,...", type=counts, nargs="+", action="extend", help=text
        )
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="for each measurement (default: 0.5)"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the result as PNG, SVG or PDF")
    parser.add_argument("--compare", metavar="REPORT", help="a report saved from --json")
    add_json(parser)


def _listed(groups: list[list[int]] | None) -> list[int]:
    return [number for group in groups or () for number in group]


def _cases(options: argparse.Namespace, max_tensor_bytes: int) -> list[Case]:
    if options.kernel is None:
        if options.sizes or options.batch or options.steps:
            raise InvalidArgument("--sizes, --batch and --steps need a KERNEL")
        return default_suite(max_tensor_bytes)
    shapes = product(_listed(options.batch) or [1], _listed(options.steps) or [1])
    makers = [Cases(batch, steps, max_tensor_bytes) for batch, steps in shapes]
    path = Path(options.kernel)
    if not path.suffix:
        kernel = choice("KERNEL", options.kernel, list(SWEEPS))
        sizes = _listed(options.sizes) or SWEEPS[kernel]
        return [maker.named(kernel, size) for size, maker in product(sizes, makers)]
    if options.sizes:
        raise InvalidArgument("an ONNX file has its own sizes; sweep --steps or --batch")
    import_extra("onnx", "onnx", "an ONNX file")
    from .._layers.onnx_import import read_every_onnx_node

    cells, others = read_every_onnx_node(path)
    whole = f"`neonrpc profile {shlex.quote(options.target)} {shlex.quote(options.kernel)}`"
    if not cells:
        raise InvalidArgument(f"{path} has no GRU or LSTM node to time; {whole} times the model")
    listed = ", ".join(f"{operator} {count}" for operator, count in others.most_common(6))
    listed += ", and more" * (len(others) > 6)
    note = (
        f"this times only the {len(cells)} recurrent nodes, at --steps and --batch and not the "
        f"file's shapes. It leaves out {others.total()} others ({listed or 'none'}); "
        f"{whole} times the whole model"
    )
    print(f"neonrpc: {printable(note)}", file=sys.stderr)
    return [
        maker.recurrent(name, partial(GRU._of, fields), len(fields.cells[0].input_weight))
        for (name, fields), maker in product(cells, makers)
    ]


def main(options: argparse.Namespace) -> None:
    saved = load_report(options.compare) if options.compare else None
    plot = Plot(options.plot) if options.plot else None
    with open_target(options) as device:
        info = device.info()
        cases = {case.name: case for case in _cases(options, info.limits["max_tensor_bytes"])}
        threads = _listed(options.threads) or [info.threads]
        check_threads(threads, info)
        reports, rows = [], []
        for name, count in with_progress(list(product(cases, threads)), lambda run: run[0]):
            reports.append(cases[name].measure(device, options.seconds, count))
            rows.append(replace(reports[-1].measurements[-1], name=name))
    report = Report(info, reports[0].before, reports[-1].after, rows)
    print(report.to_json() if options.json else report)
    if saved:
        text = comparison(report, saved, "this run", "the saved one")
        print(
            f"\nsaved: {describe(saved.device)}\n\n{text}",
            file=sys.stderr if options.json else sys.stdout,
        )
    if plot:
        plot.reports(report, saved, "this run", "the saved one")
