#!/usr/bin/env bash
# Puts the two models that the benchmarks always have into build/models.
set -euo pipefail
cd "$(dirname "$0")/.."
[ ! -f build/models/resnet18.onnx ] || exit 0
scripts/environment.sh peers
mkdir -p build/models
cp build/env/peers/lib/python*/site-packages/silero_vad/data/silero_vad.onnx build/models
build/env/peers/bin/python examples/export_resnet18.py build/models/resnet18.onnx
