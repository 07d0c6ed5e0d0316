"""The arguments that the client commands share."""

import argparse
import os
from collections.abc import Sequence

from .._contract.errors import InvalidArgument
from .._contract.results import Info
from .._contract.saved import SUFFIX
from .._device import Device, connect, local
from .._wire.credentials import read_token

_FILE_SUFFIXES = (".onnx", SUFFIX, ".npy", ".npz", ".json", ".png", ".jpg", ".jpeg", ".wav")


def _target(text: str) -> str:
    is_address = text.lower().startswith(("ssh://", "unix:"))
    if not is_address and (text.lower().endswith(_FILE_SUFFIXES) or os.path.dirname(text)):
        if "://" in text:
            return text  # `connect` says what it takes
        raise argparse.ArgumentTypeError(
            f"{text!r} is a file's name, but a server's address comes first, like ssh://pi@board, "
            "or local for this machine"
        )
    return text


def counts(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and 0 < float(word) < 2**31 for word in words):
        raise argparse.ArgumentTypeError(f"{text!r:.40} is not positive whole numbers, like 1,2,4")
    return [int(word) for word in words]


def check_threads(threads: Sequence[int], info: Info) -> None:
    if max(threads) > info.threads:
        raise InvalidArgument(f"--threads has {max(threads)}; the server has {info.threads}")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        type=_target,
        help="HOST[:PORT], ssh://USER@HOST, unix:PATH, hosts joined by commas, or local",
    )
    parser.add_argument(
        "--tls-dir",
        metavar="DIR",
        default=os.environ.get("NEONRPC_TLS_DIR", "").strip() or None,
        help="a folder that `neonrpc certs` wrote",
    )
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        default=os.environ.get("NEONRPC_TOKEN_FILE", "").strip() or None,
        help="a file that holds the server's token",
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=float, default=30.0, help="for each call (default: 30)"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def open_target(options: argparse.Namespace) -> Device:
    if options.target.strip().lower() == "local":
        return local()
    token = read_token(options.token_file) if options.token_file else None
    return connect(options.target.split(","), options.timeout, options.tls_dir, token)
