#!/usr/bin/env bash
# Regenerates the client's protobuf module. With --check, fails if the committed one is stale.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/environment.sh proto
out=client
[ "${1:-}" != --check ] || { out=build/proto; mkdir -p $out; }
build/env/proto/bin/python -W ignore -m grpc_tools.protoc -Iproto --python_out=$out neonrpc/v1/neonrpc.proto
cmp {$out,client}/neonrpc/v1/neonrpc_pb2.py || { echo "Run make proto" >&2; exit 1; }
