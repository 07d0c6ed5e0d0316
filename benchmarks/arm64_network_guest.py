"""LIBRARY ARITHMETIC MODEL INPUTS OUTPUTS: in the emulated Python, marks one call of a network."""

import gc
import os
import sys
from pathlib import Path

import numpy as np

import runtimes
from measure import spare_everyone_page_faults


def main() -> None:
    library, arithmetic, model, inputs, outputs = sys.argv[1:]
    spare_everyone_page_faults()
    gc.disable()
    run = getattr(runtimes, library)(Path(model), dict(np.load(inputs)), arithmetic)
    os.getsid(0)
    run()  # sets up whatever is lazy, and fills the simulated cache
    os.getppid()
    os.getpgid(0)
    fetch = run()
    os.getppid()
    np.savez(outputs, *fetch())
    for line in Path("/proc/self/maps").read_text().splitlines():
        print("map", line)


if __name__ == "__main__":
    main()
