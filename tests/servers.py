"""Real server processes on loopback, and ways to look at them."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import neonrpc

NEONRPC = [sys.executable, "-m", "neonrpc"]
SERVING = health_pb2.HealthCheckResponse.SERVING


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=20):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, f"gave up waiting after {seconds} s"
        time.sleep(0.02)
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http_get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=10
    ) as reply:
        return reply.read().decode()


def run_cli(*arguments, env=(), **options):
    command = [*NEONRPC, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | dict(env), timeout=200, **options
    )


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Server:
    def __init__(self, *flags, env=(), command=(*NEONRPC, "serve"), startup=20):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed by `stop`
        defaults = {"NEONRPC_LISTEN": "127.0.0.1:0", "NEONRPC_METRICS": "127.0.0.1:0"}
        self.process = subprocess.Popen(
            [*command, *map(str, flags)], env=os.environ | defaults | dict(env), stderr=self._log
        )
        try:
            wait_for(lambda: '"serving"' in self.log or self.process.poll() is not None, startup)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.stop()
            raise
        started = json.loads(next(line for line in self.log.splitlines() if '"serving"' in line))
        self.address, self.metrics_address = started["address"], started["metrics"]
        self.port = self.address.rpartition(":")[2]

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def connect(self, **options):
        return neonrpc.connect(self.address, **options)

    def channel(self):
        """What a stock client has, but for the limit on a reply's size."""
        return grpc.insecure_channel(
            self.address,
            [("grpc.max_receive_message_length", 16 << 20), ("grpc.enable_http_proxy", 0)],
        )

    def health(self, timeout=5):
        with self.channel() as channel:
            return (
                health_pb2_grpc.HealthStub(channel)
                .Check(health_pb2.HealthCheckRequest(), timeout)
                .status
            )

    def samples(self):
        families = text_string_to_metric_families(
            http_get(f"http://{self.metrics_address}/metrics")
        )
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the matching samples, or None if there are none."""
        values = [
            s.value
            for s in self.samples()
            if s.name == f"neonrpc_{name}" and labels.items() <= s.labels.items()
        ]
        return sum(values) if values else None

    def is_idle(self):
        values = {sample.name: sample.value for sample in self.samples()}
        busy = ("calls_in_flight", "calls_waiting", "streams_open")
        return values["neonrpc_memory_used_bytes"] == values[
            "neonrpc_models_resident_bytes"
        ] and not any(values[f"neonrpc_{name}"] for name in busy)

    def status(self, field):
        """A number from Linux's /proc/PID/status."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def stop(self):
        self.process.kill()
        self.process.wait()
        self._log.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
