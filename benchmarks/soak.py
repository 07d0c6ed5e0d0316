"""Overload a server on loopback while other clients stream, get killed and get frozen."""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import neonrpc
from measure import Targets
from server_process import ServerProcess

BUDGET, CALL_BYTES = 256 << 20, 24 << 20
CALLERS, STREAMERS = 32, 4
MOST_ROUNDS = 6
FROZEN_SECONDS = 40  # longer than the server waits for a silent client
SETTLING_SECONDS = 5  # longer than an idle worker waits before it retires
PROCESSES = multiprocessing.get_context("spawn")


def noise(seed: int, *shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def gru(seed: int) -> neonrpc.GRU:
    return neonrpc.GRU(*noise(seed, 2, 192, 64) / 8, gate_order="zrn", reset_after=True)


def call(address: str, until: float, seed: int) -> Counter[str]:
    tally, x = Counter[str](), noise(seed, CALL_BYTES // 4)
    with neonrpc.connect(address, timeout=60) as device:
        while time.time() < until:
            try:
                y = device.neg(x)
            except neonrpc.Overloaded:
                tally["calls refused as overloaded"] += 1
            else:
                tally["calls" if np.array_equal(y, -x) else "wrong"] += 1
                x = y
    return tally


def stream(address: str, until: float, seed: int) -> Counter[str]:
    tally, frames = Counter[str](), noise(seed, 100, 64)
    expected, _ = neonrpc.local(threads=1).load(gru(seed))(frames)
    with neonrpc.connect(address) as device:
        model = device.load(gru(seed))
        while time.time() < until:
            with model.stream() as steps:
                for frame, y in zip(frames, expected, strict=True):
                    tally["stream steps" if np.array_equal(steps.step(frame), y) else "wrong"] += 1
                    time.sleep(0.01)
    return tally


def be_a_victim(address: str, seed: int) -> None:
    with neonrpc.connect(address) as device, device.load(gru(seed)).stream() as steps:
        steps.step(noise(seed, 64))
        call(address, time.time() + 2 * FROZEN_SECONDS, seed)


def break_clients(address: str, until: float, freeze: bool) -> Counter[str]:
    tally, chance = Counter[str](), random.Random(freeze)
    while time.time() < until:
        victim = PROCESSES.Process(target=be_a_victim, args=(address, chance.randrange(1 << 30)))
        victim.start()
        time.sleep(chance.uniform(3, 8))
        if freeze and victim.pid:
            os.kill(victim.pid, signal.SIGSTOP)
            time.sleep(FROZEN_SECONDS)
        victim.kill()
        victim.join()
        tally["clients frozen" if freeze else "clients killed"] += 1
    return tally


def check_health(address: str, until: float) -> Counter[str]:
    tally = Counter[str]()
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        while time.time() < until:
            status = None
            with suppress(grpc.RpcError):
                status = check(health_pb2.HealthCheckRequest(), timeout=2).status
            serving = status == health_pb2.HealthCheckResponse.SERVING
            tally["health checks" if serving else "unanswered"] += 1
            time.sleep(0.2)
    return tally


def overload(address: str, seconds: float) -> Counter[str]:
    until, seeds = time.time() + seconds, count()
    with (
        ProcessPoolExecutor(CALLERS + STREAMERS, PROCESSES) as clients,
        ThreadPoolExecutor(3) as threads,
    ):
        jobs = [
            clients.submit(job, address, until, next(seeds))
            for job in [stream] * STREAMERS + [call] * CALLERS
        ]
        jobs += [threads.submit(break_clients, address, until, freeze) for freeze in (False, True)]
        jobs.append(threads.submit(check_health, address, until))
        return sum((job.result() for job in jobs), Counter[str]())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    seconds, targets = parser.parse_args().seconds, Targets()
    with ServerProcess("--memory-budget", f"{BUDGET}B") as server:
        with neonrpc.connect(server.address) as device:
            device.neg(noise(0, CALL_BYTES // 4))  # starts the kernels' threads, which stay
        time.sleep(SETTLING_SECONDS)
        memory = server.memory("VmRSS")
        # gRPC starts a thread whenever all of its own happen to be busy, and keeps it. That
        # levels off, whereas a leak grows in every round.
        tally, rounds = Counter[str](), list[Counter[str]]()
        while len(rounds) < 2 or (rounds[-1] - rounds[-2] and len(rounds) < MOST_ROUNDS):
            tally += overload(server.address, seconds / 2)
            time.sleep(SETTLING_SECONDS)
            rounds.append(server.threads())
        print(", ".join(f"{number:,} {what}" for what, number in tally.items()))
        print(
            f"resident: {memory / 1e6:.0f} MB before, {server.memory('VmRSS') / 1e6:.0f} MB after"
        )
        print("threads after each round:", *(each.total() for each in rounds), dict(rounds[-1]))
        targets.at_least("calls answered", tally["calls"], CALLERS)
        targets.at_most("wrong results", tally["wrong"], 0)
        targets.at_most("unanswered health checks", tally["unanswered"], 0)
        growth = (server.memory("VmHWM") - memory) / BUDGET
        targets.at_most("growth of resident memory, over the budget", growth, 1.5)
        held = server.metric("memory_used_bytes") - server.metric("models_resident_bytes")
        targets.at_most("bytes still reserved, beside models", held, 0)
        targets.at_most("streams still open", server.metric("streams_open"), 0)
        targets.at_most("threads gained in the last round", (rounds[-1] - rounds[-2]).total(), 0)
        ours = rounds[-1]["python"] - rounds[0]["python"]
        targets.at_most("threads of our own gained since the first round", ours, 0)
    targets.at_most("errors in the log", server.log.count('"error"'), 0)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
