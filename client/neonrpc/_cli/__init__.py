"""The `neonrpc` command. Each of its subcommands is a module, whose docstring is its help."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import NoReturn

from .._contract.errors import Error, InvalidArgument
from .._contract.version import __version__
from .._display import printable

_COMMANDS = (
    "demo",
    "serve",
    "info",
    "run",
    "check",
    "profile",
    "pack",
    "bench",
    "compare",
    "certs",
)
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidArgument(f"{message} (see `{self.prog} --help`)")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="neonrpc",
        description="Run ONNX models and NEON kernels on an ARM board, from a laptop.",
        epilog="example: neonrpc demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # A server would otherwise carry every other command in its memory.
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        module = import_module(f".{name}", __name__)
        description, _, example = (module.__doc__ or "").partition("\nexample")
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            epilog=f"example{example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(command)
        command.set_defaults(main=module.main)
    if arguments and arguments[0] in commands.choices:
        # Only a parser without subcommands lets options come between its positional arguments.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    while frame:
        if frame.f_code.co_name == "_find_and_load":
            os._exit(_INTERRUPTED)  # a library that is loading would report it as its own failure
        frame = frame.f_back
    raise KeyboardInterrupt


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # a failure is one line, and it is ours
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr always is
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        status = int(options.main(options) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError) as error:
        lines = map(printable, f"neonrpc: {error}".strip().splitlines())
        print(*lines, sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InvalidArgument) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
