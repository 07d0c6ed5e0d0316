"""Count the NEON build's instructions beside its peers' under QEMU, and model their cycles.

Both are proxies that ignore caches. Neither is a time.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import suites
from arm64_cycles import CORES, cycles_per_instruction
from arm64_loops import check_loops
from measure import Targets
from neonrpc._display import table

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build/arm64"
PLUGIN = BUILD / "trace_instructions.so"
KEPT = HERE / "instruction_counts.json"
PEERS = ("onnxruntime", "onnxruntime-float-conv", "xnnpack", "opencv", "ncnn", "numpy")
NEWER_CORES = ["A76", "A55"]  # that have the dot product
HOPELESS = 4  # a peer with this many times the leanest's instructions is not modelled


class Trace(NamedTuple):
    instructions: int
    windows: list[list[int]]
    addresses: list[int]  # where each window starts


def build_plugin() -> None:
    flags = ["-std=gnu2x", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", PLUGIN, HERE / "trace_instructions.c"], check=True)


def trace(arguments: list[str], cpu: str = "cortex-a72") -> dict[str, dict[str, Trace]]:
    """One call, by workload and then by library."""
    settings = {
        "QEMU_PLUGIN": str(PLUGIN),
        "QEMU_CPU": cpu,
        "ARM64_PATH": str(BUILD / "peers"),
        "OMP_NUM_THREADS": "1",
    }
    command = [str(HERE.parent / "scripts/arm64_python.sh"), str(HERE / "arm64_guest.py")]
    output = subprocess.check_output(command + arguments, env=os.environ | settings, text=True)
    traces: dict[str, dict[str, Trace]] = {}
    for section in output.split("run ")[1:]:
        title, *lines = section.splitlines()
        library, _, workload = title.partition(" ")
        totals = [int(line.split()[1]) for line in lines if line.startswith("count")]
        rows = [
            [int(n, 16) for n in line.split()[1:]] for line in lines if line.startswith("window")
        ]
        traces.setdefault(workload, {})[library] = Trace(
            min(after - before for before, after in pairwise(totals)),
            [row[1:] for row in rows],
            [row[0] for row in rows],
        )
    return traces


def costs(cores: Sequence[str], libraries: dict[str, Trace]) -> dict[str, dict[str, float]]:
    """By library: its instructions, and its cycles on each core."""
    leanest = min(each.instructions for name, each in libraries.items() if name != "neonrpc")
    return {
        name: {"instructions": each.instructions}
        | {
            core: rate * each.instructions
            for core, rate in cycles_per_instruction(each.windows, cores).items()
        }
        for name, each in libraries.items()
        if name == "neonrpc" or each.instructions < HOPELESS * leanest
    }


def modelled_costs(arguments: list[str], cpu: str) -> dict[str, dict[str, dict[str, float]]]:
    traces = trace([*arguments, "--peers", *PEERS], cpu)
    cores = list(CORES) if cpu == "cortex-a72" else NEWER_CORES
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return dict(zip(traces, threads.map(partial(costs, cores), traces.values()), strict=True))


def compare(suite: suites.Suite, options: argparse.Namespace, targets: Targets) -> None:
    modelled = modelled_costs(suites.arguments(options, suite), "cortex-a72")
    newer = modelled
    if suite.name == "int8":  # everyone runs other code where there is a dot product
        newer = modelled_costs(suites.arguments(options, suite), "cortex-a76")
    measures, rows = ["instructions", *CORES], []
    ratios: dict[str, list[float]] = {measure: [] for measure in measures}
    for workload, libraries in modelled.items():
        for measure in measures:
            traced = newer[workload] if measure in NEWER_CORES else libraries
            figures = {name: own[measure] for name, own in traced.items()}
            cost = figures.pop("neonrpc")
            ratios[measure].append(min(figures.values()) / cost)
        ours = libraries.pop("neonrpc")
        best = min(libraries, key=lambda name: libraries[name]["A72"])
        cells = (f"{ratios[measure][-1]:.2f}x" for measure in measures)
        rows.append((workload, f"{ours['A72'] / 1000:,.0f}", best, *cells))
    if not rows:
        return
    print(table((suite.title, "A72 kilocycles", "best peer there", *measures), rows))
    for measure in measures:
        goal = suite.in_cycles if measure in suite.cores else None
        targets.speed_ups(f"{suite.title}, {measure}", ratios[measure], goal)
    print()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="only check the kept counts and loops")
    parser.add_argument("--keep", action="store_true", help=f"write the counts to {KEPT.name}")
    suites.add_arguments(parser)
    options, targets = parser.parse_args(), Targets()
    build_plugin()
    if not options.alone:
        for suite in suites.chosen(options):
            compare(suite, options, targets)
    if options.shift or options.only or options.suite:
        return int(targets.missed > 0)
    check_loops(next(BUILD.glob("release/native/_neon*.so")), targets)
    traces = trace(["--suite", "kernels", "everyday", "int8", "decisions"])
    own = {workload: libraries["neonrpc"].instructions for workload, libraries in traces.items()}
    if options.keep:
        KEPT.write_text(json.dumps(own, indent=2) + "\n")
    kept = json.loads(KEPT.read_text())
    rise, workload = max((total / kept[name], name) for name, total in own.items())
    targets.at_most(f"largest count over the kept one, {workload}", rise, 1.03)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
