"""What a command's MODEL stands for: an ONNX file, a saved file, or a name on the server."""

import argparse
import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .._contract.errors import Error, InvalidArgument
from .._contract.requests import MAX_NAME
from .._contract.saved import SUFFIX
from .._contract.transport import NamedTransport
from .._device import Device
from .._named_model import NamedModel
from .model_file import ModelFile
from .runnable import Runnable
from .saved_chain import SavedChain


class Served(NamedTuple):
    name: str
    transport: NamedTransport


# An ONNX file's path is text, and a saved file's is a Path.
Found: TypeAlias = str | Path | Served


def _is_path(text: str) -> bool:
    """A name may have dots, so a file here takes it only if it has one too."""
    if os.path.dirname(text) or text.lower().endswith((".onnx", SUFFIX)):
        return True
    return "." in text and os.path.lexists(text) and not os.path.isdir(text)


def is_saved(path: str) -> bool:
    """By its start, or else by its name, so that a damaged one is called that."""
    from .._wire.model_file import _MAGIC  # `local` loads protobuf only for a file

    if os.path.isfile(path := os.path.expanduser(path)) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            if file.read(len(_MAGIC)) == _MAGIC:
                return True
    return path.lower().endswith(SUFFIX)


def require_onnx_file(text: str, need: str) -> None:
    if not _is_path(text) and not os.path.exists(text):
        raise InvalidArgument(f"{need}, and there is no file {text!r}")
    if is_saved(text):
        raise InvalidArgument(f"{need}, and {text} is a saved model")


def find_model(device: Device, text: str, kernels: Sequence[str] = ()) -> Found:
    """`kernels` are what else the text might have been meant for."""
    if _is_path(text):
        if not is_saved(text):
            return text
        if not os.path.dirname(text) and not os.path.lexists(text):
            raise InvalidArgument(
                f"there is no file {text}; a model on the server goes by its name alone, as in "
                f"{text[: -len(SUFFIX)]!r}"
            )
        return Path(os.path.expanduser(text))
    try:
        if not 0 < len(text) <= MAX_NAME or not text.isprintable():
            raise InvalidArgument(f"a model's name has 1 to {MAX_NAME} printable characters")
        found = device._transport.find(device._settings, text)
    except Error as error:
        # A server that is too old to have names gives the plain Error.
        kind = InvalidArgument if type(error) is Error else type(error)
        raise kind(f"{_what_it_is_not(text, kernels)}, and {error}") from None
    return found if isinstance(found, Path) else Served(text, found)


def _what_it_is_not(text: str, kernels: Sequence[str]) -> str:
    paths = {text: f"./{text}"} | {text + end: text + end for end in (".onnx", SUFFIX)}
    if path := next((typed for file, typed in paths.items() if os.path.isfile(file)), None):
        return f"{text!r} is taken for a name (for the file, write {path})"
    if "." in text or not kernels:
        return f"there is no file {text!r:.80}"
    close = get_close_matches(text.lower(), kernels)
    listed = f"did you mean {' or '.join(close)}?" if close else "`neonrpc run --help` lists them"
    return f"MODEL or KERNEL is {text!r:.80}, which is no kernel ({listed})"


def open_model(
    device: Device,
    found: Found,
    options: argparse.Namespace,
    files: Sequence[str],
    needs_all: bool = False,
) -> Runnable:
    """`files` are FILE or NAME=FILE. Unless it `needs_all`, the rest are made up."""
    if isinstance(found, str):
        return ModelFile(found, options, files, needs_all)
    if isinstance(found, Path):
        from .._wire.model_file import read_model

        return SavedChain(read_model(found), found.stem, None, options, files, needs_all)
    served = NamedModel(device._transport, device._settings, *found)._current
    outline = found.transport.description.outline
    return SavedChain(outline, found.name, served, options, files, needs_all)
