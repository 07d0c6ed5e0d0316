"""Time calls over loopback against a bare grpcio echo, and measure the server's footprint."""

import argparse
import queue
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import models
import neonrpc
import plain_server
import suites
from measure import Targets, take_turns
from neonrpc._display import duration
from peers import Run
from plain_server import FRAME, RESIZED
from relay import Relay
from server_process import ServerProcess
from workload import normal

SMALL_GRU = 96


def gru(input_weight: Any, hidden_weight: Any) -> neonrpc.GRU:
    return neonrpc.GRU(input_weight, hidden_weight, gate_order="zrn", reset_after=True)


def compare(what: str, ours: Run, theirs: Run, rounds: int = 21) -> float:
    times = take_turns({"ours": ours, "theirs": theirs}, rounds, seconds=0.1)
    print(f"       {what}: {duration(times['ours'])} against {duration(times['theirs'])}")
    return times["ours"] / times["theirs"]


def against_echo(device: neonrpc.Device, channel: Any, targets: Targets) -> None:
    small, large, frames = normal(256), normal(6_250_000), normal(64, SMALL_GRU)
    unary, outbox = channel.unary_unary("/Plain/Echo"), queue.SimpleQueue[bytes | None]()
    echoes = channel.stream_stream("/Plain/Echoes")(iter(outbox.get, None))

    def streamed(data: bytes) -> Any:
        outbox.put(data)
        return next(echoes)

    with device.load(gru(*normal(2, 3 * SMALL_GRU, SMALL_GRU, scale=0.1))).stream() as stream:
        for what, ours, echo, echoed, steps, target in [
            ("a 1 KB call", partial(device.exp, small), unary, small, 1, 1.2),
            ("a stream's step", partial(stream.step, frames[0]), streamed, frames[0], 1, 1.2),
            ("a 64-step feed", partial(stream.feed, frames), unary, frames, 64, 0.025),
            ("a 25 MB call", partial(device.exp, large), unary, large, 1, 1.0),
        ]:
            share = compare(what, ours, partial(echo, echoed.tobytes())) / steps
            targets.at_most(f"{'each step of ' * (steps > 1)}{what}, over its echo", share, target)
    outbox.put(None)


def against_onnxruntime(device: neonrpc.Device, channel: Any, targets: Targets) -> None:
    detect, resize = channel.unary_unary("/Plain/Detect"), channel.unary_unary("/Plain/Resize")
    (path, options), sound, state = models.silero(), normal(1, 576), bytes(4 * 256)
    frame = np.random.default_rng(0).integers(0, 256, FRAME, np.uint8)

    def their_step() -> Any:
        nonlocal state
        reply = detect(sound.tobytes() + state)
        state = reply[4:]
        return np.frombuffer(reply, np.float32, 1)

    def their_resize() -> Any:
        return np.frombuffer(resize(frame.tobytes()), np.uint8).reshape(*RESIZED, 3)

    our_resize = partial(device.interpolate, frame, RESIZED, layout="HWC")
    with device.load(neonrpc.Graph.from_onnx(path, **options)).stream() as stream:
        for _ in range(3):
            np.testing.assert_allclose(stream.step(sound)[0], their_step(), atol=1e-5)
        np.testing.assert_allclose(our_resize().astype(int), their_resize(), atol=2)
        share = compare("a Silero step", partial(stream.step, sound), their_step)
    targets.at_least("its speed over onnxruntime behind grpcio", 1 / share, 1.5)
    compare("resizing a 1080p frame, beside the same", our_resize, their_resize)


def over_a_slow_link(address: str, targets: Targets) -> None:
    frames = normal(160, SMALL_GRU)
    with (
        Relay(address.rpartition(":")[2], delay=0.02) as relay,
        neonrpc.connect(relay.address) as device,
        device.load(gru(*normal(2, 3 * SMALL_GRU, SMALL_GRU, scale=0.1))).stream() as stream,
    ):
        runs: dict[str, Run] = {
            "step": lambda: list(map(stream.step, frames)),
            "map": lambda: list(stream.map(frames, window=8)),
        }
        times = take_turns(runs, rounds=1)
    targets.at_least(
        "map over step, with 20 ms more on each round trip", times["step"] / times["map"], 6
    )


def loading(device: neonrpc.Device, folder: Path | None, targets: Targets) -> None:
    """The model with the most nodes, while another stream steps."""
    graphs = {
        path.stem: neonrpc.Graph.from_onnx(path, **options)
        for path, options in models.described(folder)
        if options.get("state")
    }
    name = max(graphs, key=lambda name: len(getattr(graphs[name]._part.fixed, "nodes", ())))
    layer = gru(*normal(2, 3 * SMALL_GRU, SMALL_GRU, scale=0.1))
    with ThreadPoolExecutor() as threads, device.load(layer).stream() as stream:
        stamps, loaded = [time.perf_counter()], threads.submit(device.load, graphs[name])
        while not loaded.done():
            stream.step(normal(SMALL_GRU))
            stamps.append(time.perf_counter())
        loaded.result().close()
    longest = duration(np.diff(stamps).max())
    print(f"       meanwhile, {len(stamps) - 1} steps of another stream; the longest {longest}")
    targets.at_most(f"seconds to load {name}", stamps[-1] - stamps[0], 1)


def footprint(targets: Targets) -> None:
    starts, idles, growths = [], [], []
    tensor = normal(16_000_000)
    for _ in range(5):
        began = time.perf_counter()
        with ServerProcess() as server, neonrpc.connect(server.address) as device:
            device.info()
            starts.append(time.perf_counter() - began)
            idles.append(server.memory("VmRSS"))
            device.exp(tensor)
            growths.append((server.memory("VmHWM") - idles[-1]) / tensor.nbytes)
    targets.at_most("seconds from start to the first answer", statistics.median(starts), 1)
    targets.at_most("idle memory in MB", max(idles) / 1e6, 70)
    targets.at_most("growth during a 64 MB call, over the tensor", max(growths), 2.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suites.add_arguments(parser)
    options, targets = parser.parse_known_args()[0], Targets()
    if options.only or options.suite or options.shift:
        return 0
    footprint(targets)
    with (
        plain_server.running() as channel,
        ServerProcess() as server,
        neonrpc.connect(server.address) as device,
    ):
        loading(device, options.models, targets)
        against_echo(device, channel, targets)
        against_onnxruntime(device, channel, targets)
        over_a_slow_link(server.address, targets)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
