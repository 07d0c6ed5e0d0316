"""Serve models and kernels over gRPC, with Prometheus metrics and a live page.

Each flag has a variable: --memory-budget is NEONRPC_MEMORY_BUDGET. A flag wins over its variable.
An address beyond loopback needs --tls-dir or --insecure.

examples:
  neonrpc serve
  neonrpc serve --models models
  neonrpc serve --listen 0.0.0.0:50051 --tls-dir certs --memory-budget 512MiB
"""

import argparse
import os
from collections.abc import Callable
from typing import Any

from .._arguments.options import choice
from .._contract.errors import refuse
from .._contract.sizes import parse_budget, parse_tensor_limit
from .._extras import import_server
from .._wire.address import DEFAULT_LISTEN, Address, read_bound_address, read_listen
from .._wire.credentials import read_token
from .._wire.outage import DEFAULT_OUTAGE, read_outage

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_METRICS = "127.0.0.1:9464"


def _metrics(name: str, text: str) -> Address | None:
    word = text.lower()
    # As a variable it looks like a switch. As a flag, 0 is a port: any that is free.
    if word in (*_NO, "none") and (word != "0" or not name.startswith("--")):
        return None
    return read_bound_address(name, _METRICS if word in _YES else text, 9464)


def _count(name: str, text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10 and int(text) > 0):
        raise refuse(name, text, "a positive whole number")
    return int(text)


def _switch(name: str, text: str) -> bool:
    return choice(name, text, _YES + _NO) in _YES


def _level(name: str, text: str) -> str:
    return choice(name, text, ("debug", "info", "warning", "error"))


def _text(name: str, text: str) -> str:
    return text


# The flag, its placeholder, its reader, its default and its help.
_FLAGS: list[tuple[str, str | None, Callable[[str, str], Any], str | None, str]] = [
    ("listen", "ADDRESS", read_listen, DEFAULT_LISTEN, "HOST:PORT or unix:PATH"),
    (
        "metrics",
        "ADDRESS",
        _metrics,
        _METRICS,
        "HOST:PORT for /metrics and the live page, or off",
    ),
    ("models", "FOLDER", _text, None, "serve each NAME.neonrpc there as NAME, and follow changes"),
    ("threads", "N", _count, None, "threads for a large kernel (default: the usable cores)"),
    (
        "memory-budget",
        "SIZE",
        parse_budget,
        None,
        "like 512MiB (default: half of the machine's or the cgroup's memory)",
    ),
    (
        "max-tensor",
        "SIZE",
        parse_tensor_limit,
        None,
        "the largest input or output (default: 256MiB)",
    ),
    ("max-streams", "N", _count, None, "open streams (default: 32)"),
    ("stream-idle", "SECONDS", _count, None, "end a stream that is idle this long (default: 300)"),
    (
        "max-outage",
        "SECONDS",
        read_outage,
        str(DEFAULT_OUTAGE),
        "keep a client's streams and transfers through this much silence",
    ),
    ("tls-dir", "DIR", _text, None, "a folder from `neonrpc certs`; clients need its certificate"),
    (
        "token-file",
        "FILE",
        lambda name, path: read_token(path),
        None,
        "clients need this token, in place of a certificate",
    ),
    ("insecure", None, _switch, None, "let anyone who can reach the address call"),
    ("sysfs", "DIR", _text, "/sys", "where to read the board's sensors"),
    ("log-level", "LEVEL", _level, "info", "debug logs each refused call"),
]
_LIMITS = {
    "memory-budget": "memory_budget_bytes",
    "max-tensor": "max_tensor_bytes",
    "max-streams": "max_streams",
    "stream-idle": "stream_idle_seconds",
    "max-outage": "max_outage_seconds",
}


def configure(parser: argparse.ArgumentParser) -> None:
    for flag, placeholder, _, default, text in _FLAGS:
        form: dict[str, Any] = (
            {"metavar": placeholder} if placeholder else {"action": "store_const", "const": "yes"}
        )
        parser.add_argument(
            f"--{flag}", dest=flag, help=f"{text} (default: {default})" if default else text, **form
        )


def read_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Each flag's value: from the command line, or else its variable, or else its default."""
    settings = {}
    for flag, _, read, default, _ in _FLAGS:
        name, text = f"--{flag}", given.get(flag)
        if text is None:
            name = f"NEONRPC_{flag.upper().replace('-', '_')}"
            text = os.environ.get(name, "").strip() or default
        # A file of settings may have Windows' line ends.
        settings[flag] = None if text is None else read(name, text.strip())
    return settings


def main(options: argparse.Namespace) -> None:
    settings = read_settings(vars(options))
    server = import_server("serve", "neonrpc serve")
    limits = {
        limit: settings[flag] for flag, limit in _LIMITS.items() if settings[flag] is not None
    }
    server.serve(
        server.Config(
            listen=settings["listen"],
            metrics=settings["metrics"],
            threads=settings["threads"],
            limits=server.Limits(**limits),
            tls_dir=settings["tls-dir"],
            token=settings["token-file"],
            insecure=bool(settings["insecure"]),
            sysfs=settings["sysfs"],
            models=settings["models"] or None,
        ),
        settings["log-level"],
    )
