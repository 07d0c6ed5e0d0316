"""The arguments that every client command starts with."""

import argparse
import os

from .._device import Device, connect
from .._wire.credentials import read_token


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="HOST[:PORT], ssh://USER@HOST, unix:PATH, or hosts joined by commas",
    )
    parser.add_argument(
        "--tls-dir",
        metavar="DIR",
        default=os.environ.get("NEONRPC_TLS_DIR") or None,
        help="a folder that `neonrpc certs` wrote",
    )
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        default=os.environ.get("NEONRPC_TOKEN_FILE") or None,
        help="a file that holds the server's token",
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=float, default=30.0, help="for each call (default: 30)"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def open_target(options: argparse.Namespace) -> Device:
    token = read_token(options.token_file) if options.token_file else None
    return connect(options.target.split(","), options.timeout, options.tls_dir, token)
