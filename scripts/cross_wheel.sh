#!/usr/bin/env bash
# cross_wheel.sh MACHINE ROOT OUT [PIP OPTIONS]: builds the wheel for the Python 3.11 inside ROOT,
# without running any of ROOT's programs. `pip` must be a Python 3.11's, with requirements/build.txt.
set -euo pipefail
machine=$1 root=$(realpath "$2") out=$(realpath -m "$3")
cd "$(dirname "$0")/.."
headers=$(dirname "$(find "$root"/usr/{local/,}include/python3.11 -name Python.h 2>/dev/null | head -n 1)")
rm -f "$out"/*.whl
mkdir -p "$out"
cat >"$out/toolchain.cmake" <<END
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $machine)
set(CMAKE_CXX_COMPILER $machine-linux-gnu-g++)
END

# Debian's pyconfig.h includes a file from ROOT. Without PYBIND11_USE_CROSSCOMPILING, the modules
# would silently get this machine's suffix.
CXXFLAGS="-idirafter $root/usr/include ${CXXFLAGS:-}" \
  _PYTHON_HOST_PLATFORM=linux-$machine SETUPTOOLS_EXT_SUFFIX=.cpython-311-$machine-linux-gnu.so \
  pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$out" \
  --config-settings "build-dir=$out/native" \
  --config-settings "cmake.define.CMAKE_TOOLCHAIN_FILE=$out/toolchain.cmake" \
  --config-settings "cmake.define.Python_INCLUDE_DIR=$headers" \
  --config-settings cmake.define.PYBIND11_USE_CROSSCOMPILING=ON "${@:4}" .
