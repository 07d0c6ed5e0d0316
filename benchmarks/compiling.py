"""What loading costs: bytes sent and kept, memory and time to compile, and others' waiting."""

import argparse
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import neonrpc
import suites
from measure import Targets
from neonrpc._display import duration
from relay import Relay
from server_process import ServerProcess
from workload import normal

MIB = 1 << 20


def graph_of(nodes: list[Any], shape: list[int], **weights: Any) -> neonrpc.Graph:
    """From x to the last node's output."""
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    return neonrpc.Graph.from_onnx(
        helper.make_model(helper.make_graph(nodes, "", [x], [y], stored))
    )


def in_turn(count: int, operator: Callable[[int], list[str]]) -> list[Any]:
    """operator(i) gives a node's type, and its inputs after the first."""
    names = ["x", *map(str, range(count))]
    return [
        helper.make_node(operator(i)[0], [names[i], *operator(i)[1:]], [names[i + 1]])
        for i in range(count)
    ]


def seconds(action: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def check_lengths(targets: Targets) -> None:
    path = Path(hf_hub_download("onnx-community/moonshine-tiny-ONNX", "onnx/encoder_model.onnx"))
    with ServerProcess() as server, neonrpc.connect(server.address) as device:
        model, ratios = device.load(neonrpc.Graph.from_onnx(path)), []
        model(normal(1, 16_000))
        one = server.metric("models_resident_bytes")
        for length in (2, 3, 5, 8, 10):
            x = normal(1, 16_000 * length)
            first, later = seconds(model, x), median(seconds(model, x) for _ in range(5))
            ratios.append(first / later)
            print(f"       Moonshine on {length} s: {duration(first)}, then {duration(later)}")
        six = server.metric("models_resident_bytes")
        with (
            Relay(server.address.rpartition(":")[2]) as relay,
            neonrpc.connect(relay.address) as far,
        ):
            model, x = far.load(neonrpc.Graph.from_onnx(path)), normal(1, 50_000)
            model(normal(1, 16_000))
            relay.uploaded = 0
            model(x)
            sent = relay.uploaded - x.nbytes
    targets.at_most(
        "bytes sent for a new length, over the file's", sent / path.stat().st_size, 0.05
    )
    targets.at_most("the first call at a new length, over a later one", max(ratios), 3)
    targets.at_most("six lengths resident, over one", six / one, 1.25)


def check_tied_weights(targets: Targets) -> None:
    graph = graph_of(in_turn(200, lambda _: ["MatMul", "w"]), [1, 512], w=normal(512, 512))
    with ServerProcess() as server, neonrpc.connect(server.address) as device, device.load(graph):
        targets.at_most(
            "MiB for 200 products with one weight of 1 MiB",
            server.metric("models_resident_bytes") / MIB,
            3,
        )


def run_a_vast_graph(address: str) -> None:
    nodes = [helper.make_node("Concat", ["x"] * 1000, [f"c{i}"], axis=0) for i in range(400)]
    graph = graph_of([*nodes, helper.make_node("Sum", [f"c{i}" for i in range(400)], ["y"])], [1])
    with neonrpc.connect(address) as device:
        np.testing.assert_array_equal(device.load(graph)([1.0]), np.full(1000, 400))


def check_a_vast_graph(targets: Targets) -> None:
    gru = neonrpc.GRU(normal(3, 1), normal(3, 1), gate_order="zrn", reset_after=True)
    with (
        ServerProcess("--memory-budget", "128MiB") as server,
        neonrpc.connect(server.address) as device,
        device.load(gru).stream() as stream,
        ProcessPoolExecutor(1, get_context("spawn")) as other,  # so that no step waits for our GIL
    ):
        before, slowest = server.memory("VmRSS"), 0.0
        running = other.submit(run_a_vast_graph, server.address)
        while not running.done():
            slowest = max(slowest, seconds(stream.step, [0]))
            time.sleep(0.002)
        running.result()
        growth = (server.memory("VmHWM") - before) / (128 * MIB)
    targets.at_most("growth while compiling 400 Concats of 1,000, over the budget", growth, 1.2)
    targets.at_most("another stream's slowest step meanwhile, in ms", 1e3 * slowest, 100)


def check_scaling(targets: Targets) -> None:
    kinds = [["MatMul", "w"], ["Add", "b"], ["Tanh"], ["Softmax"], ["Mul", "x"]]
    weights = {"w": normal(8, 8), "b": normal(8)}
    small, large = (
        graph_of(in_turn(n, lambda i: kinds[i % 5]), [8, 8], **weights) for n in (1500, 15_000)
    )
    times = [[seconds(neonrpc.local(1).load, graph) for graph in (small, large)] for _ in range(7)]
    least = np.min(times, 0)
    print(f"       1,500 nodes compile in {1e3 * least[0]:.0f} ms")
    targets.at_most("time to compile ten times the nodes", least[1] / least[0], 12)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suites.add_arguments(parser)
    options, targets = parser.parse_known_args()[0], Targets()
    if options.only or options.shift or options.suite:
        return 0
    for check in (check_a_vast_graph, check_lengths, check_tied_weights, check_scaling):
        check(targets)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
