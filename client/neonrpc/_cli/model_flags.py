"""The flags that say how to run an ONNX file, and what is said when some are missing."""

import argparse
import re
import shlex
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, Any

from .._contract.errors import InvalidArgument, refuse
from .._contract.layers import ARITHMETICS, PRECISIONS
from .._contract.ports import Port
from .._contract.tensors import FLOAT16, FLOAT32, UINT8
from .._display import shape_text
from .answers import add_answer_flags
from .files import read_array
from .picture_flags import PICTURE_FLAGS, add_picture_flags

if TYPE_CHECKING:
    from .._onnx.ports import Signature

_STATE_WORDS = re.compile(r"state|cache|hidden|mem|^[hc]_?(\d*|in)$", re.IGNORECASE)
_AS_FLAGS = {
    r"constants=\{'(.*?)': \.\.\.\}": r"--constant \1=VALUE",
    r"\b(shape|constant|output)s(?:=| (?=names)|(?=\[))": r"--\1 ",
    r"\bstate (?=names)": "--state ",
    r"(--\w+) (?=[.,;\[ ]|$)": r"\1",
}


def add_model_flags(parser: argparse.ArgumentParser, takes_input: bool = True) -> None:
    group = parser.add_argument_group("for a model")
    for flag, placeholder, text in [
        ("--shape", "NAME=1x576", "fixes a shape that the file leaves open"),
        ("--constant", "NAME=VALUE", "an input that never changes: numbers, or a .npy file"),
        ("--state", "INPUT=OUTPUT", "the output that feeds an input at the next step"),
    ]:
        group.add_argument(flag, metavar=placeholder, action="append", default=[], help=text)
    if takes_input:
        parser.add_argument(
            "files", metavar="FILE", nargs="*", help="as for `run`, in place of made-up data"
        )
        group.add_argument(
            "--input", metavar="NAME=FILE", action="append", default=[], help="the same as FILE"
        )
    group.add_argument(
        "--output",
        dest="outputs",
        metavar="NAME",
        action="append",
        default=[],
        help="keeps only these outputs, which may be inner tensors",
    )
    group.add_argument(
        "--precision",
        metavar="P",
        help=f"of the weights: {', '.join(PRECISIONS)}",
    )
    group.add_argument(
        "--arithmetic",
        metavar="A",
        help=f"of inner tensors, where the processor has it: {', '.join(ARITHMETICS)}",
    )
    add_picture_flags(parser)
    add_answer_flags(parser)


def refuse_model_flags(options: argparse.Namespace, reason: str) -> None:
    for_graph = ("shape", "constant", "state", "input", "precision", "arithmetic")
    for name in (*for_graph, *PICTURE_FLAGS, "head", "score", "labels", "draw"):
        if getattr(options, name, None):
            raise InvalidArgument(f"--{name} {reason}")
    if options.outputs:
        raise InvalidArgument(f"--output {reason}")


def read_model_flags(options: argparse.Namespace) -> dict[str, Any]:
    """As arguments for Graph.from_onnx."""
    return {
        "shapes": _named("--shape", "NAME=1x576", options.shape, _shape),
        "constants": _named("--constant", "NAME=VALUE", options.constant, _constant),
        "state": _named("--state", "INPUT=OUTPUT", options.state, str),
        "outputs": list(dict.fromkeys(options.outputs)) or None,
    }


def _named(flag: str, form: str, texts: list[str], read: Callable[[str], Any]) -> dict[str, Any]:
    found = {}
    for text in texts:
        name, _, value = text.strip().rpartition("=")
        if name in found:
            raise InvalidArgument(f"{flag} names {name!r} twice")
        try:
            found[name] = read(value) if name and value else None
        except InvalidArgument:
            raise
        except ValueError:
            found[name] = None
        if found[name] is None:
            raise refuse(flag, text, form)
    return found


def _shape(text: str) -> list[int]:
    return [
        int(extent) for extent in re.split(r"[xX\N{MULTIPLICATION SIGN},]", text.strip("()[],"))
    ]


def _constant(text: str) -> Any:
    if text.lower().endswith(".npy"):
        return read_array(text)
    words = [{"true": "1", "false": "0"}.get(word, word) for word in text.lower().split(",")]
    numbers = [int(word) if word.strip().lstrip("-").isdigit() else float(word) for word in words]
    return numbers if len(numbers) > 1 else numbers[0]


def in_flags(message: str) -> str:
    """The importer speaks of Python's arguments."""
    for pattern, flag in _AS_FLAGS.items():
        message = re.sub(pattern, flag, message)
    return message


def advice_in_flags(message: str, is_made_up: bool) -> str:
    """The board too speaks of Python's arguments, when a weight or a value is beyond float16."""
    flag = "--arithmetic float32"
    if is_made_up:
        flag += ". Made-up data may overflow where real data does not; try yours, with --input."
    message = message.replace("arithmetic='float32'", flag)
    return message.replace("precision='int8' or 'float32'", "--precision int8 or float32")


def likely_state(ports: "Signature") -> dict[str, str]:
    """Inputs that have an output of their shape, and are not what the model is mainly fed."""

    def likeness(pair: tuple[Port, Port]) -> float:
        return SequenceMatcher(None, pair[0].name, pair[1].name).ratio()

    tensors = [port for port in ports.fed if port.extents]
    main = next((port for port in ports.fed if not _STATE_WORDS.search(port.name)), None)
    outputs = [ports.declared[name] for name in ports.outputs if name in ports.declared]
    pairs = [
        (port, output)
        for port in tensors
        for output in outputs
        if port is not main
        and port.dtype == (FLOAT32 if output.dtype is None else output.dtype)
        and (port.dtype == FLOAT32 or _STATE_WORDS.search(port.name))
        and (port.fits(output.extents) if output.extents else likeness((port, output)) > 0.6)
        and (_STATE_WORDS.search(port.name) or (port.extents or ()) != (main and main.extents))
    ]
    found: dict[str, str] = {}
    for port, output in sorted(pairs, key=likeness, reverse=True):
        is_free = port.name not in found and output.name not in found.values()
        if is_free and len(found) + 1 < min(len(outputs), len(ports.fed)):
            found[port.name] = output.name
    return {port.name: found[port.name] for port in tensors if port.name in found}


def missing_flags(ports: "Signature", needs_shapes: bool) -> str:
    """What the file seems to need, to be pasted into a shell."""
    state = likely_state(ports)

    def flags() -> Iterator[tuple[str, str]]:
        for port in ports.fed:
            if port.name in state:
                yield "--state", f"{port.name}={state[port.name]}"
            elif port.dtype not in (FLOAT32, FLOAT16, UINT8) and port.shape in ((), (1,)):
                yield "--constant", f"{port.name}=VALUE"
            elif port.shape is None and needs_shapes:
                extents = [
                    extent if isinstance(extent, int) else "N" if axis else 1
                    for axis, extent in enumerate(port.extents or "??")
                ]
                yield "--shape", f"{port.name}={shape_text(extents)}"

    return " ".join(f"{flag} {shlex.quote(value)}" for flag, value in flags())
