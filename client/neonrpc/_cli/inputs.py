"""Which of a command's files goes to which of a model's inputs, and as what."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from .._arguments.tensors import as_typed
from .._contract.errors import InvalidArgument
from .._contract.ports import Port
from .._contract.tensors import FLOAT32, Array, Shape, wrong_shape
from .files import archived_names, is_archive
from .picture_flags import PictureFlags
from .pictures import Picture, made_up_picture, picture_axes, read_picture
from .sound import Recording, frame_shape, is_sound


class Tensors(NamedTuple):
    frames: Array  # with a leading axis of time
    has_time: bool  # whether the file had one


Source: TypeAlias = Tensors | Picture | Recording


def read_sources(
    ports: Sequence[Port],
    files: Sequence[str],
    flags: PictureFlags,
    rate: float | None,
    needs_all: bool,
) -> dict[str, Source]:
    """`files` are FILE or NAME=FILE. `rate` is the model's sample rate, if that is known."""
    fed, sources = {port.name: port for port in ports}, dict[str, Source]()
    paths = assign_files(fed, files, needs_all)
    for name, path in paths.items():
        if is_sound(path):
            sources[name] = Recording(path, rate, frame_shape(fed[name], path))
        elif isinstance(found := read_picture(fed[name], flags, path), Picture):
            sources[name] = found
        else:
            sources[name] = _framed(fed[name], _typed(fed[name], found))
    if flags.given and not any(isinstance(source, Picture) for source in sources.values()):
        if not (takers := [port for port in ports if picture_axes(port.extents)]):
            listed = ", ".join(map(str, ports))
            raise InvalidArgument(f"{flags.given[0]} is for a picture; the model is fed {listed}")
        if (port := takers[0]).name in sources:
            raise InvalidArgument(
                f"{flags.given[0]} is for 8-bit pixels, which {paths[port.name]} is not"
            )
        sources[port.name] = made_up_picture(port, flags)
    counts = {name: len(source.frames) for name, source in sources.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        told = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise InvalidArgument(f"the inputs need one number of frames, and not 0, but {told}")
    return sources


def assign_files(fed: Collection[str], files: Sequence[str], needs_all: bool) -> dict[str, str]:
    listed = ", ".join(map(repr, fed))
    paths: dict[str, str] = {}

    def give(name: str, path: str) -> None:
        if name in paths:
            raise InvalidArgument(f"the input {name!r} is given twice")
        paths[name] = os.path.expanduser(path)

    unnamed = []
    for text in files:
        if name := max((each for each in fed if text.startswith(f"{each}=")), key=len, default=""):
            give(name, text[len(name) + 1 :])
        elif "=" in text and not os.path.exists(text):
            raise InvalidArgument(f"{text!r} names no input; the model is fed {listed}")
        elif is_archive(text) and len(fed) > 1:  # it gives inputs by name
            stored = archived_names(os.path.expanduser(text))
            if set(fed).isdisjoint(stored):
                raise InvalidArgument(f"{text} names no input; the model is fed {listed}")
            for name in stored:
                if name in fed:
                    give(name, text)
        else:
            unnamed.append(text)
    free = [name for name in fed if name not in paths]
    if len(unnamed) > len(free) or (needs_all and len(unnamed) < len(free)):
        raise InvalidArgument(f"the model is fed {listed}; give one FILE or NAME=FILE for each")
    for name, path in zip(free, unnamed, strict=False):
        give(name, path)
    return paths


def _framed(port: Port, array: Array) -> Tensors:
    if port.fits(array.shape):
        return Tensors(array[None], False)
    if array.ndim and port.fits(array.shape[1:]):
        return Tensors(array, True)
    if (shape := port.shape) is not None:  # a saved array often lacks the axes of one
        if _without_ones(array.shape) == _without_ones(shape):
            return Tensors(array.reshape(1, *shape), False)
        if array.ndim and _without_ones(array.shape[1:]) == _without_ones(shape):
            return Tensors(array.reshape(len(array), *shape), True)
    expected = f"{port.describe()}, or that after an axis of time"
    raise wrong_shape(f"input {port.name!r}", array.shape, expected)


def _without_ones(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _typed(port: Port, array: Array) -> Array:
    """So that a value which does not fit is refused before any frame runs."""
    if port.dtype is None or port.dtype == FLOAT32:
        return array
    return as_typed(f"input {port.name!r}", array, port.dtype)
