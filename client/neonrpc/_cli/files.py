"""Arrays from and to .npy, PNG and JPEG files."""

from pathlib import Path
from typing import Any

import numpy as np

from .._contract.errors import InvalidArgument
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
            image = _pillow("ImageOps").exif_transpose(opened)
            if not image.mode.startswith("I"):
                colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
                image = image.convert(colours + "A" * image.has_transparency_data)
            return np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, pillow.DecompressionBombError) as error:
        raise InvalidArgument(f"cannot read {path} as an image: {error}") from None


def read_array(path: str) -> Array:
    if is_image(path):
        return read_image(path)
    try:
        with open(path, "rb") as file:
            array: Array = np.lib.format.read_array(file)
    except (OSError, ValueError, MemoryError) as error:
        raise InvalidArgument(f"cannot read {path} as a .npy file: {error}") from None
    return array


def write_array(path: str, array: Array, sixteen_bit: bool = False) -> None:
    if not Path(path).parent.is_dir():
        raise InvalidArgument(f"cannot write {path}: its folder does not exist")
    if not is_image(path):
        if Path(path).suffix.lower() not in ("", ".npy"):
            raise InvalidArgument(f"cannot write {path}; expected a .npy, .png or .jpg file")
        with open(path, "wb") as file:
            np.save(file, array)
        return
    if sixteen_bit:
        array = np.rint(array.clip(0, 65535)).astype(np.uint16)
    elif array.dtype != np.uint8:
        raise InvalidArgument(
            f"the result is {array.dtype}, which {path} cannot hold; write a .npy file"
        )
    try:
        image = _pillow("Image").fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
        image.save(path, quality=95)
    except (TypeError, ValueError, OSError) as error:
        raise InvalidArgument(
            f"cannot write a result of shape {array.shape} to {path}: {error}"
        ) from None
