"""The flags that say how a picture becomes a network's input."""

import argparse
import math
import sys
from dataclasses import dataclass

from .._arguments.options import choice
from .._contract.errors import refuse
from .._contract.pictures import FORMATS

FITS = ("stretch", "letterbox", "corner", "crop")
PICTURE_FLAGS = ("fit", "bgr", "mean", "std", "decode")
# As the detectors with these heads are trained.
_FIT_FOR_HEAD = {
    "yolov8": "letterbox",
    "yolov5": "letterbox",
    "boxes": "letterbox",
    "yolox": "corner",
}


def add_picture_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a picture")
    group.add_argument(
        "--fit",
        metavar="FIT",
        help=f"to the input's size: {', '.join(FITS)} (default: as --head's detectors are "
        "trained, or else stretch)",
    )
    group.add_argument("--bgr", action="store_true", help="the model takes blue first")
    group.add_argument("--mean", metavar="R,G,B", help="is taken from pixels of 0 to 255")
    group.add_argument("--std", metavar="R,G,B", help="then divides them; 255 gives 0 to 1")
    group.add_argument(
        "--decode",
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)}; a camera's raw frames come in a .npy file",
    )


@dataclass(frozen=True)
class PictureFlags:
    given: tuple[str, ...]  # the flags themselves
    fit: str
    bgr: bool
    mean: tuple[float, ...]  # this and the next: one value, or three in the model's order
    std: tuple[float, ...]  # empty if a saved model scales its pixels in some unknown way
    decode: str | None

    @property
    def normalises(self) -> bool:
        return any(self.mean) or set(self.std) != {1}


def read_picture_flags(options: argparse.Namespace, head: str | None) -> PictureFlags:
    mean, std = _colours("--mean", options.mean or "0"), _colours("--std", options.std or "1")
    if min(std) <= 0:
        raise refuse("--std", options.std, "positive numbers")
    if max(std) < 1:
        scaled = (",".join(f"{255 * value:g}" for value in each) for each in (mean, std))
        print(
            "neonrpc: --mean and --std apply to pixels of 0 to 255; if yours are for 0 to 1, "
            "give --mean {} --std {}".format(*scaled),
            file=sys.stderr,
        )
    return PictureFlags(
        given=tuple(f"--{name}" for name in PICTURE_FLAGS if getattr(options, name)),
        fit=choice("--fit", options.fit or _FIT_FOR_HEAD.get(head or "", "stretch"), FITS),
        bgr=options.bgr,
        mean=mean[::-1] if options.bgr else mean,
        std=std[::-1] if options.bgr else std,
        decode=options.decode and choice("--decode", options.decode, FORMATS, jpg="jpeg"),
    )


def _colours(flag: str, text: str) -> tuple[float, ...]:
    try:
        values = tuple(float(word) for word in text.strip(" ()[]").split(","))
    except ValueError:
        values = ()
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise refuse(flag, text, "one number, or three as R,G,B")
    return values
