"""Runs inside the emulated Python, and brackets each call with the markers that QEMU counts at."""

import gc
import os
import sys

import neonrpc
import workloads
from measure import spare_everyone_page_faults

CALLS = 3  # the least is kept: a first call also sets things up


def main(shift: str, *peers: str) -> None:
    spare_everyone_page_faults()
    gc.disable()
    for make in workloads.suite(int(shift)):
        workload = make()
        runs = {"neonrpc": workload.ours(neonrpc.local(threads=1))}
        runs |= {name: set_up() for name, set_up in workload.peers.items() if name in peers}
        for name, run in runs.items():
            workload.check(name, runs["neonrpc"](), run())
            print(f"run {name} {workload.name}", flush=True)
            for _ in range(CALLS):
                os.getppid()
                run()
            os.getppid()


if __name__ == "__main__":
    main(*sys.argv[1:])
