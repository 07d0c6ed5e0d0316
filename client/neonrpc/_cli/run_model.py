"""`neonrpc run` for an ONNX file."""

import argparse
import sys
from collections.abc import Iterator

import numpy as np

from .._bench.profile import Profiler
from .._contract.errors import InvalidArgument
from .._contract.tensors import Array
from .._display import duration, printable
from .._report import describe_arithmetic
from .._stream import Stream
from .files import check_output, write_arrays
from .model_file import ModelFile
from .target import open_target

# A long recording goes in blocks, each well within a board's memory and a call's timeout.
_BLOCK_BYTES, _BLOCK_FRAMES = 4 << 20, 256


def _blocks(stream: Stream, frames: dict[str, Array], most: int) -> Iterator[dict[str, Array]]:
    start, size, count = 0, 1, min(map(len, frames.values()))
    while start < count:
        block = {name: array[start : start + size] for name, array in frames.items()}
        outputs = stream.feed(block)
        yield outputs
        frame_bytes = sum(array[:1].nbytes for array in (*block.values(), *outputs.values()))
        start, size = start + size, min(max(_BLOCK_BYTES // (frame_bytes + 1), 1), most)


def run_model(options: argparse.Namespace) -> None:
    if options.named:
        raise InvalidArgument(
            f"--{options.named[0].partition('=')[0]} is for a kernel, not a model"
        )
    if options.output:
        check_output(options.output, (".npz",))
    file = ModelFile(options.kernel, options, options.arguments, needs_all=True)
    ragged = {output.name for output in file.fixed.outputs if output.length is not None}
    blocks, compute = [], 0.0
    with open_target(options) as device, file.loaded(device) as model, model.stream() as stream:
        if file.arithmetic != "float32":
            first_frame = {name: frames[0, ...] for name, frames in file.frames.items()}
            used = Profiler(model, first_frame).arithmetic()
            print(describe_arithmetic(file.arithmetic, used, device.info()), file=sys.stderr)
        for block in _blocks(stream, file.frames, 1 if ragged else _BLOCK_FRAMES):
            blocks.append(block)
            compute += device.last_timing.compute if device.last_timing else 0
    outputs: dict[str, Array] = {}
    for name, first in blocks[0].items():
        if not file.has_time:
            outputs[name] = first[0, ...]
        elif name in ragged:
            outputs |= {f"{name}[{i}]": block[name][0, ...] for i, block in enumerate(blocks)}
        else:
            outputs[name] = np.concatenate([block[name] for block in blocks])
    if options.output is None:
        for name, array in outputs.items():
            print(f"{printable(name)}:\n{np.array2string(array)}")
        return
    write_arrays(options.output, outputs)
    for name, array in outputs.items():
        print(f"{options.output}: {printable(name)} {array.dtype} {array.shape}")
    print(f"compute {duration(compute)}")
