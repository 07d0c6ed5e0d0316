"""Models whole networks on the Pis' cores: cycles, and the bytes that pass the last cache."""

import argparse
import contextlib
import inspect
import json
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import models
import networks
import runtimes
from arm64_cycles import cycles_per_instruction
from arm64_profile import by_function
from arm64_trace import BUILD, HERE, PLUGIN_SOURCE, read_trace, run_guest
from measure import Goal, Targets
from neonrpc._contract.tensors import Array
from neonrpc._display import table
from networks import FILES, Case


class Board(NamedTuple):
    cpu: str  # QEMU's
    last_cache: int
    cycles_a_byte: float  # fitted to ncnn's published Pi 4 times; from the Pi 5's bandwidth


BOARDS = {"A72": Board("cortex-a72", 1024 << 10, 0.33), "A76": Board("cortex-a76", 2560 << 10, 0.2)}
# By arithmetic: the goal in cycles, and that with memory.
GOALS = {
    "float32": (Goal(1.05, 0.95), Goal(1.3, 1.15)),
    "float16": (Goal(1.05, 0.95), Goal(1.25, 1.1)),
    "int8": (Goal(1.05, 0.95), Goal(1.1, 1.0)),
}
WINDOWS, PROFILE_WINDOWS = 160, 800
_GUEST = "arm64_network_guest.py"


class Cost(NamedTuple):
    cycles: float  # with every load hitting the first cache
    moved_bytes: int
    error: float

    def with_memory(self, core: str) -> float:
        return self.cycles + BOARDS[core].cycles_a_byte * self.moved_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("whole networks")
    group.add_argument("--arithmetic", nargs="+", choices=list(FILES), default=list(FILES))
    group.add_argument("--core", nargs="+", choices=list(BOARDS), default=list(BOARDS))
    group.add_argument(
        "--profile",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="only give neonrpc's cycles by function, for the networks or for these ONNX files, "
        "whose inputs are random unless FILE.npz has them",
    )
    group.add_argument("--memory", action="store_true", help="simulate the cache in a profile too")


def _cores(options: argparse.Namespace, arithmetic: str) -> list[str]:
    return [core for core in options.core if (core, arithmetic) != ("A72", "float16")]


def _call(
    library: str, arithmetic: str, model: Path, inputs: Path, core: str, windows: int, memory: bool
) -> tuple[str, list[Array]]:
    """What the guest and the plugin printed, and the network's outputs."""
    board = BOARDS[core]
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "outputs.npz")
        arguments: list[str | Path] = [library, arithmetic, model, inputs, outputs]
        printed = run_guest(
            _GUEST, arguments, board.cpu, windows, board.last_cache if memory else 0
        )
        return printed, list(np.load(outputs).values())


def _cost(library: str, case: Case, arithmetic: str, core: str) -> Cost:
    model, inputs = case.folder() / FILES[arithmetic][library], case.folder() / "inputs.npz"
    printed, outputs = _call(library, arithmetic, model, inputs, core, WINDOWS, memory=True)
    trace = read_trace(printed)
    cycles = trace.instructions * cycles_per_instruction(trace.windows, [core])[core]
    return Cost(cycles, trace.moved_bytes, case.error(outputs))


def _rival_cost(library: str, case: Case, arithmetic: str, core: str) -> Cost:
    """Kept from one run to the next, under a name made of what it depends on."""
    package = "ai-edge-litert" if library == "xnnpack" else library
    (installed,) = metadata.distributions(name=package, path=[str(BUILD / "peers")])
    key = networks.digest(
        installed.version,
        inspect.getsource(getattr(runtimes, library)),
        case.folder() / FILES[arithmetic][library],
        f"{BOARDS[core].last_cache} {WINDOWS}",
        PLUGIN_SOURCE,
        HERE / _GUEST,
        HERE / "arm64_cycles.py",
    )
    path = BUILD / "rivals" / f"{library}-{case.name}-{case.size}-{arithmetic}-{core}-{key}.json"
    if not path.exists():
        cost = _cost(library, case, arithmetic, core)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(cost))
    return Cost(*json.loads(path.read_text()))


def _race(case: Case, arithmetic: str, core: str) -> dict[str, Cost]:
    """By library. neonrpc is absent if it failed, which its own message explains."""
    rivals = [library for library in FILES[arithmetic] if library != "neonrpc"]
    costs = {library: _rival_cost(library, case, arithmetic, core) for library in rivals}
    with contextlib.suppress(subprocess.CalledProcessError):
        costs["neonrpc"] = _cost("neonrpc", case, arithmetic, core)
    for library, cost in costs.items():
        case.check(library, arithmetic, cost.error)
    return costs


def _ratios(costs: dict[str, Cost], core: str) -> tuple[float, float]:
    """The best rival's cost over ours: in cycles, and with memory."""
    ours, rivals = costs["neonrpc"], [cost for name, cost in costs.items() if name != "neonrpc"]
    return (
        min(cost.cycles for cost in rivals) / ours.cycles,
        min(cost.with_memory(core) for cost in rivals) / ours.with_memory(core),
    )


def compare(options: argparse.Namespace, targets: Targets) -> None:
    for arithmetic in options.arithmetic:
        rows, ratios = [], []
        for core in _cores(options, arithmetic):
            for case in networks.cases(options.shift, options.only):
                costs = _race(case, arithmetic, core)
                cells = [
                    f"{cost.cycles / 1e6:.1f} ({cost.moved_bytes / 1e6:.1f})"
                    if (cost := costs.get(library))
                    else "failed"
                    for library in FILES[arithmetic]
                ]
                if "neonrpc" in costs:
                    ratios.append(_ratios(costs, core))
                    cells += [f"{ratio:.2f}x" for ratio in ratios[-1]]
                    cells.append(f"{costs['neonrpc'].error:.2g}")
                else:
                    cells += ["", "", ""]
                rows.append((f"{case}, {core}", *cells))
        if not rows:
            continue
        title = f"{arithmetic}: megacycles (MB past the last cache)"
        print(table((title, *FILES[arithmetic], "cycles", "with memory", "our error"), rows))
        if len(ratios) < len(rows):
            targets.at_most(f"networks that fail in {arithmetic}", len(rows) - len(ratios), 0)
        else:
            for column, measure in enumerate(("cycles", "with memory")):
                own, goal = [pair[column] for pair in ratios], GOALS[arithmetic][column]
                targets.speed_ups(f"networks in {arithmetic}, {measure}", own, goal)
        print(flush=True)


def _profile(
    title: str, model: Path, inputs: Path, arithmetic: str, core: str, memory: bool
) -> list[Array]:
    printed, outputs = _call("neonrpc", arithmetic, model, inputs, core, PROFILE_WINDOWS, memory)
    trace = read_trace(printed)
    functions = by_function(trace, printed, core)
    cycles = sum(each.cycles for each in functions)
    rows = [
        (
            each.name[:110],
            f"{each.cycles / 1e6:.2f}",
            f"{each.cycles / cycles:.1%}",
            f"{each.cycles / each.instructions:.2f}",
        )
        for each in functions
        if each.cycles > 0.002 * cycles
    ]
    print(table((f"{title}, {core}", "megacycles", "share", "cycles an instruction"), rows))
    print(f"{cycles / 1e6:.1f} megacycles, of {trace.instructions / 1e6:.1f} million instructions")
    if memory:
        total = Cost(cycles, trace.moved_bytes, 0).with_memory(core)
        print(
            f"{trace.moved_bytes / 1e6:.1f} MB past the last cache: {total / 1e6:.1f} with memory"
        )
    return outputs


def _profile_file(path: Path, options: argparse.Namespace) -> None:
    """The file decides between float32 and int8, so float16 runs only when asked for alone."""
    arithmetic = "float16" if options.arithmetic == ["float16"] else "float32"
    with tempfile.TemporaryDirectory() as folder:
        if not (inputs := path.with_suffix(".npz")).exists():
            feeds: dict[str, Any] = models.feeds_for(models.prepared(path, {}), {})
            if any(x.size == 0 for x in feeds.values()):
                raise SystemExit(f"{path} has open shapes: save inputs by name in {inputs}")
            np.savez(inputs := Path(folder, "inputs.npz"), **feeds)
        for core in _cores(options, arithmetic):
            _profile(path.name, path, inputs, arithmetic, core, options.memory)
            print(flush=True)


def profile(options: argparse.Namespace) -> None:
    for path in options.profile:
        _profile_file(path, options)
    if options.profile:
        return
    for case in networks.cases(options.shift, options.only):
        for arithmetic in options.arithmetic:
            model, inputs = (
                case.folder() / n for n in (FILES[arithmetic]["neonrpc"], "inputs.npz")
            )
            for core in _cores(options, arithmetic):
                title = f"{case}, {arithmetic}"
                error = case.error(_profile(title, model, inputs, arithmetic, core, options.memory))
                print(f"The answer is off by {error:.2g}\n", flush=True)
                case.check("neonrpc", arithmetic, error)
