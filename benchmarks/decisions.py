"""What follows a network's last product, and what feeds its first: masks, indices and bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import neonrpc
import peers
from neonrpc._contract import operators
from neonrpc._contract.tensors import INT32, UINT8, Array
from neonrpc._graph.builder import GraphBuilder
from neonrpc._graph.values import Operand
from neonrpc._verify.random_graphs import WrittenGraph
from peers import Node, Run
from workload import Workload, normal

Write = Callable[[GraphBuilder, Operand], Operand]


def _of(name: str, x: Array, write: Write, nodes: list[Node], **stored: Any) -> Workload:
    def ours(device: neonrpc.Device) -> Run:
        builder = GraphBuilder()
        fed = builder.new(x.shape, x.dtype)
        graph = builder.finish({"x": fed}, {}, {"y": write(builder, fed)})
        return partial(device.load(WrittenGraph(graph)), x)

    arrays = {key: np.asarray(value) for key, value in stored.items()}
    rival = partial(peers.onnxruntime, nodes, {"x": x}, **arrays)
    return Workload(name, ours, {"onnxruntime": rival}, x.nbytes, tolerance=0)


def arg_max(*shape: int) -> Workload:
    return _of(
        f"argmax on axis 1 of {'x'.join(map(str, shape))}",
        normal(*shape),
        lambda w, x: w.emit_all(operators.TopK(1, 1), x)[1],
        [("ArgMax", ["x"], ["y"], {"axis": 1})],
    )


def top(count: int, length: int) -> Workload:
    return _of(
        f"top {count} of {length}",
        normal(1, length),
        lambda w, x: w.emit_all(operators.TopK(1, count), x)[0],
        [("TopK", ["x", "k"], ["y", "places"], {})],
        k=[count],
    )


def threshold(count: int) -> Workload:
    return _of(
        f"where(x < 0.5, x, 0) {count}",
        normal(count),
        lambda w, x: w.where(w.exact("less", x, 0.5), x, 0),
        [("Less", ["x", "half"], ["mask"], {}), ("Where", ["mask", "x", "zero"], ["y"], {})],
        half=np.float32(0.5),
        zero=np.float32(0),
    )


def integer_sums(rows: int, length: int) -> Workload:
    return _of(
        f"int32 sums of squares {rows}x{length}",
        normal(rows, length, scale=100).astype(INT32),
        lambda w, x: w.reduce("sum", w.exact("mul", x, x), [1]),
        [("Mul", ["x", "x"], ["squares"], {}), ("ReduceSum", ["squares", "axes"], ["y"], {})],
        axes=[1],
    )


def quantize(count: int) -> Workload:
    scale, zero = np.array(0.02, np.float32), np.array(128, UINT8)
    return _of(
        f"quantize {count}",
        normal(count),
        lambda w, x: w.emit(operators.Quantize(), x, scale, zero),
        [("QuantizeLinear", ["x", "scale", "zero"], ["y"], {})],
        scale=scale,
        zero=zero,
    )


def suppress(count: int, most: int) -> Workload:
    centres, sizes = normal(1, count, 2, scale=40), 40 + abs(normal(1, 1, count, 2, scale=20))[0]
    boxes, limits = np.concatenate([centres, centres + sizes], 2), np.array([0.45, 1], np.float32)
    kept = operators.Suppress(most)
    return _of(
        f"suppression of {count} boxes to {most}",
        normal(1, 1, count),
        lambda w, x: w.emit(kept, boxes, x, *map(np.asarray, limits)),
        [
            ("NonMaxSuppression", ["boxes", "x", "most", "overlap", "floor"], ["rows"], {}),
            ("Gather", ["rows", "last"], ["y"], {"axis": 1}),
        ],
        boxes=boxes,
        most=most,
        overlap=limits[0],
        floor=limits[1],
        last=2,
    )


def suite(shift: int = 0) -> list[Callable[[], Workload]]:
    return [
        partial(arg_max, 1, 21, 128 + shift, 128 + shift),
        partial(arg_max, 2100 + shift, 80 + shift),
        partial(top, 300, 168_000 + shift),
        partial(threshold, 65536 + shift),
        partial(integer_sums, 64 + shift, 1024 + shift),
        partial(quantize, 65536 + shift),
        partial(suppress, 8400 + shift, 100),
    ]
