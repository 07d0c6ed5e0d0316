"""Save an ONNX file, with what its flags put around it, as one file that needs no onnx.

It takes the flags of `run`, and needs no server. With a flag for pictures, or a --head on a model
of pictures, the saved model takes a JPEG of any size, unless --decode names a camera's format.
`neonrpc serve --models FOLDER` serves each NAME.neonrpc there as NAME.

examples:
  neonrpc pack yolox_nano.onnx --bgr --head yolox -o models/detector.neonrpc
  neonrpc pack vad.onnx --shape input=1x576 --constant sr=16000 --state state=stateN -o vad.neonrpc
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._contract.errors import Error, InvalidArgument
from .._contract.pictures import Decode, Detections, TopK
from .._contract.saved import SUFFIX
from .._contract.sizes import format_size
from .._display import printable
from .._layers.layer import Layer
from .files import check_output
from .inputs import Source
from .model_file import ModelFile
from .model_flags import add_model_flags
from .model_names import require_onnx_file
from .pictures import picture_axes, preparing_any_picture


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument(
        "-o", dest="output", metavar=f"NAME{SUFFIX}", help="the file to write, or a folder for it"
    )
    add_model_flags(parser, takes_input=False)


class _Packed(ModelFile):
    """It has no files, and its picture is any."""

    def _read_sources(self, files: Sequence[str], needs_all: bool) -> dict[str, Source]:
        return {}


def main(options: argparse.Namespace) -> None:
    # As for `run`, --output is also the long form of -o.
    files = [text for text in options.outputs if text.lower().endswith(SUFFIX)]
    options.outputs = [text for text in options.outputs if text not in files]
    require_onnx_file(options.model, "pack needs an ONNX file")
    path = _destination(files[-1] if files else options.output, options.model)
    file = _Packed(options.model, options, [])
    if file.head and not file.head.has_boxes and options.score is not None:
        raise InvalidArgument(
            "a saved classifier gives its best classes whatever they score; give --score to `run`"
        )
    before = _preparing(file)
    whole = file.chain_after(before)
    try:
        whole._save(path, file.precision, file.arithmetic, file.rate or 0)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    forms = f"precision {file.precision}, arithmetic {file.arithmetic}"
    print(f"{printable(str(path))}: {format_size(path.stat().st_size)}, {forms}")
    for heading, text in _summary(file, whole, bool(before)):
        print(f"  {heading:7} {printable(text)}")


def _destination(text: str | None, model: str) -> Path:
    """A server reads only files with the suffix, so a name without it gets it."""
    source = Path(os.path.expanduser(model))
    if not text:
        raise InvalidArgument(f"give the file to write, as in -o {source.stem}{SUFFIX}")
    path = Path(os.path.expanduser(text))
    if path.is_dir() or text.endswith(("/", os.sep)):
        path /= source.stem + SUFFIX
    if path.exists() and source.exists() and path.samefile(source):
        raise InvalidArgument(f"-o {text} is the ONNX file itself; give a new NAME{SUFFIX}")
    if path.name.startswith("."):
        raise InvalidArgument(f"a server passes over a hidden file like {path}; give it a name")
    if path.suffix.lower() == ".onnx":
        raise InvalidArgument(f"pack writes no ONNX file; give -o {path.with_suffix(SUFFIX)}")
    if path.suffix.lower() != SUFFIX:
        return _destination(f"{path}{SUFFIX}", model)
    check_output(str(path), (SUFFIX,))
    return path


def _preparing(file: ModelFile) -> list[Layer]:
    flags = file.picture_flags
    fed = file.ports.fed
    axes, listed = picture_axes(fed[0].extents), ", ".join(map(str, fed))
    if flags.given and len(fed) > 1:
        raise InvalidArgument(
            f"a saved model with {flags.given[0]} has one input, and this is fed {listed}; "
            "give the others with --constant or --state"
        )
    if flags.given and axes is None:
        raise InvalidArgument(f"{flags.given[0]} is for a picture; the model is fed {listed}")
    # A classifier's one plane may as well be a spectrogram.
    is_implied = file.head and axes and (file.head.has_boxes or axes.channels == 3)
    return preparing_any_picture(fed[0], flags) if flags.given or is_implied else []


def _summary(file: ModelFile, whole: Layer, takes_picture: bool) -> Iterator[tuple[str, str]]:
    own = file.graph._part.importer.summary()
    first, last = whole._parts[0], whole._parts[-1]
    if isinstance(first, Decode):
        kind = "a JPEG's bytes" if first.format == "jpeg" else f"a frame of {first.format}"
        yield "input", f"x: {kind}, of any size"
    elif takes_picture:
        yield "input", "x (1, height, width, 1) uint8: grey pixels, of any size"
    else:
        yield from (line for line in own if line[0] == "input")
    if isinstance(last, Detections):
        columns = "left, top, right, bottom, score and class"
        yield "output", f"y (up to {last.most}, 6): {columns}, for scores above {last.score:g}"
    elif isinstance(last, TopK):
        yield "output", f"values ({last.k},): the best scores"
        yield "output", f"indices ({last.k},) int64: their classes"
    else:
        yield from (line for line in own if line[0] == "output")
    yield from [line for line in own if line[0] == "state"] or [("state", "none")]
    if file.rate:
        yield "rate", f"{file.rate:.10g} samples a second"
