"""Models the cycles of traced instructions on a board's core, with llvm-mca."""

import re
import subprocess
from collections.abc import Sequence

# llvm's cortex-a72 and cortex-a76 both borrow the A57's model. The N1 is the A76's close relative.
CORES = {"A72": "cortex-a57", "A76": "neoverse-n1", "A55": "cortex-a55"}
_FEATURES = "-mattr=+v8.2a,+dotprod,+fullfp16,+rcpc,+crc"
# llvm-mca gives a call 100 cycles, and knows nothing of the rest.
_UNMODELLED = re.compile(
    r"^\s*(bl|blr|ret|svc|hint|bti|pac\w+|aut\w+|xpac\w+|dmb|dsb|isb|mrs|msr|dc|yield"
    r"|cas\w*|swp\w*|ld(add|clr|set|eor)\w*)\b.*",  # and atomics, which only locks use
    re.MULTILINE,
)


def disassemble(windows: Sequence[Sequence[int]]) -> str:
    """Assembly with a region for each window."""
    words = (word.to_bytes(4, "little") for window in windows for word in window)
    text = subprocess.check_output(
        ["llvm-mc-19", "--disassemble", "-triple=aarch64", _FEATURES],
        input="\n".join(" ".join(map(hex, word)) for word in words),
        text=True,
    )
    lines = [line for line in _UNMODELLED.sub("nop", text).splitlines() if ".text" not in line]
    assert len(lines) == sum(map(len, windows)), "an instruction was not understood"
    size = len(windows[0])
    return "".join(
        "\n".join(["# LLVM-MCA-BEGIN", *lines[start : start + size], "# LLVM-MCA-END\n"])
        for start in range(0, len(lines), size)
    )


def window_cycles(assembly: str, core: str) -> list[int]:
    quiet = ["-instruction-info=false", "-resource-pressure=false"]
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={CORES[core]}", _FEATURES, *quiet]
    done = subprocess.run(
        [*command, "-iterations=1"], input=assembly, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return list(map(int, re.findall(r"Total Cycles: +(\d+)", done.stdout)))


def cycles_per_instruction(
    windows: Sequence[Sequence[int]], cores: Sequence[str]
) -> dict[str, float]:
    assembly, count = disassemble(windows), sum(map(len, windows))
    return {core: sum(window_cycles(assembly, core)) / count for core in cores}
