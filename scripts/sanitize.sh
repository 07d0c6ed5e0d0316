#!/usr/bin/env bash
# sanitize.sh [threads] [host] [neon]: runs the named checks, by default all three.
set -euo pipefail
cd "$(dirname "$0")/.."
out=build/sanitize
mkdir -p $out
flags="-fsanitize=address,undefined -fno-sanitize-recover=all -g1"
quickly=(--config-settings cmake.define.NEONRPC_OPTIMIZE=-Og)
# Python leaks by design, and the tests ask for more memory than exists.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1

# Python is not built with ASan, so the runtime must come first. It needs libstdc++ for exceptions.
runtime_of() { echo "$("$1" -print-file-name=libasan.so):$("$1" -print-file-name=libstdc++.so)"; }

threads() {
  g++ -std=c++17 -O1 -g -Wall -Wextra -Werror -fsanitize=thread -Inative -o $out/thread_pool \
    tests/native/thread_pool_test.cpp native/runtime/thread_pool.cpp
  TSAN_OPTIONS=halt_on_error=1 $out/thread_pool
}

host() {
  scripts/environment.sh test --project
  local python=build/env/test/bin/python backend
  backend=$($python -c 'from neonrpc_server import backend; print(backend.available()[0])')
  $python -m pip install --quiet --upgrade --no-deps --target $out/site build/wheel/*.whl
  CXX=g++ CXXFLAGS=$flags PATH=$PWD/build/env/build/bin:$PATH \
    pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $out \
    --config-settings build-dir=$out/native "${quickly[@]}" \
    --config-settings "cmake.define.NEONRPC_BACKENDS=$backend" .
  cp $out/native/_"$backend".*.so $out/site/neonrpc_server
  LD_PRELOAD=$(runtime_of g++) PYTHONPATH=$out/site \
    $python -m pytest -q --capture=sys --numprocesses 2 --in-process --sanitized tests/kernels
}

neon() {
  CXXFLAGS=$flags scripts/arm64_setup.sh sanitized "${quickly[@]}" \
    --config-settings cmake.define.NEONRPC_BACKENDS=neon
  local runtime
  runtime=$(runtime_of aarch64-linux-gnu-g++)
  ARM64_BUILD=sanitized \
    QEMU_SET_ENV=LD_PRELOAD=$runtime:$(aarch64-linux-gnu-g++ -print-file-name=libubsan.so) \
    scripts/arm64_kernel_tests.sh --capture=sys --sanitized
}

scripts/require.sh g++:g++
[ $# -gt 0 ] || set -- threads host neon
for check in "$@"; do
  echo "Sanitizers: $check"
  $check
done
