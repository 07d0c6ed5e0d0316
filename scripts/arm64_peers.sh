#!/usr/bin/env bash
# Installs the peers' aarch64 wheels, after scripts/arm64_setup.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

# ncnn sizes its tiles by sysfs, where it would find this machine's caches. Each size is one
# core's share, and the Pi 4's empty third level hides this machine's.
describe_caches() {
  index=0
  for cache in "${@:2}"; do
    folder=build/arm64/$1/sys/devices/system/cpu/cpu0/cache/index$((index++))
    mkdir -p "$folder"
    IFS=: read -r level type size <<<"$cache"
    echo "$level" >"$folder/level"
    echo "$type" >"$folder/type"
    echo "$size" >"$folder/size"
    echo 1 >"$folder/shared_cpu_map"
  done
}
describe_caches root 1:Data:32K 1:Instruction:48K 2:Unified:256K 3:Unified:0K
describe_caches root-cortex-a76 1:Data:64K 1:Instruction:64K 2:Unified:512K 3:Unified:512K

! cmp -s requirements/arm64-peers.txt build/arm64/peers/requirements.txt || exit 0
rm -rf build/arm64/peers
PATH=$PWD/build/env/build/bin:$PATH scripts/cross_install.sh aarch64 build/arm64/peers \
  --requirement requirements/arm64-peers.txt --constraint requirements/image.txt
cp requirements/arm64-peers.txt build/arm64/peers/requirements.txt
