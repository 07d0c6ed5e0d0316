"""`neonrpc run` for an ONNX file."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from .._bench.calls import as_argument, as_results
from .._bench.profile import Profiler
from .._contract.errors import InvalidArgument
from .._contract.tensors import Array
from .._display import duration, printable
from .._report import describe_arithmetic
from .._stream import Stream
from .drawing import draw_boxes
from .files import (
    IMAGE_SUFFIXES,
    check_output,
    is_archive,
    is_image,
    pillow,
    write_array,
    write_arrays,
)
from .model_file import ModelFile
from .pictures import as_pixels
from .sound import is_sound
from .target import open_target

SAVED_AS = (".npz", ".wav", *IMAGE_SUFFIXES)
# A long recording goes in blocks, each well within a board's memory and a call's timeout.
_BLOCK_BYTES, _BLOCK_FRAMES = 4 << 20, 256

_Block: TypeAlias = dict[str, Array]  # each with a leading axis of time


def _blocks(stream: Stream, frames: _Block, names: Sequence[str], most: int) -> Iterator[_Block]:
    start, size, count = 0, 1, min(map(len, frames.values()))
    while start < count:
        block = {name: array[start : start + size] for name, array in frames.items()}
        outputs = as_results(stream.feed(as_argument(block)))
        yield dict(zip(names, outputs, strict=True))
        frame_bytes = sum(array[:1].nbytes for array in (*block.values(), *outputs))
        start, size = start + size, min(max(_BLOCK_BYTES // (frame_bytes + 1), 1), most)


def run_model(options: argparse.Namespace) -> None:
    if options.named:
        raise InvalidArgument(
            f"--{options.named[0].partition('=')[0]} is for a kernel, not a model"
        )
    if options.output:
        check_output(options.output, SAVED_AS)
    file = ModelFile(options.kernel, options, options.arguments, needs_all=True)
    if options.draw:
        _check_drawing(options.draw, file)
    if options.output and not is_archive(options.output):
        _check_one_output(options.output, file)
    head = file.head
    if head:
        ragged = set(head.outputs if head.has_boxes else ())
    else:
        ragged = {output.name for output in file.fixed.outputs if output.length is not None}
    blocks, compute = [], 0.0
    with open_target(options) as device:
        frames = file.frames_for_whole(device)
        with file.loaded(device, file.whole) as model, model.stream() as stream:
            if file.arithmetic != "float32":
                used = Profiler(model, {name: x[0, ...] for name, x in frames.items()}).arithmetic()
                print(describe_arithmetic(file.arithmetic, used, device.info()), file=sys.stderr)
            for block in _blocks(stream, frames, file.outputs, 1 if ragged else _BLOCK_FRAMES):
                blocks.append(block)
                compute += device.last_timing.compute if device.last_timing else 0
        pixels = file.picture.pixels(device) if file.picture and options.draw else None
    if head:
        answers = [
            head.answers(dict(zip(block, frame, strict=True)))
            for block in blocks
            for frame in zip(*block.values(), strict=True)
        ]
        print(head.describe(answers))
        if pixels is not None:
            write_array(options.draw, draw_boxes(pixels, answers[0]))
    outputs = _joined(blocks, file.has_time, ragged)
    if options.output:
        _save(options.output, file, outputs)
        print(f"compute {duration(compute)}")
    elif not head:
        for name, array in outputs.items():
            print(f"{printable(name)}:\n{np.array2string(array)}")


def _check_drawing(path: str, file: ModelFile) -> None:
    check_output(path, IMAGE_SUFFIXES)
    if not (file.head and file.head.has_boxes):
        raise InvalidArgument("--draw needs boxes; give a detector's --head")
    if file.picture is None or file.has_time:
        raise InvalidArgument("--draw needs one picture as the input")
    pillow("ImageDraw")


def _check_one_output(path: str, file: ModelFile) -> None:
    if file.head:
        raise InvalidArgument(f"{path} cannot hold an answer; write a .npz file, or use --draw")
    if len(file.outputs) > 1:
        names = ", ".join(map(repr, file.outputs))
        raise InvalidArgument(f"{path} holds one output; choose among {names} with --output")
    if is_sound(path) and file.recording is None:
        raise InvalidArgument(f"{path} takes its sample rate from the input, so give a WAV file")
    if is_image(path) and file.has_time:
        raise InvalidArgument(f"{path} holds one frame; write a .npz file")


def _joined(blocks: Sequence[_Block], has_time: bool, ragged: set[str]) -> dict[str, Array]:
    outputs: dict[str, Array] = {}
    for name, first in blocks[0].items():
        if not has_time:
            outputs[name] = first[0, ...]
        elif name in ragged:
            outputs |= {f"{name}[{i}]": block[name][0, ...] for i, block in enumerate(blocks)}
        else:
            outputs[name] = np.concatenate([block[name] for block in blocks])
    return outputs


def _save(path: str, file: ModelFile, outputs: dict[str, Array]) -> None:
    name, first = next(iter(outputs.items()))
    subject = f"the output {name!r}"
    if is_archive(path):
        write_arrays(path, outputs)
    elif is_image(path):
        write_array(path, as_pixels(subject, first, file.picture))
    else:
        assert file.recording
        file.recording.write_result(path, subject, first if file.has_time else first[None])
    for name, array in outputs.items():
        print(f"{path}: {printable(name)} {array.dtype} {array.shape}")
