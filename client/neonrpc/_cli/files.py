"""Arrays from and to .npy, .npz, PNG and JPEG files."""

import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._contract.errors import Error, InvalidArgument
from .._contract.tensors import Array
from .._extras import import_extra


def is_image(path: str) -> bool:
    return Path(path).suffix.lower() in (".png", ".jpg", ".jpeg")


def _pillow(module: str) -> Any:
    return import_extra(f"PIL.{module}", "images", "reading and writing PNG and JPEG")


def read_image(path: str) -> Array:
    """[height, width, channels], upright. It is uint8, unless it is 16-bit grey."""
    pillow = _pillow("Image")
    try:
        with pillow.open(path) as opened:
            # Pillow would keep only the high bytes.
            if not opened.mode.startswith("I") and ";16" in str(opened.tile):
                raise ValueError("it has 16-bit colour or transparency; save it as a .npy file")
            image = _pillow("ImageOps").exif_transpose(opened)
            if not image.mode.startswith("I"):
                colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
                image = image.convert(colours + "A" * image.has_transparency_data)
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


def read_arrays(path: str) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
            return arrays
    except Exception as error:  # as for a .npy file
        raise InvalidArgument(f"cannot read {path} as a .npz file: {error}") from None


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
    check_output(path, ("", ".npy", ".png", ".jpg", ".jpeg"))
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
    pillow = _pillow("Image")
    with replacing(path) as file:
        try:
            image = pillow.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
            image.save(file, pillow.registered_extensions()[Path(path).suffix.lower()], quality=95)
        except (TypeError, ValueError, OSError) as error:
            raise InvalidArgument(
                f"cannot write a result of shape {array.shape} to {path}: {error}"
            ) from None
