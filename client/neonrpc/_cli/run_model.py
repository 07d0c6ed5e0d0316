"""`neonrpc run` for a model."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TypeAlias

import numpy as np

from .._bench.calls import as_argument, as_results, without_state
from .._bench.profile import Profiler
from .._contract.errors import InvalidArgument
from .._contract.tensors import Array
from .._device import Device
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
from .model_names import find_model, open_model
from .pictures import as_pixels
from .runnable import Runnable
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


def _run(device: Device, file: Runnable) -> tuple[list[_Block], float]:
    """The results, and the seconds that the board computed for."""
    frames, blocks, compute = file.frames_for_whole(device), [], 0.0
    with file.opened(device) as model, ExitStack() as stack:
        if file.arithmetic != "float32":
            used = Profiler(model, file.one_frame(device)).arithmetic()
            print(describe_arithmetic(file.arithmetic, used, device.info()), file=sys.stderr)
        coming: Iterable[_Block]
        if file.is_one_call:
            (x,) = frames.values()
            results = as_results(without_state(model, model(x[0, ...])))
            coming = [{name: y[None] for name, y in zip(file.outputs, results, strict=True)}]
        else:
            stream = stack.enter_context(model.stream())
            coming = _blocks(stream, frames, file.outputs, 1 if file.ragged else _BLOCK_FRAMES)
        for block in coming:
            blocks.append({name: block[name] for name in file.kept})
            compute += device.last_timing.compute if device.last_timing else 0
    return blocks, compute


def run_model(options: argparse.Namespace, kernels: Sequence[str]) -> None:
    with open_target(options) as device:
        found = find_model(device, options.kernel, kernels)
        if options.named:
            flag = options.named[0].partition("=")[0]
            raise InvalidArgument(f"--{flag} is for a kernel, not a model")
        if options.output:
            check_output(options.output, SAVED_AS)
        file = open_model(device, found, options, options.arguments, needs_all=True)
        if options.draw:
            _check_drawing(options.draw, file)
        if options.output and not is_archive(options.output):
            _check_one_output(options.output, file)
        blocks, compute = _run(device, file)
        pixels = file.picture.pixels(device) if file.picture and options.draw else None
    if head := file.head:
        answers = [
            each
            for block in blocks
            for step in zip(*block.values(), strict=True)
            for each in head.answers(dict(zip(block, step, strict=True)))
        ]
        print(head.describe(answers))
        if pixels is not None:
            write_array(options.draw, draw_boxes(pixels, answers[0]))
    outputs = _joined(blocks, file.has_time, file.ragged)
    if options.output:
        _save(options.output, file, outputs)
        print(f"compute {duration(compute)}")
    elif not head:
        for name, array in file.finished(outputs).items():
            print(f"{printable(name)}:\n{np.array2string(array)}")


def _check_drawing(path: str, file: Runnable) -> None:
    check_output(path, IMAGE_SUFFIXES)
    if not (file.head and file.head.has_boxes):
        raise InvalidArgument("--draw needs boxes; give a detector's --head")
    if file.picture is None or file.has_time:
        raise InvalidArgument("--draw needs one picture as the input")
    pillow("ImageDraw")


def _check_one_output(path: str, file: Runnable) -> None:
    if file.head:
        raise InvalidArgument(f"{path} cannot hold an answer; write a .npz file, or use --draw")
    if len(file.kept) > 1:
        names = ", ".join(map(repr, file.kept))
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


def _save(path: str, file: Runnable, outputs: dict[str, Array]) -> None:
    name, first = next(iter(outputs.items()))
    subject = f"the output {name!r}"
    outputs = file.finished(outputs)
    if is_archive(path):
        write_arrays(path, outputs)
    elif is_image(path):
        write_array(path, as_pixels(subject, outputs[name], file.picture))
    else:
        assert file.recording
        file.recording.write_result(path, subject, first if file.has_time else first[None])
    for name, array in outputs.items():
        print(f"{path}: {printable(name)} {array.dtype} {array.shape}")
