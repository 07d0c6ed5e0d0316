"""int8 weights, beside the peers' dynamic quantisation with a scale for each channel."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import models
import neonrpc
import peers
import xnnpack
from peers import Node, Run
from workload import SetUp, Workload, normal

GRU_SIZE, DENSE_SIZE = 1024, 2048  # 24 and 16 MiB of float32
# On AVX2 without VNNI, onnxruntime's sums of bytes saturate, so it is held only to this.
_TOLERANCE = 0.5


def dynamic(model: Any, **options: Any) -> Any:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(model, path := Path(folder, "model.onnx"), per_channel=True, **options)
        return onnx.load(path)


def dense(size: int, precision: str = "int8") -> Workload:
    x, weight = normal(1, size), normal(size, size)
    nodes: list[Node] = [("MatMul", ["x", "w"], ["y"], {})]
    model = partial(peers.onnx_model, nodes, {"x": x}, {"w": weight}, ["y"])
    rivals: dict[str, SetUp] = {
        "onnxruntime": lambda: models.stepper(dynamic(model()), {}, {"x": x}),
        "xnnpack": partial(xnnpack.run, x, xnnpack.dense(0, weight.T, 1, as_bytes=True)),
    }
    return Workload(
        f"dense 1x{size} by {size}x{size}",
        lambda device: partial(device.load(neonrpc.Dense(weight), precision=precision), x),
        rivals,
        tolerance=_TOLERANCE,
    )


def gru_step(size: int, precision: str = "int8") -> Workload:
    """Neither peer quantises a GRU, so they have it written out as its products."""
    (x, h), weights = normal(2, 1, size, scale=0.5), normal(2, 3 * size, size, scale=size**-0.5)
    nodes: list[Node] = [
        *(("MatMul", [name, f"w{name}"], [f"p{name}"], {}) for name in "xh"),
        *(
            ("Split", [f"p{n}"], [g + n for g in "zrn"], {"axis": 1, "num_outputs": 3})
            for n in "xh"
        ),
        *(("Add", [f"{gate}x", f"{gate}h"], [f"s{gate}"], {}) for gate in "zr"),
        *(("Sigmoid", [f"s{gate}"], [gate], {}) for gate in "zr"),
        ("Mul", ["r", "nh"], ["reset"], {}),
        ("Add", ["nx", "reset"], ["sn"], {}),
        ("Tanh", ["sn"], ["n"], {}),
        ("Sub", ["h", "n"], ["gap"], {}),
        ("Mul", ["z", "gap"], ["kept"], {}),
        ("Add", ["n", "kept"], ["y"], {}),
    ]
    feeds = {"x": x, "h": h}

    def by_onnxruntime() -> Run:
        model = peers.onnx_model(nodes, feeds, {"wx": weights[0].T, "wh": weights[1].T}, ["y"])
        return models.stepper(dynamic(model), {}, feeds)

    def by_xnnpack() -> Run:
        def operator(name: str, *inputs: Any) -> xnnpack.Operator:
            return xnnpack.Operator(name, inputs, (1, size))

        gates = weights.reshape(6, size, size)  # their products are results 3 to 8
        return xnnpack.run(
            np.concatenate([x, h]),
            *(operator("SLICE", 0, *np.array([[row, 0], [1, size]], np.int32)) for row in (0, 1)),
            *(xnnpack.dense(1 + i // 3, gates[i], 1, as_bytes=True) for i in range(6)),
            *(operator("ADD", 3, 6), operator("LOGISTIC", 9)),
            *(operator("ADD", 4, 7), operator("LOGISTIC", 11)),
            *(operator("MUL", 12, 8), operator("ADD", 5, 13), operator("TANH", 14)),
            *(operator("SUB", 2, 15), operator("MUL", 10, 16), operator("ADD", 15, 17)),
        )

    def ours(device: neonrpc.Device) -> Run:
        layer = neonrpc.GRU(weights[0], weights[1], gate_order="zrn", reset_after=True)
        return partial(device.load(layer, precision=precision).stream(h).step, x)

    rivals: dict[str, SetUp] = {"onnxruntime": by_onnxruntime, "xnnpack": by_xnnpack}
    return Workload(f"GRU step H={size}", ours, rivals, tolerance=_TOLERANCE)


def whole(path: Path, options: dict[str, Any]) -> Workload:
    model, feedback = models.prepared(path, options), options["state"]
    feeds = models.feeds_for(model, feedback)

    def rival(kinds: list[str] | None) -> Run:
        return models.stepper(dynamic(model, op_types_to_quantize=kinds), feedback, feeds)

    rivals: dict[str, SetUp] = {
        "onnxruntime": partial(rival, None),
        "onnxruntime-float-conv": partial(rival, ["MatMul", "LSTM"]),
    }
    return replace(
        models.whole(path, options, precision="int8"), peers=rivals, tolerance=_TOLERANCE
    )


def suite(folder: Path | None, shift: int = 0) -> list[Callable[[], Workload]]:
    halves = [each for each in models.described(folder) if each[0].stem.startswith("dtln")]
    return [
        partial(gru_step, GRU_SIZE + shift),
        partial(dense, DENSE_SIZE + shift),
        *(partial(whole, *each) for each in halves),
    ]
