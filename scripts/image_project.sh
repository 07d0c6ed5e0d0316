#!/usr/bin/env bash
# In the Dockerfile: builds neonrpc into /image.
set -euo pipefail
export PATH=/tools/bin:$PATH
machine=$(cat /machine) site=/image/usr/lib/python3/dist-packages
scripts/cross_wheel.sh "$machine" /headers /wheel
scripts/cross_install.sh "$machine" $site --no-deps /wheel/*.whl
rm -rf $site/bin
find $site/numpy -name tests -prune -exec rm -rf {} +
# The root is read-only, so Python could never cache its byte code by itself.
python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash -s /image -p / /image/usr/lib/python3*
chmod -R a+rX /image
