#!/usr/bin/env bash
# Regenerates the protobuf modules. With --check, fails if a committed one is stale.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/environment.sh proto
mkdir -p build/proto
protoc="build/env/proto/bin/python -W ignore -m grpc_tools.protoc --python_out=build/proto"
$protoc -Iproto neonrpc/v1/neonrpc.proto
$protoc -Iproto/inference inference.proto
# Other libraries define the package "inference" too, and would clash with it in the default pool.
sed -i 's/_descriptor_pool.Default()/_descriptor_pool.DescriptorPool()/' build/proto/inference_pb2.py

for pair in neonrpc/v1/neonrpc_pb2.py:client inference_pb2.py:server/neonrpc_server/grpc; do
  made=build/proto/${pair%:*} kept=${pair#*:}/${pair%:*}
  [ "${1:-}" = --check ] || cp "$made" "$kept"
  cmp "$made" "$kept" || { echo "Run make proto" >&2; exit 1; }
done
