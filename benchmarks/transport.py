"""Time calls over loopback against a bare grpcio echo, and measure the server's footprint."""

import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import neonrpc
import plain_server
from measure import Targets, take_turns
from neonrpc._display import duration
from peers import Run
from plain_server import BINS, DENOISER, FRAME, HIDDEN, RESIZED
from server_process import ServerProcess
from workloads import normal

SMALL_GRU = 96


def gru(input_weight: Any, hidden_weight: Any) -> neonrpc.GRU:
    return neonrpc.GRU(input_weight, hidden_weight, gate_order="zrn", reset_after=True)


def compare(what: str, ours: Run, theirs: Run, rounds: int = 21) -> float:
    times = take_turns({"ours": ours, "theirs": theirs}, rounds, seconds=0.1)
    print(f"       {what}: {duration(times['ours'])} against {duration(times['theirs'])}")
    return times["ours"] / times["theirs"]


def against_echo(device: neonrpc.Device, echo: Any, targets: Targets) -> None:
    small, large, frames = normal(256), normal(6_250_000), normal(64, SMALL_GRU)
    with device.load(gru(*normal(2, 3 * SMALL_GRU, SMALL_GRU, scale=0.1))).stream() as stream:
        for what, ours, echoed, steps, target in [
            ("a 1 KB call", partial(device.exp, small), small, 1, 1.3),
            ("a stream step", partial(stream.step, frames[0]), frames[0], 1, 1.0),
            ("a 64-step feed", partial(stream.feed, frames), frames, 64, 0.025),
            ("a 25 MB call", partial(device.exp, large), large, 1, 0.7),
        ]:
            share = compare(what, ours, partial(echo, echoed.tobytes())) / steps
            targets.at_most(f"{'each step of ' * (steps > 1)}{what}, over the echo", share, target)


def against_onnxruntime(device: neonrpc.Device, channel: Any) -> None:
    denoise, resize = channel.unary_unary("/Plain/Denoise"), channel.unary_unary("/Plain/Resize")
    spectrum, state = normal(BINS), bytes(8 * HIDDEN)
    frame = np.random.default_rng(0).integers(0, 256, FRAME, np.uint8)

    def their_step() -> Any:
        nonlocal state
        reply = denoise(spectrum.tobytes() + state)
        state = reply[4 * BINS :]
        return np.frombuffer(reply, np.float32, BINS)

    def their_resize() -> Any:
        return np.frombuffer(resize(frame.tobytes()), np.uint8).reshape(*RESIZED, 3)

    chain = neonrpc.Sequential(
        neonrpc.Dense(DENOISER["first"], activation="relu"),
        *(gru(DENOISER[f"W{level}"][0], DENOISER[f"R{level}"][0]) for level in (0, 1)),
        neonrpc.Dense(DENOISER["last"], activation="sigmoid"),
    )
    our_resize = partial(device.interpolate, frame, RESIZED, layout="HWC")
    with device.load(chain).stream() as stream:
        for _ in range(3):
            np.testing.assert_allclose(stream.step(spectrum), their_step(), atol=1e-5)
        np.testing.assert_allclose(our_resize().astype(int), their_resize(), atol=2)
        compare(
            "a denoiser step, beside onnxruntime behind grpcio",
            partial(stream.step, spectrum),
            their_step,
        )
    compare("resizing a 1080p frame, beside the same", our_resize, their_resize)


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
    targets = Targets()
    footprint(targets)
    command = [sys.executable, str(Path(plain_server.__file__))]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as plain,
        ServerProcess() as server,
        neonrpc.connect(server.address) as device,
    ):
        assert plain.stdout
        with grpc.insecure_channel(
            f"127.0.0.1:{int(plain.stdout.readline())}",
            [*plain_server.OPTIONS, ("grpc.enable_http_proxy", 0)],
        ) as channel:
            against_echo(device, channel.unary_unary("/Plain/Echo"), targets)
            against_onnxruntime(device, channel)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
