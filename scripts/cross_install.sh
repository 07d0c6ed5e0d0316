#!/usr/bin/env bash
# cross_install.sh MACHINE SITE [PIP ARGUMENTS]: installs wheels for another machine's Python 3.11.
set -euo pipefail
machine=$1 site=$2
pip install --quiet --upgrade --target "$site" --only-binary=:all: --python-version 3.11 \
  --platform={linux,manylinux2014,manylinux_2_27,manylinux_2_28,manylinux_2_34}_"$machine" "${@:3}"
