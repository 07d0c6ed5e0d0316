#!/usr/bin/env bash
# Installs the peers' aarch64 wheels, after scripts/arm64_setup.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
! cmp -s requirements/arm64-peers.txt build/arm64/peers/requirements.txt || exit 0
rm -rf build/arm64/peers
PATH=$PWD/build/env/build/bin:$PATH scripts/cross_install.sh aarch64 build/arm64/peers \
  --requirement requirements/arm64-peers.txt --constraint requirements/image.txt
cp requirements/arm64-peers.txt build/arm64/peers/requirements.txt
