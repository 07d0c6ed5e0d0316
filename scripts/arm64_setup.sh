#!/usr/bin/env bash
# arm64_setup.sh NAME [PIP OPTIONS]: cross-builds the wheel into build/arm64/NAME/site, beside an
# arm64 Debian and the packages that scripts/arm64_python.sh needs.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/require.sh aarch64-linux-gnu-g++:g++-aarch64-linux-gnu qemu-aarch64:qemu-user mmdebstrap:mmdebstrap
scripts/environment.sh build
export PATH=$PWD/build/env/build/bin:$PATH
python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' ||
  { echo "Cross-building needs Python 3.11: make clean, then make PYTHON=python3.11 ..." >&2; exit 1; }

home=build/arm64
scripts/debian_root.sh $home/root arm64 extract python3,libpython3-dev,libstdc++6
# onnxruntime crashes on import unless it sees an ARM processor here, and peers choose kernels by it.
describe() {
  mkdir -p "$1/proc"
  for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd crc32 cpuid%s\nCPU implementer\t: 0x41\n' "$core" "${3:-}"
    printf 'CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: %s\nCPU revision\t: 3\n\n' "$2"
  done >"$1/proc/cpuinfo"
}
describe $home/root 0xd08
describe $home/root-cortex-a76 0xd0b " atomics fphp asimdhp asimdrdm asimddp"
ln -sf ../root/{etc,lib,usr} $home/root-cortex-a76

wanted=$(cat requirements/{arm64,image}.txt)
if [ "$wanted" != "$(cat $home/packages/installed 2>/dev/null)" ]; then
  scripts/cross_install.sh aarch64 $home/packages --requirement requirements/arm64.txt
  echo "$wanted" >$home/packages/installed
fi

scripts/cross_wheel.sh aarch64 $home/root "$home/$1" --config-settings "cmake.define.NEONRPC_WERROR=${WERROR:-OFF}" "${@:2}"
scripts/cross_install.sh aarch64 "$home/$1/site" --no-deps "$home/$1"/*.whl
