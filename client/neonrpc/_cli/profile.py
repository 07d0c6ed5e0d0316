"""Time a model on the board, and say whether it keeps up.

It takes the files and flags of `run`, and times all that the board does for a frame: decoding, the
network and its head. It lists the costliest steps with their shapes, and totals by operator.

With --period the board sleeps between frames, as it will in use, and a frame then takes longer than
in a hot loop. The exit status is 1 if over 1% of the deadlines are missed. With --lanes as well, it
tries other numbers of lanes to find how many sources fit.

examples:
  neonrpc profile ssh://pi@board detector.onnx --threads 1,2,4 --plot detector.png
  neonrpc profile local yolov8n.onnx photo.jpg --std 255 --head yolov8
  neonrpc profile pi.local detector photo.jpg
  neonrpc profile pi.local vad.onnx --shape input=1x576 --constant sr=16000 --state state=stateN \\
    --period 32ms --lanes 8
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from .._bench.profile import LONGEST_CALL, Profile, Profiler, describe_saving, most_lanes
from .._contract.errors import InvalidArgument, LimitExceeded, refuse
from .._contract.sizes import format_size
from .._display import describe, duration, printable, table
from .._report import Measurement, Report, as_document, describe_arithmetic
from .model_flags import add_model_flags
from .model_names import find_model, open_model
from .plots import Plot
from .progress import with_progress
from .target import add_json, add_target, check_threads, counts, open_target

_UNITS = {
    "s": 1.0,
    "ms": 1e-3,
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
}
_SHOWN_STEPS = 10
_PACED_FRAMES, _TRIAL_FRAMES = 200, 100  # 1% of fewer is no frame at all


def _period(text: str) -> float:
    match = re.fullmatch(rf"(\d*\.?\d+) *({'|'.join(_UNITS)})", text.strip().lower())
    seconds = float(match[1]) * _UNITS[match[2]] if match else 0
    if not 1e-6 <= seconds <= LONGEST_CALL:
        raise argparse.ArgumentTypeError(
            f"{text!r:.40} is not a time with its unit, like 32ms, up to 10s"
        )
    return seconds


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "model", metavar="MODEL", help="an ONNX file, a saved file, or a name on the server"
    )
    parser.add_argument("--period", type=_period, default=0.0, help="between frames, like 32ms")
    parser.add_argument("--lanes", metavar="N", type=int, help="sources in one stream")
    parser.add_argument(
        "--threads", metavar="N,...", type=counts, help="numbers of threads (default: the server's)"
    )
    parser.add_argument(
        "--seconds", type=float, help="for each measurement (default: 1, or 200 periods up to 20)"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the result as PNG, SVG or PDF")
    add_json(parser)
    add_model_flags(parser)


def _seconds(options: argparse.Namespace) -> float:
    if options.seconds is None:
        return float(min(max(_PACED_FRAMES * options.period, 1), 20))
    if not 0 < options.seconds <= 86400:
        raise refuse("--seconds", options.seconds, "a positive number, up to a day")
    return float(options.seconds)


def _details(profile: Profile) -> dict[str, Any]:
    """What a profile adds to a row of a benchmark report."""
    benchmark, period = profile.benchmark, profile.period
    *steps, total = benchmark.measurements
    whole, by_operator = total.p50 or 1, defaultdict[str, list[float]](list)
    for step in steps:
        by_operator[step.operator or "(other)"].append(step.p50)
    found = {
        "worst": profile.percentile(100),
        "lanes": profile.lanes or None,
        "resident_bytes": benchmark.resident_bytes,
        "working_bytes": benchmark.working_bytes,
        "steps": [
            {
                "node": step.name,
                "operator": step.operator,
                "shapes": step.shapes,
                "p50": step.p50,
                "share": step.p50 / whole,
            }
            for step in steps
        ],
        "operators": [
            {"operator": name, "steps": len(own), "p50": sum(own), "share": sum(own) / whole}
            for name, own in sorted(by_operator.items(), key=lambda item: -sum(item[1]))
        ],
    }
    paced = {
        "period": period,
        "missed": profile.missed,
        "period_used": float(profile.computing.mean()) / (period or 1),
        "keeps_up": profile.keeps_up,
    }
    return found | paced if period else found


def main(options: argparse.Namespace) -> int:
    seconds, lanes, period = _seconds(options), options.lanes or 0, options.period
    if options.lanes is not None and lanes < 1:
        raise refuse("--lanes", options.lanes, "a positive number")
    plot = Plot(options.plot) if options.plot else None
    with ExitStack() as stack:
        device = stack.enter_context(open_target(options))
        found = find_model(device, options.model)
        file = open_model(device, found, options, [*options.files, *options.input])
        if lanes and file.is_named:  # a benchmark is a call, and only a stream gives a name lanes
            raise InvalidArgument(
                f"--lanes needs the model's file; the server times {file.name!r} only without them"
            )
        if file.picture and not file.takes_picture:
            why = "for a server's bare graph" if file.is_named else "with several inputs"
            print(f"neonrpc: {why}, preparing a picture is not timed", file=sys.stderr)
        name = printable(file.name) + f" every {duration(period)}" * bool(period)
        model, frame = stack.enter_context(file.opened(device)), file.one_frame(device)
        info, profiler = device.info(), Profiler(model, frame, period)
        threads, limit = options.threads or [info.threads], info.limits["max_lanes"]
        check_threads(threads, info)
        if lanes > limit:
            raise refuse("--lanes", lanes, f"at most the server's {limit}")
        trip, shapes = profiler.step_from_here(lanes)
        profiles, rows, details = [], [], []
        for count in with_progress(threads, lambda count: f"threads: {count}"):
            profiles.append(profile := profiler.measure(seconds, count, lanes))
            p50, p99, runs = profile.percentile(50), profile.percentile(99), len(profile.computing)
            rate = profile.benchmark.measurements[-1].flops / p50 / 1e9
            form = shapes, file.precision, profile.benchmark.arithmetic, file.arithmetic
            rows.append(Measurement(name, count, runs, p50, p99, "GFLOP/s", rate, 0, trip, *form))
            details.append(_details(profile))
            if lanes and period:
                trial = partial(profiler.measure, min(seconds, _TRIAL_FRAMES * period), count)
                details[-1]["lanes_that_fit"] = most_lanes(trial, profile, limit)
        if file.precision != "float32" and not file.is_named:
            # A model that runs only at its precision needs no comparing.
            with (
                suppress(LimitExceeded, InvalidArgument),
                device.load(file.whole, arithmetic=file.arithmetic) as wide,
            ):
                at_float32 = Profiler(wide, frame).resident_bytes(lanes)
                details = [each | {"resident_bytes_at_float32": at_float32} for each in details]
    report = Report(info, profiles[0].benchmark.before, profiles[-1].benchmark.after, rows)
    document = as_document(report)
    for row, more in zip(document["measurements"], details, strict=True):
        row |= more
    print(
        json.dumps(document, indent=2) if options.json else _text(report, document["measurements"])
    )
    if plot:
        plot.profile(report, profiles)
    return int(not all(each.get("keeps_up", True) for each in details))


def _cost(part: dict[str, Any]) -> tuple[str, str]:
    return duration(part["p50"]), f"{part['share']:.1%}"


def _text(report: Report, rows: list[dict[str, Any]]) -> str:
    best = min(rows, key=lambda row: row["p50"])
    header = ["threads", "frames", "p50", "p99", "worst"]
    header += ["missed", "of the period"] * ("period" in best)
    times = [
        [str(row["threads"]), str(row["runs"]), *(duration(row[key]) for key in header[2:5])]
        + ([str(row["missed"]), f"{row['period_used']:.1%}"] if "period" in row else [])
        for row in rows
    ]
    steps = [
        (step["node"], step["operator"], step["shapes"], *_cost(step))
        for step in best["steps"][:_SHOWN_STEPS]
    ]
    operators = [(each["operator"], str(each["steps"]), *_cost(each)) for each in best["operators"]]
    facts = [
        f"round trip of a step from here: {duration(best['round_trip'])}",
        f"resident memory: {format_size(best['resident_bytes'])}, "
        f"and {format_size(best['working_bytes'])} more during a frame",
        f"before: {report.before}",
        f"after:  {report.after}",
    ]
    limit = report.device.limits["max_lanes"]
    verdicts = [_verdict(row, len(rows) > 1, limit) for row in rows if "period" in row]
    if at_float32 := best.get("resident_bytes_at_float32"):
        verdicts.append(describe_saving(best["precision"], best["resident_bytes"], at_float32))
    verdicts.append(
        describe_arithmetic(best["asked_arithmetic"], best["arithmetic"], report.device)
    )
    parts = (
        f"{describe(report.device)}\n{best['name']}: {best['shapes']}, {best['precision']}",
        table(header, times),
        table(("costliest steps, in a hot loop", "operator", "shapes", "p50", "share"), steps),
        table(("totals by operator", "steps", "p50", "share"), operators),
        "\n".join(facts),
        "\n".join(filter(None, verdicts)),
    )
    return "\n\n".join(filter(None, parts))


def _verdict(row: dict[str, Any], names_threads: bool, most_lanes: int) -> str:
    threads, lanes, fit = row["threads"], row["lanes"], row.get("lanes_that_fit")
    subject = f"On {threads} thread{'s' * (threads > 1)}, it" if names_threads else "It"
    text = (
        f"{subject} {'keeps' if row['keeps_up'] else 'does not keep'} up with a frame every "
        f"{duration(row['period'])}{f' on {lanes} lanes' if lanes and lanes > 1 else ''}: "
        f"it missed {row['missed']} of {row['runs']} deadlines, "
        f"and used {row['period_used']:.1%} of the period."
    )
    if fit is None:
        return text
    if fit < 2:
        return f"{text} {'One source fits' if fit else 'Not even one source fits'}."
    return f"{text} {'At least' if fit == most_lanes else 'About'} {fit} sources fit in one stream."
