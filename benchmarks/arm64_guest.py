"""Runs inside the emulated Python, and brackets each call with the markers that QEMU looks for."""

import argparse
import gc
import os

import neonrpc
import suites
from measure import spare_everyone_page_faults

CALLS = 2  # the least is kept: a call may also tidy up


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--peers", nargs="*", default=[])
    suites.add_arguments(parser)
    options = parser.parse_args()
    spare_everyone_page_faults()
    gc.disable()
    os.getsid(0)
    for workload in (each for suite in suites.chosen(options) for each in suite.workloads(options)):
        for name, run in workload.checked_runs(neonrpc.local(threads=1), options.peers).items():
            for _ in range(workload.warm_ups):
                run()
            print(f"run {name} {workload.name}", flush=True)
            for _ in range(CALLS):
                os.getppid()
                run()
            os.getppid()
            if options.peers:
                os.getpgid(0)
                run()
                os.getppid()


if __name__ == "__main__":
    main()
