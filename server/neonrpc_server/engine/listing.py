"""Which files of a folder are models, and their names. No name is ever joined to a path."""

import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from neonrpc._contract.errors import InvalidArgument, UnknownModel
from neonrpc._contract.saved import SUFFIX

_MOST_LISTED = 16


def normal_name(text: str) -> str:
    """A Mac's files spell an accent as two characters, and keyboards as one."""
    return unicodedata.normalize("NFC", text)


def model_files(folder: Path) -> dict[str, list[Path]]:
    """Hidden files are left out: editors, rsync and macOS keep theirs beside the real ones."""
    files: dict[str, list[Path]] = {}
    for entry in sorted(os.listdir(folder)):
        if entry.lower().endswith(SUFFIX) and not entry.startswith("."):
            name = normal_name(entry[: -len(SUFFIX)].encode(errors="replace").decode())
            files.setdefault(name, []).append(folder / entry)
    return files


def only_file(paths: Sequence[Path]) -> Path:
    if paths[1:]:
        names = " and ".join(ascii(path.name) for path in paths)
        raise InvalidArgument(f"{names} give the same name to a model; keep one")
    return paths[0]


def unknown_model(name: str, names: Collection[str] | None) -> UnknownModel:
    """`names` is None where there is no folder."""
    if names is None:
        known = "it has no folder of models (--models, or NEONRPC_MODELS)"
    elif not names:
        known = f"it serves no NAME{SUFFIX} from its folder"
    else:
        listed = sorted(names)
        known = f"it has {', '.join(map(repr, listed[:_MOST_LISTED]))}"
        known += f" and {len(listed) - _MOST_LISTED} more" if listed[_MOST_LISTED:] else ""
    return UnknownModel(f"the device has no model named {name!r:.80}; {known}")
