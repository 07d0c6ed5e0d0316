"""Race neonrpc.local(threads=1) against its peers, then check threading and scaling."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import models
import neonrpc
import suites
import workloads
from measure import Targets, spare_everyone_page_faults, take_turns
from neonrpc._display import describe, duration, table
from neonrpc_server.backend import native
from workload import Workload

LARGE = ("GRU T=50", "dense 256", "conv")  # these must gain from a second thread
# Each at a size that is past the caches, and given a factor on its work.
SCALED: list[Callable[[int], Workload]] = [
    lambda factor: workloads.recurrent("GRU", 500 * factor, 16, 256),
    lambda factor: workloads.function("exp", factor * 6 * 10**6),
    lambda factor: workloads.expression(factor * 4 * 10**6),
    lambda factor: workloads.resize_planes("bilinear", (12 * factor, 720, 1280), (416, 416)),
    lambda factor: workloads.dense(4096 * factor, 1024, 1024),
    lambda factor: workloads.winograd(640 * factor, 640),
    lambda factor: workloads.convolution(64, 256 * factor, 256),
]


def peak_flops() -> float:
    spin = partial(native.spin_fma, native.Context(1), 1e8)
    return float(spin() / take_turns({"": spin})[""])


def read_rate(size: int) -> float:
    """Bytes a second from a working set of this size, wherever in the caches that lands."""
    values, passes = neonrpc.local(1).neg(np.zeros(size // 4)), max((8 << 20) // size, 1)
    read = partial(native.stream_read, native.Context(1), values, passes)
    return float(read() / take_turns({"": read}, 3)[""])


def race(title: str, chosen: list[Workload], peak: float) -> dict[str, float]:
    rows, speedups = [], {}
    for workload in chosen:
        times = take_turns(workload.checked_runs(neonrpc.local(threads=1)))
        own, best = times.pop("neonrpc"), min(times, key=lambda name: times[name])
        speedups[workload.name], share = times[best] / own, ""
        if moved := workload.moved_bytes:
            floor, limit = max((workload.flops / peak, "FMA"), (moved / read_rate(moved), "reads"))
            share = f"{floor / own:.0%} of {limit}"
        rows.append(
            (
                workload.name,
                duration(own),
                best,
                duration(times[best]),
                f"{times[best] / own:.2f}x",
                share,
            )
        )
    print(table((title, "neonrpc", "fastest peer", "its time", "speed-up", "share of limit"), rows))
    return speedups


def check_threads(suite: str, chosen: list[Workload], targets: Targets) -> None:
    gains = {}
    for workload in chosen:
        times = take_turns(
            {str(count): workload.ours(neonrpc.local(count)) for count in (1, 2)}, rounds=15
        )
        gains[workload.name] = times["1"] / times["2"]
        what = f"gain from two threads, {workload.name}"
        if suite == "networks" or (suite == "kernels" and workload.name.startswith(LARGE)):
            targets.at_least(what, gains[workload.name], 1.6)
        elif suite in ("published", "vision"):
            print(f"       {what}: {gains[workload.name]:.3g}")
    worst = min(gains, key=lambda name: gains[name])
    # Below the threshold for threads both sides run the same code, so only noise is allowed for.
    targets.at_least(f"least gain from two threads, {worst}", gains[worst], 0.97)


def check_scaling(targets: Targets) -> None:
    os.environ["NEONRPC_MAX_TENSOR"] = "1GiB"
    for make in SCALED:
        small, large = make(1), make(10)
        times = take_turns(
            {"small": small.ours(neonrpc.local(1)), "large": large.ours(neonrpc.local(1))}, rounds=3
        )
        targets.at_most(f"time for ten times {small.name}", times["large"] / times["small"], 12)


def check_overhead(targets: Targets) -> None:
    for workload in (workloads.small_sum(256), workloads.tiny_layers(20, 8)):
        ours, theirs = take_turns(workload.checked_runs(neonrpc.local(1)), rounds=21).values()
        print(f"       {workload.name}: {duration(ours)} against {duration(theirs)}")
        targets.at_most(f"{workload.name}, over onnxruntime's time", ours / theirs, 1)


def check_lanes(targets: Targets) -> None:
    workload = models.silero_lanes(8)
    ours, theirs = take_turns(workload.checked_runs(neonrpc.local(1))).values()
    print(f"       {workload.name}: {duration(ours)} against {duration(theirs)}")
    targets.at_least(f"{workload.name}, over onnxruntime's batch", theirs / ours, 1.5)


def check_arenas(folder: Path | None, targets: Targets) -> None:
    for path, options in models.described(folder):
        if "state" not in options:
            model = models.resident(neonrpc.local(1).load(neonrpc.Graph.from_onnx(path, **options)))
            ((program, _),) = model.programs.values()
            share = program.arena_bytes / program.least_arena_bytes
            targets.at_most(f"the arena of {path.stem}, over the most that is alive", share, 1.5)


def plot(speedups: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 1 + len(speedups) / 4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(list(speedups), list(speedups.values()), color="#2f6fb0"), fmt="%.2f", padding=3
    )
    axes.axvline(1, color="#444", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    info = neonrpc.local().info()
    axes.set_xlabel(f"speed over the fastest peer, on one thread ({info.cpu}, {info.backend})")
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suites.add_arguments(parser)
    parser.add_argument("--plot", type=Path, help="where to draw the speed-ups")
    options = parser.parse_args()
    spare_everyone_page_faults()
    print(describe(neonrpc.local(1).info()))
    peak, targets = peak_flops(), Targets()
    speedups: dict[str, float] = {}
    rates = (
        f"{read_rate(size << 10) / 1e9:.0f} GB/s from {size} KiB" for size in (256, 4096, 262144)
    )
    print(f"One core: {peak / 1e9:.0f} GFLOP/s; reads {', '.join(rates)}\n")
    is_whole = not (options.only or options.shift or options.suite)
    for suite in suites.chosen(options):
        if chosen := list(suite.workloads(options)):
            own = race(suite.title, chosen, peak)
            speedups |= {name + ", int8" * (suite.name == "int8"): x for name, x in own.items()}
            targets.speed_ups(suite.title, own.values(), suite.in_time)
            if is_whole or suite.name == "networks":
                check_threads(suite.name, chosen, targets)
            print()
    if options.plot:
        plot(speedups, options.plot)
    if is_whole:
        check_overhead(targets)
        check_lanes(targets)
        check_arenas(options.models, targets)
        check_scaling(targets)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
