#!/usr/bin/env bash
# fuzz.sh SECONDS: runs both fuzzers side by side. Their corpora and findings stay in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
# atheris has wheels for x86_64 only; elsewhere pip builds it with clang's libFuzzer.
[ "$(uname -m)" = x86_64 ] || scripts/require.sh clang:clang
scripts/environment.sh fuzz --project

fuzz() {
  mkdir -p "build/fuzz/$1"
  PYTHONPATH=tests build/env/fuzz/bin/python "tests/fuzz/fuzz_$1.py" "build/fuzz/$1" \
    -max_total_time="$2" -max_len=4200 -timeout=10 -rss_limit_mb=1024 \
    -artifact_prefix="build/fuzz/$1-" >"build/fuzz/$1.log" 2>&1 ||
    { tail -n 40 "build/fuzz/$1.log"; return 1; }
  echo "$1: $(grep DONE "build/fuzz/$1.log")"
}

fuzz parser "$1" &
status=0
fuzz decoder "$1" || status=$?
wait $! || status=$?
exit $status
