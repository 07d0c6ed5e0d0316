"""Time the Open Inference Protocol and a start from a folder, and replace a model under load."""

import argparse
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

import neonrpc
import plain_server
import sensors
import suites
from measure import Targets
from server_process import ServerProcess
from transport import compare
from workload import normal

_INFER = "/inference.GRPCInferenceService/ModelInfer"
_REPLACEMENTS = 20


def _channel(address: str) -> Any:
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def _inference(name: str, x: Any) -> Any:
    inputs = [{"name": "x", "datatype": "FP32", "shape": x.shape}]
    return service_pb2.ModelInferRequest(
        model_name=name, inputs=inputs, raw_input_contents=[x.tobytes()]
    )


def _stub(channel: Any) -> Any:
    """As protoc generates it, so that writing the request and reading the reply are timed."""
    request, response = service_pb2.ModelInferRequest, service_pb2.ModelInferResponse
    return channel.unary_unary(_INFER, request.SerializeToString, response.FromString)


def against_echo(folder: Path, targets: Targets) -> None:
    neonrpc.Expression("exp(x)").save(folder / "small.neonrpc")
    x = normal(256)
    with (
        plain_server.running() as plain,
        ServerProcess(f"--models={folder}") as server,
        _channel(server.address) as channel,
    ):
        ours = partial(_stub(channel), _inference("small", x))
        np.testing.assert_allclose(
            np.frombuffer(ours().raw_output_contents[0], "f4"), np.exp(x), 1e-6
        )
        echo = partial(plain.unary_unary("/Plain/Echo"), x.tobytes())
        share = compare("a 1 KB ModelInfer", ours, echo)
    targets.at_most("a 1 KB ModelInfer, over its echo", share, 1.5)


def replaced_under_load(folder: Path, targets: Targets) -> None:
    """Each version multiplies by its own number. Half of the callers use each protocol."""

    def save(version: int) -> None:
        neonrpc.Dense(version * np.eye(512, dtype=np.float32)).save(folder / "busy.neonrpc")

    def call_until_done(call: Any) -> tuple[int, int]:
        calls = lost = latest = 0
        while not done.is_set():
            calls += 1
            try:
                version = int(call())
            except (neonrpc.Error, grpc.RpcError):
                version = -1
            lost += version < latest
            latest = max(latest, version)
        return calls, lost

    save(0)
    x, done, waits = np.ones((1, 512), np.float32), threading.Event(), []
    with (
        ServerProcess(f"--models={folder}") as server,
        neonrpc.connect(server.address) as device,
        _channel(server.address) as channel,
        ThreadPoolExecutor() as threads,
    ):
        model, infer = device.model("busy"), partial(_stub(channel), _inference("busy", x))
        ways = [
            lambda: model(x)[0, 0],
            lambda: np.frombuffer(infer().raw_output_contents[0], "f4")[0],
        ]
        callers = [threads.submit(call_until_done, way) for way in 2 * ways]
        try:
            for version in range(1, _REPLACEMENTS + 1):
                save(version)
                began = time.perf_counter()
                while model(x)[0, 0] != version and time.perf_counter() - began < 10:
                    time.sleep(0.01)
                waits.append(time.perf_counter() - began)
        finally:
            done.set()
        calls, lost = map(sum, zip(*(caller.result() for caller in callers), strict=True))
    print(f"       {calls} calls while a model was replaced {_REPLACEMENTS} times")
    targets.at_most("those that failed, or went back to an old version", lost, 0)
    targets.at_most("seconds until a new file served, at worst", max(waits), 5)


def from_power_on(folder: Path, network: Path, targets: Targets) -> None:
    sensors.detector(network).save(folder / "detector.neonrpc")
    photograph, times = sensors.photograph(), []
    for _ in range(5):
        began = time.perf_counter()
        with (
            ServerProcess(f"--models={folder}") as server,
            neonrpc.connect(server.address) as device,
        ):
            device.model("detector")(photograph)
            times.append(time.perf_counter() - began)
    targets.at_most("seconds from start to YOLOX's first boxes", statistics.median(times), 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suites.add_arguments(parser)
    options, targets = parser.parse_known_args()[0], Targets()
    if options.only or options.suite or options.shift:
        return 0
    for measure in (against_echo, replaced_under_load):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), targets)
    if options.models and (network := options.models / "yolox_nano.onnx").exists():
        with tempfile.TemporaryDirectory() as folder:
            from_power_on(Path(folder), network, targets)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
