"""Reads the hot loops out of the compiled NEON module, and models the product's with llvm-mca."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from measure import Targets
from neonrpc._display import table

GEMM = r"TileSums<float, float, 5, 1, false, 4>::multiply"
HOT = {
    "product, 5 rows": GEMM,
    "product, 4 rows": r"TileSums<float, float, 4, 1, false, 4>::multiply",
    "product, 2 rows": r"TileSums<float, float, 2, 2, false, 4>::multiply",
    "product, 1 row": r"TileSums<float, float, 1, 4, false, 4>::multiply",
    "float16 weights, 1 row": r"TileSums<float, unsigned short, 1, 4, false, 4>::multiply",
    "int8, 1 row": r"multiply_tile<neonrpc::neon::ByteDots, 1>",
    "int8, 2 rows": r"multiply_tile<neonrpc::neon::ByteDots, 2>",
    "int8 by dot product, 4 rows": r"multiply_tile<neonrpc::neon::FastestByteDots, 4>",
    "float16, 8 rows": r"TileSums<unsigned short, unsigned short, 8, 1, false, 2>::multiply",
    "levels, 2 rows": r"multiply_tiles<neonrpc::neon::PairedDots, 2ul, 4ul",
    "levels by dot product, 5 rows": r"multiply_tiles<neonrpc::neon::FastestDots, 5ul, 4ul",
    **{
        name.lower(): rf"run_common<neonrpc::math::{name},"
        for name in ("Exp", "Log", "Sigmoid", "Silu", "Pow")
    },
    "sin": r"run_common<neonrpc::math::Sinusoid<false>",
    "tanh": r"run_plain<&neonrpc::math::tanh",
    "nearest": r"Nearest<2, float>::run_moves<.*lookups<1>",
    "bilinear": r"HorizontalPass<neonrpc::FloatSums, float, float>::run<.*lookups<3>",
    "bilinear uint8": r"HorizontalBytes::run<.*lookups<4>",
}
# The model that stands in for each core, and the flops a cycle of its FMA units.
CORES = {"Cortex-A72": ("cortex-a57", 8), "Cortex-A76": ("neoverse-n1", 16)}


def _loops(body: str) -> Iterator[list[str]]:
    """Each innermost loop that runs straight through and calls nothing."""
    lines = re.findall(r"^ *([0-9a-f]+):\t(.*?)\s*(?://.*)?$", body, re.MULTILINE)
    places = {address: index for index, (address, _) in enumerate(lines)}
    latest_end = -1
    for end, (_, text) in enumerate(lines):
        jump = re.match(r"(?:b\.\w+|b|cbn?z|tbn?z)\s.*?\b([0-9a-f]+) <", text)
        if jump and latest_end < places.get(jump[1], end) < end:
            loop = [text for _, text in lines[places[jump[1]] : end + 1]]
            if not any(re.match(r"(bl|ret)\b", text) for text in loop):
                latest_end = end
                yield [re.sub(r"[0-9a-f]+ <.*", "0", text) for text in loop]


def _vector_work(loop: list[str]) -> int:
    return sum(bool(re.search(r"\bv\d+\.", text)) for text in loop)


def check_loops(module: Path, targets: Targets) -> None:
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", module], text=True
    )
    functions = [part.partition("\n") for part in listing.split("\n\n")]
    loops = {
        name: max(
            (
                loop
                for title, _, body in functions
                if re.search(pattern, title)
                for loop in _loops(body)
            ),
            key=_vector_work,
        )
        for name, pattern in HOT.items()
    }
    spills = {name: sum("[sp" in text for text in loop) for name, loop in loops.items()}
    scalars = {
        name: sum(bool(re.match(r"f(?!mov)\w+\s+[sd]\d", text)) for text in loop)
        for name, loop in loops.items()
    }
    rows = [
        (name, *map(str, (len(loop), spills[name], scalars[name]))) for name, loop in loops.items()
    ]
    print(table(("hot loop", "instructions", "stack accesses", "scalar float"), rows))
    targets.at_most("stack accesses in hot loops", sum(spills.values()), 0)
    targets.at_most("scalar float instructions in hot loops", sum(scalars.values()), 0)

    gemm = loops["product, 5 rows"]
    flops = 8 * sum(text.startswith("fmla") for text in gemm)
    for core, (model, peak) in CORES.items():
        command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={model}", "-iterations=500"]
        report = subprocess.check_output(command, input="\n".join(gemm), text=True)
        cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 500
        targets.at_least(f"modelled share of the FMA peak, {core}", flops / cycles / peak, 0.9)
