#!/usr/bin/env bash
# Takes COMMAND:PACKAGE pairs, and fails naming the package of each command that is missing.
PATH=$PATH:/usr/sbin
missing=()
for pair in "$@"; do
  command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
done
[ ${#missing[@]} -eq 0 ] || { echo "Missing system packages: ${missing[*]}" >&2; exit 1; }
