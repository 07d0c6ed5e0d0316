#!/usr/bin/env bash
# Runs the kernel tests in the arm64 Python as a Cortex-A53, and those whose kernels differ by core
# as an A72 and an A76 too. The guest cannot start workers, so two lanes are started from here.
set -euo pipefail
cd "$(dirname "$0")/.."
as() {
  NEONRPC_BACKEND=neon QEMU_CPU=cortex-$1 scripts/arm64_python.sh -m pytest -q -p no:cacheprovider \
    --in-process "${@:2}"
}
lane() {
  as a53 --half "$1" "${@:3}" tests/kernels && as "$2" "${@:3}" tests/kernels/test_{halves,integers}.py
}
lane 0 a72 "$@" >build/arm64/lane.log &
status=0
lane 1 a76 "$@" || status=$?
wait $! || status=$?
cat build/arm64/lane.log
exit $status
