"""Show a server's version, processor, back end and limits.

example:
  neonrpc info ssh://pi@board
"""

import argparse
import json
from dataclasses import asdict

from .._sizes import format_size
from .display import describe, print_table
from .target import add_target, open_target


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(options: argparse.Namespace) -> None:
    with open_target(options) as device:
        info = device.info()
    if options.json:
        print(json.dumps(asdict(info), indent=2))
        return
    print(describe(info), end="\n\n")
    rows = [
        (name, format_size(value) if name.endswith("_bytes") else str(value))
        for name, value in info.limits.items()
    ]
    print_table(("limit", "value"), rows)
