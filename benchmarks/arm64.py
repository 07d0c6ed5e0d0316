"""Count the NEON build's instructions beside its peers' under QEMU, and model their cycles.

Both are proxies, and neither is a time.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import arm64_networks
import suites
from arm64_cycles import CORES, cycles_per_instruction
from arm64_loops import check_loops
from arm64_trace import Trace, neon_module, read_trace, run_guest
from measure import Targets
from neonrpc._display import table

KEPT = Path(__file__).resolve().with_name("instruction_counts.json")
WINDOWS = 48
PEERS = (
    "onnxruntime",
    "onnxruntime-float-conv",
    "xnnpack",
    "opencv",
    "ncnn",
    "numpy",
    "kaldi-native-fbank",
    "the-graph-alone",
)
NEWER_CORES = ["A76", "A55"]  # that have the dot product
HOPELESS = 4  # a peer with this many times the leanest's instructions is not modelled


def trace(arguments: list[str], cpu: str = "cortex-a72") -> dict[str, dict[str, Trace]]:
    """One call, by workload and then by library."""
    traces: dict[str, dict[str, Trace]] = {}
    for section in run_guest("arm64_guest.py", arguments, cpu, WINDOWS).split("run ")[1:]:
        library, _, workload = section.partition("\n")[0].partition(" ")
        traces.setdefault(workload, {})[library] = read_trace(section)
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
    arm64_networks.add_arguments(parser)
    options, targets = parser.parse_args(), Targets()
    if options.profile is not None:
        arm64_networks.profile(options)
        return 0
    if not options.alone:
        for suite in suites.chosen(options):
            if suite.name == "networks":
                arm64_networks.compare(options, targets)
            elif suite.name != "published":  # whose target is in time
                compare(suite, options, targets)
    if options.shift or options.only or options.suite:
        return int(targets.missed > 0)
    check_loops(neon_module(), targets)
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
