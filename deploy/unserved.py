"""Reads a server's log, and fails naming each file of its folder that it does not serve."""

import json
import sys
from collections.abc import Iterable


def unserved(log: Iterable[bytes]) -> dict[str, str]:
    reasons = {}
    for line in log:
        if not line.startswith(b'{"time"'):  # gRPC writes plain text there too
            continue
        entry = json.loads(line)
        if entry["message"] == "a model's file is not served":
            reasons[entry["model"]] = entry["details"]
        elif entry["message"] == "loaded a model":
            reasons.pop(entry["model"], None)
    return reasons


if __name__ == "__main__":
    if reasons := unserved(sys.stdin.buffer):
        lines = "".join(f"\n  {name}: {why}" for name, why in reasons.items())
        sys.exit(f"deploy: the server is running, but does not serve these models:{lines}")
