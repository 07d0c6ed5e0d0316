"""Run a model on a photograph, a recording or arrays, or run one kernel.

MODEL is an ONNX file, a saved file, or a name on the server. It takes FILE or NAME=FILE for each
input: a JPEG, PNG, WAV or .npy file, or an .npz that has them by name. With --head, or if it was
saved with one, it prints the answer: labels with their scores, or boxes. -o saves the outputs by
name in an .npz, or the only one as a picture or a WAV file.
Inputs with a leading axis of time are streamed frame by frame, and the outputs then have it too.

KERNEL is a method of Device, and hides a model of that name. Its arguments follow in order, or by
name as NAME=VALUE or --NAME VALUE. A value is a file, a number, a size like 480x640 (height first),
true, false, none or a word.

examples:
  neonrpc run pi.local yolov8n.onnx photo.jpg --std 255 --head yolov8 --draw boxes.jpg
  neonrpc run local classifier.onnx photo.png --fit crop --std 255 --labels labels.txt
  neonrpc run pi.local detector photo.jpg --labels coco.txt
  neonrpc run pi.local enhancer.onnx noisy.wav -o clean.wav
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
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._arguments.options import choice
from .._contract.errors import Error, InvalidArgument
from .._display import duration
from .._kernels import Kernels
from .files import is_image, read_array, write_array
from .model_flags import add_model_flags, refuse_model_flags
from .run_model import SAVED_AS, run_model
from .target import add_target, open_target

_KERNELS = [name for name in vars(Kernels) if not name.startswith("_")]
_BRIEF_SECONDS = 2
_WORDS = {"true": True, "false": False, "none": None}


class _ByName(argparse.Action):
    def __call__(
        self, parser: Any, options: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        options.named = [*options.named, f"{self.dest}={'true' if value is None else value}"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "kernel",
        metavar="MODEL|KERNEL",
        help=f"an ONNX file, a saved file, a name on the server, or one of {', '.join(_KERNELS)}",
    )
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", help="VALUE or NAME=VALUE")
    parser.add_argument(
        "-o",
        dest="output",
        metavar="FILE",
        help="where to save the result; further results get -2, -3... (default: print it)",
    )
    parser.add_argument("--labels", metavar="FILE", help="the classes' names, one to a line")
    parser.add_argument("--draw", metavar="FILE", help="save the picture with its boxes on it")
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
    kernel = _kernel_named(options.kernel)
    # --output is also the long form of -o.
    files = [text for text in options.outputs if kernel or text.lower().endswith(SAVED_AS)]
    if files:
        options.output = files[-1]
        options.outputs = [text for text in options.outputs if text not in files]
    if kernel is None:
        return run_model(options, _KERNELS)
    try:
        refuse_model_flags(options, "is for a model, not a kernel")
        return _run_kernel(kernel, options)
    except InvalidArgument as error:
        if not _serves(options):
            raise
        raise InvalidArgument(
            f"{error}\n{options.kernel!r} is a kernel, which hides the server's model of that "
            "name; rename the model's file, or run a copy of it here"
        ) from None


def _kernel_named(text: str) -> str | None:
    with suppress(InvalidArgument):
        return choice("KERNEL", text, _KERNELS)
    return None


def _serves(options: argparse.Namespace) -> bool:
    """It is asked only to explain a failure, so it does not wait long."""
    with suppress(Error), open_target(options) as device:
        return options.kernel in device.with_options(timeout=_BRIEF_SECONDS).info().models
    return False


def _run_kernel(kernel: str, options: argparse.Namespace) -> None:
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
