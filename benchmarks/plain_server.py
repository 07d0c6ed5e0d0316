"""What neonrpc's transport is measured against: a bare echo, and onnxruntime behind plain grpcio.

Prints its port, and serves loopback until its standard input closes.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import grpc
import numpy as np

import models
import peers
from workloads import onnx_resize

FRAME, RESIZED = (1080, 1920, 3), (396, 704)
# The only change to gRPC's defaults, without which it refuses a large tensor.
OPTIONS = [("grpc.max_receive_message_length", -1)]


@cache
def _detector() -> Any:
    return peers.session_for(models.prepared(*models.silero()))


@cache
def _resizer() -> Any:
    feeds = {"x": np.zeros((1, *FRAME), np.uint8)}
    return peers.session_for(
        peers.onnx_model(
            [onnx_resize("bilinear")], feeds, {"sizes": np.array([1, *RESIZED, 3])}, ["y"]
        )
    )


def detect(request: bytes, context: Any) -> bytes:
    """A frame and the state come in; the probability and the state go out."""
    values = np.frombuffer(request, np.float32)
    feeds = {"input": values[None, :576], "state": values[576:].reshape(2, 1, 128)}
    return b"".join(output.tobytes() for output in _detector().run(None, feeds))


def resize(request: bytes, context: Any) -> bytes:
    return bytes(
        _resizer().run(None, {"x": np.frombuffer(request, np.uint8).reshape(1, *FRAME)})[0]
    )


@contextmanager
def running() -> Iterator[Any]:
    """A channel to it, in a process of its own."""
    command = [sys.executable, __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        address = f"127.0.0.1:{int(process.stdout.readline())}"
        with grpc.insecure_channel(address, [*OPTIONS, ("grpc.enable_http_proxy", 0)]) as channel:
            yield channel


def main() -> None:
    methods: dict[str, Callable[[bytes, Any], bytes]] = {
        "Echo": lambda request, context: request,
        "Detect": detect,
        "Resize": resize,
    }
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()
    }
    handlers["Echoes"] = grpc.stream_stream_rpc_method_handler(lambda requests, context: requests)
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
