"""Count the NEON build's instructions beside its peers' under QEMU, and model its inner loop.

Both are proxies that ignore caches. Neither is a time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from arm64_loops import check_loops
from measure import Targets
from neonrpc._display import table

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build/arm64"
KEPT = HERE / "instruction_counts.json"
PEERS = ("onnxruntime", "opencv", "ncnn", "numpy")


def count(shift: int, peers: tuple[str, ...]) -> dict[str, dict[str, int]]:
    """The instructions of one call, by workload and then by library."""
    plugin = BUILD / "count_instructions.so"
    subprocess.run(
        [
            "cc",
            "-std=gnu2x",
            "-O2",
            "-Wall",
            "-Wextra",
            "-shared",
            "-fPIC",
            "-o",
            plugin,
            HERE / "count_instructions.c",
        ],
        check=True,
    )
    settings = {
        "QEMU_PLUGIN": str(plugin),
        "QEMU_CPU": "cortex-a72",
        "ARM64_PATH": str(BUILD / "peers"),
        "OMP_NUM_THREADS": "1",
    }
    command = [HERE.parent / "scripts/arm64_python.sh", HERE / "arm64_guest.py", str(shift), *peers]
    output = subprocess.check_output(list(map(str, command)), env=os.environ | settings, text=True)
    counts: dict[str, dict[str, int]] = {}
    for section in output.split("run ")[1:]:
        title, *marks = section.splitlines()
        library, _, workload = title.partition(" ")
        totals = [int(mark.removeprefix("count ")) for mark in marks]
        counts.setdefault(workload, {})[library] = min(
            after - before for before, after in pairwise(totals)
        )
    return counts


def compare_with_peers(counts: dict[str, dict[str, int]], targets: Targets) -> None:
    rows, ratios = [], []
    for workload, libraries in counts.items():
        fewest, leanest = min(
            (total, name) for name, total in libraries.items() if name != "neonrpc"
        )
        ratios.append(fewest / libraries["neonrpc"])
        rows.append(
            (
                workload,
                f"{libraries['neonrpc'] / 1000:,.0f}",
                leanest,
                f"{fewest / 1000:,.0f}",
                f"{ratios[-1]:.2f}x",
            )
        )
    print(table(("workload", "thousands", "leanest peer", "its thousands", "fewer by"), rows))
    targets.at_least(
        "geometric mean of how many times fewer", statistics.geometric_mean(ratios), 1.4
    )
    targets.at_most("most instructions, as a share of the leanest peer's", 1 / min(ratios), 1.05)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--keep", action="store_true", help=f"write the counts to {KEPT.name}")
    parser.add_argument("--shift", type=int, default=0, help="add this to the sizes")
    options = parser.parse_args()
    targets = Targets()
    if not options.alone:
        compare_with_peers(count(options.shift, PEERS), targets)
    check_loops(next(BUILD.glob("release/native/_neon*.so")), targets)
    if not options.shift:
        own = {workload: libraries["neonrpc"] for workload, libraries in count(0, ()).items()}
        if options.keep:
            KEPT.write_text(json.dumps(own, indent=2) + "\n")
        kept = json.loads(KEPT.read_text())
        rise, workload = max((total / kept[name], name) for name, total in own.items())
        targets.at_most(f"largest count over the kept one, {workload}", rise, 1.03)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
