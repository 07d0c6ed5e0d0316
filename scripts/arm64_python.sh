#!/usr/bin/env bash
# Runs the arm64 Python that scripts/arm64_setup.sh made. QEMU_CPU picks the core and ARM64_BUILD
# the wheel. It is emulated on an aarch64 machine too: only so can it be an older core.
home=$(dirname "$(realpath "$0")")/../build/arm64
export QEMU_CPU=${QEMU_CPU:-cortex-a72} OPENBLAS_NUM_THREADS=1 PYTHONHASHSEED=0
export PYTHONPATH=$home/${ARM64_BUILD:-release}/site:$home/packages${ARM64_PATH:+:$ARM64_PATH}
unset OPENBLAS_CORETYPE
root=$home/root
[ ! -d "$root-$QEMU_CPU" ] || root=$root-$QEMU_CPU
exec qemu-aarch64 -L "$root" "$home/root/usr/bin/python3" "$@"
