"""`neonrpc serve` in a process of its own, on loopback, with its metrics on. Linux only."""

import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any


class ServerProcess:
    def __init__(self, *flags: str) -> None:
        any_ports = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]
        command = [sys.executable, "-m", "neonrpc", "serve", *any_ports, *flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE)
        assert self.process.stderr
        entries = map(json.loads, self.process.stderr)
        started = next(entry for entry in entries if entry["message"] == "serving")
        self.address: str = started["address"]
        self.metrics_address: str = started["metrics"]

    def memory(self, field: str) -> int:
        """A size from /proc/PID/status, in bytes."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"^{field}:\s+(\d+) kB", text, re.MULTILINE)[0]) * 1024

    def threads(self) -> Counter[str]:
        """How many threads have each name."""
        names = Counter[str]()
        for path in Path(f"/proc/{self.process.pid}/task").iterdir():
            with suppress(OSError):  # it has just ended
                names[(path / "comm").read_text().strip()] += 1
        return names

    def metric(self, name: str) -> float:
        """A metric that has no labels."""
        with closing(HTTPConnection(self.metrics_address)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return float(re.findall(rf"^neonrpc_{name} (.*)", text, re.MULTILINE)[0])

    def __enter__(self) -> "ServerProcess":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.process.terminate()
        self.log = self.process.communicate()[1].decode()
