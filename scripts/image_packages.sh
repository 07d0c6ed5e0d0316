#!/usr/bin/env bash
# In the Dockerfile: fetches the build tools, and the image's pinned packages.
set -euo pipefail
[ ! -s /run/secrets/ca ] || export PIP_CERT=/run/secrets/ca
export PIP_NO_CACHE_DIR=1 PATH=/tools/bin:$PATH
python3 -m venv /tools
pip install --quiet --requirement requirements/build.txt
scripts/cross_install.sh "$(cat /machine)" /image/usr/lib/python3/dist-packages \
  --no-deps --no-compile --requirement requirements/image.txt
