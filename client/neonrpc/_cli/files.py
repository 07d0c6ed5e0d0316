"""Arrays from and to .npy, .npz, PNG and JPEG files, and lines from a text file."""

import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._contract.errors import Error, InvalidArgument, LimitExceeded
from .._contract.jpeg import check_whole, read_header
from .._contract.tensors import Array
from .._extras import import_extra

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")


def is_image(path: str) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def is_jpeg(path: str) -> bool:
    return Path(path).suffix.lower() in (".jpg", ".jpeg")


def pillow(module: str) -> Any:
    return import_extra(f"PIL.{module}", "images", "reading and writing PNG and JPEG")


def read_jpeg(path: str) -> Array:
    """Its bytes. The board would refuse the same files, but cannot name them."""
    try:
        data = np.frombuffer(Path(path).read_bytes(), np.uint8)
        read_header(data)
        check_whole(data)
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    except (InvalidArgument, LimitExceeded) as error:
        raise type(error)(f"cannot read {path}: {error}") from None
    return data


def read_image(path: str, mode: str | None = None) -> Array:
    """[height, width, channels], upright. It is uint8, unless it is 16-bit grey.

    A `mode` of "RGB" or "L" drops any transparency, as OpenCV and torchvision do.
    """
    images = pillow("Image")
    try:
        with images.open(path) as opened:
            # Pillow would keep only the high bytes.
            if not opened.mode.startswith("I") and ";16" in str(opened.tile):
                raise ValueError("it has 16-bit colour or transparency; save it as a .npy file")
            image = pillow("ImageOps").exif_transpose(opened)
            if not image.mode.startswith("I"):
                colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
                image = image.convert(colours + "A" * image.has_transparency_data)
                image = image.convert(mode) if mode else image
            return np.atleast_3d(np.asarray(image))
    except Exception as error:  # Pillow passes on whatever its decoders raise
        raise InvalidArgument(f"cannot read {path} as an image: {error}") from None


def read_array(path: str) -> Array:
    if is_image(path):
        return read_image(path)
    try:
        with open(path, "rb") as file:
            array: Array = np.lib.format.read_array(file)
    except Exception as error:  # NumPy passes on whatever Python's parser raises
        raise InvalidArgument(f"cannot read {path} as a .npy file: {error}") from None
    return array


def is_archive(path: str) -> bool:
    return Path(path).suffix.lower() == ".npz"


@contextmanager
def _archive(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except Exception as error:  # as for a .npy file
        raise InvalidArgument(f"cannot read {path} as a .npz file: {error}") from None


def archived_names(path: str) -> list[str]:
    with _archive(path) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def read_input(name: str, path: str) -> Array:
    """From an archive, the array of that name, or its only one."""
    if not is_archive(path):
        return read_array(path)
    names = archived_names(path)
    if name not in names and len(names) != 1:
        raise InvalidArgument(f"{path} has no {name!r}, but {', '.join(map(repr, names)):.200}")
    index = names.index(name) if name in names else 0
    with _archive(path) as archive, archive.open(archive.namelist()[index]) as member:
        array: Array = np.lib.format.read_array(member)
    return array


def read_lines(path: str) -> list[str]:
    """Without the spaces around each, or the blank ones at the end."""
    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidArgument(f"line {line} of {path} is not UTF-8; save it as that") from None
    if "\0" in text:  # UTF-16 without its mark would pass for UTF-8
        raise InvalidArgument(f"{path} is not UTF-8 text; save it as that")
    return [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []


def check_output(path: str, suffixes: Sequence[str]) -> None:
    if Path(path).suffix.lower() not in suffixes:
        *others, last = filter(None, suffixes)
        listed = " or ".join(filter(None, (", ".join(others), last)))
        raise InvalidArgument(f"cannot write {path}; expected a {listed} file")
    if not Path(path).parent.is_dir():
        raise InvalidArgument(f"cannot write {path}: its folder does not exist")


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".neonrpc-{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """np.savez would take some names for its own arguments."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def write_array(path: str, array: Array, sixteen_bit: bool = False) -> None:
    check_output(path, ("", ".npy", *IMAGE_SUFFIXES))
    if not is_image(path):
        with replacing(path) as file:
            np.save(file, array)
        return
    if sixteen_bit:
        array = np.rint(array.clip(0, 65535)).astype(np.uint16)
    elif array.dtype != np.uint8:
        raise InvalidArgument(
            f"the result is {array.dtype}, which {path} cannot hold; write a .npy file"
        )
    images = pillow("Image")
    with replacing(path) as file:
        try:
            image = images.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
            image.save(file, images.registered_extensions()[Path(path).suffix.lower()], quality=95)
        except (TypeError, ValueError, OSError) as error:
            raise InvalidArgument(
                f"cannot write a result of shape {array.shape} to {path}: {error}"
            ) from None
