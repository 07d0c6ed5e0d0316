"""Show a server's version, processor, back end, limits and models.

example:
  neonrpc info ssh://pi@board
"""

import argparse
import json
from dataclasses import asdict

from .._contract.sizes import format_size
from .._display import describe, printable, table
from .target import add_json, add_target, open_target


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_json(parser)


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
    print(table(("limit", "value"), rows))
    print(f"\nprocessor features in use: {', '.join(info.cpu_features) or 'none reported'}")
    print(f"features: {', '.join(info.features)}")
    print(f"operators: {', '.join(info.operators) or 'none reported'}")
    print(f"types: {', '.join(info.dtypes) or 'none reported'}")
    print(f"models: {printable(', '.join(info.models)) or 'none'}")
