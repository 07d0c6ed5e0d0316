"""What neonrpc's transport is measured against: a bare echo, and onnxruntime behind plain grpcio.

Prints its port, and serves loopback until its standard input closes.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import grpc
import numpy as np

import peers
from workloads import normal, onnx_resize

BINS, HIDDEN = 257, 256
FRAME, RESIZED = (1080, 1920, 3), (396, 704)
# The only change to gRPC's defaults, without which it refuses a large tensor.
OPTIONS = [("grpc.max_receive_message_length", -1)]
DENOISER = {
    "first": normal(BINS, HIDDEN, scale=0.05),
    "last": normal(HIDDEN, BINS, scale=0.05),
    **dict(
        zip(("W0", "R0", "W1", "R1"), normal(4, 1, 3 * HIDDEN, HIDDEN, scale=0.05), strict=True)
    ),
}


@cache
def _denoiser() -> Any:
    gru = {"hidden_size": HIDDEN, "linear_before_reset": 1}
    nodes: list[peers.Node] = [
        ("MatMul", ["x", "first"], ["a"], {}),
        ("Relu", ["a"], ["b"], {}),
        ("GRU", ["b", "W0", "R0", "", "", "h0"], ["", "next0"], gru),
        ("GRU", ["next0", "W1", "R1", "", "", "h1"], ["", "next1"], gru),
        ("MatMul", ["next1", "last"], ["c"], {}),
        ("Sigmoid", ["c"], ["y"], {}),
    ]
    feeds = {"x": normal(1, 1, BINS), "h0": normal(1, 1, HIDDEN), "h1": normal(1, 1, HIDDEN)}
    return peers.onnx_session(nodes, feeds, DENOISER, ["y", "next0", "next1"])


@cache
def _resizer() -> Any:
    feeds = {"x": np.zeros((1, *FRAME), np.uint8)}
    return peers.onnx_session(
        [onnx_resize("bilinear")], feeds, {"sizes": np.array([1, *RESIZED, 3])}, ["y"]
    )


def denoise(request: bytes, context: Any) -> bytes:
    """A frame and both states come in; the gains and both states go out."""
    values = np.frombuffer(request, np.float32)[None, None]
    feeds = {"x": values[..., :BINS], "h0": values[..., BINS:-HIDDEN], "h1": values[..., -HIDDEN:]}
    return b"".join(output.tobytes() for output in _denoiser().run(None, feeds))


def resize(request: bytes, context: Any) -> bytes:
    return bytes(
        _resizer().run(None, {"x": np.frombuffer(request, np.uint8).reshape(1, *FRAME)})[0]
    )


def main() -> None:
    methods: dict[str, Callable[[bytes, Any], bytes]] = {
        "Echo": lambda request, context: request,
        "Denoise": denoise,
        "Resize": resize,
    }
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(),
        [grpc.method_handlers_generic_handler("Plain", handlers)],
        options=OPTIONS,
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0)


if __name__ == "__main__":
    main()
