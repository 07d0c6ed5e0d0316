"""Run an ONNX file or one kernel on .npy files, or resize a PNG or JPEG.

An ONNX file takes FILE or NAME=FILE for each input, or an .npz that has them by name. Its outputs
are saved by name in an .npz.
Inputs with a leading axis of time are streamed frame by frame, and the outputs then have it too.

KERNEL is a method of Device. Its arguments follow in order, or by name as NAME=VALUE or
--NAME VALUE. A value is a file, a number, a size like 480x640 (height first), true, false, none
or a word.

examples:
  neonrpc run pi.local detector.onnx photo.npy -o boxes.npz
  neonrpc run pi.local denoiser.onnx mix=frames.npy --state cache=cache_out -o clean.npz
  neonrpc run pi.local exp x.npy -o y.npy
  neonrpc run pi.local dense x.npy weight.npy activation=relu -o y.npy
  neonrpc run pi.local evaluate "a*exp(b)" a=a.npy b=b.npy -o y.npy
  neonrpc run pi.local interpolate photo.jpg size=480x640 like=pillow -o small.png
"""

import argparse
import inspect
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from .._arguments.options import choice
from .._contract.errors import InvalidArgument
from .._display import duration
from .._kernels import Kernels
from .files import is_archive, is_image, read_array, write_array
from .model_file import is_model_file
from .model_flags import add_model_flags, refuse_model_flags
from .run_model import run_model
from .target import add_target, open_target

_KERNELS = [name for name in vars(Kernels) if not name.startswith("_")]
_WORDS = {"true": True, "false": False, "none": None}


class _ByName(argparse.Action):
    def __call__(
        self, parser: Any, options: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        options.named = [*options.named, f"{self.dest}={'true' if value is None else value}"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "kernel", metavar="KERNEL", help=f"an ONNX file, or one of {', '.join(_KERNELS)}"
    )
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", help="VALUE or NAME=VALUE")
    parser.add_argument(
        "-o",
        dest="output",
        metavar="FILE",
        help="where to save the result; further results get -2, -3... (default: print it)",
    )
    add_model_flags(parser, takes_input=False)
    parser.set_defaults(named=[])
    names = {
        name
        for kernel in _KERNELS
        for name in inspect.signature(getattr(Kernels, kernel)).parameters
    }
    for name in names - {"self", "text", "variables"}:
        flags = {f"--{name}", f"--{name.replace('_', '-')}"}
        parser.add_argument(
            *flags,
            dest=name,
            action=_ByName,
            nargs="?",
            default=argparse.SUPPRESS,
            help=argparse.SUPPRESS,
        )


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        numbers = [float(part) for part in re.split(r"[xX,]", text)]
    except ValueError:
        is_word = re.fullmatch(r"[\w-]+", text) and not os.path.isfile(text)
        return text if is_word else read_array(text)
    return numbers if len(numbers) > 1 else numbers[0]


def main(options: argparse.Namespace) -> None:
    # --output is also the long form of -o.
    is_model = is_model_file(options.kernel)
    if files := [text for text in options.outputs if not is_model or is_archive(text)]:
        options.output = files[-1]
        options.outputs = [text for text in options.outputs if text not in files]
    if is_model:
        return run_model(options)
    refuse_model_flags(options)
    return _run_kernel(options)


def _run_kernel(options: argparse.Namespace) -> None:
    kernel = choice("KERNEL", options.kernel, _KERNELS)
    texts = [*options.arguments, *options.named]
    positional: list[Any] = [texts.pop(0)] if kernel == "evaluate" and texts else []
    named: dict[str, Any] = {}
    for text in texts:
        match = re.fullmatch(r"([\w-]+)=(.*)", text)
        if match and not os.path.isfile(text):
            named[match[1].replace("-", "_")] = _value(match[2])
        else:
            positional.append(_value(text))
    from_image = any(map(is_image, texts))
    if kernel == "interpolate" and from_image:
        named.setdefault("layout", "HWC")

    with open_target(options) as device:
        method = getattr(device, kernel)
        signature = inspect.signature(method)
        try:
            signature.bind(*positional, **named)
        except TypeError as error:
            raise InvalidArgument(
                f"{kernel}: {error}; it takes {', '.join(signature.parameters)}"
            ) from None
        result = method(*positional, **named)
        timing = device.last_timing

    for index, array in enumerate(result if isinstance(result, tuple) else [result]):
        if options.output is None:
            print(np.array2string(array))
            continue
        path = Path(options.output)
        path = path.with_stem(f"{path.stem}-{index + 1}") if index else path
        write_array(
            str(path),
            array,
            sixteen_bit=kernel == "interpolate" and from_image and array.dtype != np.uint8,
        )
        print(f"{path}: {array.dtype} {array.shape}")
    if options.output and timing:
        print(f"compute {duration(timing.compute)}, round trip {duration(timing.round_trip)}")
