#!/usr/bin/env bash
# Runs the kernel tests in the arm64 Python, as a Cortex-A53. The guest cannot start workers, so
# the two halves are started from here.
set -euo pipefail
cd "$(dirname "$0")/.."
half() {
  NEONRPC_BACKEND=neon QEMU_CPU=cortex-a53 scripts/arm64_python.sh -m pytest -q -p no:cacheprovider \
    --in-process --half "$@" tests/kernels
}
half 0 "$@" >build/arm64/half.log &
status=0
half 1 "$@" || status=$?
wait $! || status=$?
cat build/arm64/half.log
exit $status
