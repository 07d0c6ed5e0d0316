#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/environment.sh lint
PATH=$PWD/build/env/lint/bin:$PATH
ruff check .
ruff format --check .
mypy
PYTHONPATH=client:server lint-imports --no-cache
find native benchmarks -name '*.h' -o -name '*.c' -o -name '*.cpp' | xargs clang-format --dry-run -Werror
scripts/generate_proto.sh --check
