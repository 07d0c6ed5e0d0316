"""A picture as a model's input: what is sent, and the layers that prepare it on the board."""

import io
import math
from typing import NamedTuple

import numpy as np

from .._contract import pictures
from .._contract.errors import InvalidArgument
from .._contract.jpeg import read_header
from .._contract.operators import Resize
from .._contract.ports import Port
from .._contract.tensors import UINT8, Array, Shape, wrong_shape
from .._device import Device
from .._display import shape_text
from .._layers.feedforward import Crop, Expression, Interpolate, Reshape, Transpose
from .._layers.layer import Layer
from .._layers.pictures import Decode, Letterbox
from .files import is_image, is_jpeg, pillow, read_image, read_input, read_jpeg
from .picture_flags import PictureFlags

MADE_UP_SIZE = (720, 1280)
NORMALISING = "(x - mean) / std"


class PictureAxes(NamedTuple):
    channels: int
    is_planar: bool  # the channels come before the rows
    size: Shape | None  # height and width, unless the file leaves either open


def picture_axes(extents: tuple[int | str, ...] | None) -> PictureAxes | None:
    """None unless a tensor with these extents can be one picture, in colour or grey."""
    if extents and len(extents) == 4 and (extents[0] == 1 or isinstance(extents[0], str)):
        extents = extents[1:]
    if not extents or len(extents) != 3:
        return None
    first, middle, last = (3 if "channel" in str(each).lower() else each for each in extents)
    for channels in (3, 1):
        if channels in (first, last):
            height, width = (middle, last) if first == channels else (first, middle)
            size = (height, width) if isinstance(height, int) and isinstance(width, int) else None
            return PictureAxes(channels, first == channels, size)
    return None


class Picture:
    """`frames` has a leading axis of time. Each is for `decode`, or is [1, height, width, c]."""

    def __init__(
        self,
        name: str,
        data: Array,
        decode: pictures.Decode | None,
        flags: PictureFlags,
        channels: int,
    ) -> None:
        self.name, self.flags, self.channels, self._decode = name, flags, channels, decode
        if decode is None and data.ndim == 2:
            data = data[..., None]
        self.frames, self.has_time, self.size = _frames(name, data, decode)
        if decode is None and self.frames.shape[-1] != channels:
            raise wrong_shape(name, data.shape, f"[height, width, {channels}]")
        if decode is None and flags.bgr:
            self.frames = self.frames[..., ::-1]

    def pixels(self, device: Device) -> Array:
        """The first frame at its own size: upright, and RGB or grey."""
        rule = self._decode
        if (rule and rule.format == "jpeg") or is_image(self.name):
            return read_image(self.name, "RGB")
        if rule:
            layer = Decode(rule.format, rule.size or None, colours=rule.colours)
            with device.load(layer) as decode:
                return np.asarray(decode(self.frames[0])[0])
        return self.frames[0, 0, ..., ::-1] if self.flags.bgr else self.frames[0, 0]


class FittedPicture(Picture):
    """With the `layers` that make it a graph's input, of this `shape`."""

    def __init__(
        self, port: Port, flags: PictureFlags, name: str, data: Array, format: str | None
    ) -> None:
        axes = picture_axes(port.extents)
        assert axes
        _check_flags(port, axes, flags, format)
        decode = pictures.Decode(format) if format else None
        super().__init__(name, data, decode, flags, axes.channels)
        self.shape = _input_shape(port, axes, axes.size or self.size)
        self.layers = _preparing(port, axes, flags, format, axes.size or self.size)


def preparing_any_picture(port: Port, flags: PictureFlags) -> list[Layer]:
    """For an input of a fixed size. As in `read_picture`, only a colour model's JPEG is decoded."""
    axes = picture_axes(port.extents)
    assert axes
    assert axes.size
    format = flags.decode or "jpeg"
    decoded = None if format == "jpeg" and axes.channels == 1 else format
    _check_flags(port, axes, flags, decoded)
    return _preparing(port, axes, flags, decoded, axes.size)


def _preparing(
    port: Port, axes: PictureAxes, flags: PictureFlags, format: str | None, size: Shape
) -> list[Layer]:
    layers: list[Layer] = [Decode(format, order="BGR" if flags.bgr else "RGB")] if format else []
    layers += _fitting(flags.fit, size)
    if axes.is_planar:
        layers.append(Transpose((0, 3, 1, 2)))
    if flags.normalises:
        per_channel = (-1, 1, 1) if axes.is_planar else (-1,)
        mean, std = (np.reshape(each, per_channel) for each in (flags.mean, flags.std))
        layers.append(Expression(NORMALISING, mean=mean, std=std))
    if len(shape := _input_shape(port, axes, size)) == 3:
        layers.append(Reshape(shape))
    return layers


def _input_shape(port: Port, axes: PictureAxes, size: Shape) -> Shape:
    shape = (axes.channels, *size) if axes.is_planar else (*size, axes.channels)
    return shape if len(port.extents or ()) == 3 else (1, *shape)


def _check_flags(port: Port, axes: PictureAxes, flags: PictureFlags, format: str | None) -> None:
    subject = f"the input {port.name!r}"
    if "--fit" in flags.given and axes.size is None:
        raise InvalidArgument(f"--fit needs a size, but {subject} is {port.describe()}")
    if flags.normalises and port.dtype is not None and port.dtype.kind != "f":
        raise InvalidArgument(f"--mean and --std give floats, but {subject} is {port.dtype}")
    if max(len(flags.mean), len(flags.std)) > axes.channels:
        raise InvalidArgument(f"{subject} is grey, so --mean and --std take one number each")
    if format and axes.channels == 1:
        raise InvalidArgument(f"--decode gives colour, but {subject} is grey")


def _frames(name: str, data: Array, decode: pictures.Decode | None) -> tuple[Array, bool, Shape]:
    """With a leading axis of time, whether the file had one, and the picture's size."""
    format = decode.format if decode else None
    if decode and decode.size:  # a frame may then be flat, or have padded rows
        rows = decode.size[0] if format == "yuyv" else decode.size[0] * 3 // 2
        is_one = data.ndim < 2 or (len(data) == rows and data.shape[1] < math.prod(decode.size))
        frames = data[None] if is_one or not data.size else data
        return frames, len(frames) > 1, decode.size
    if format == "jpeg":
        return data[None], False, read_header(data).upright_size
    if format is None:
        rank, expected = 3, "[height, width, channels]"
    elif format == "yuyv":
        rank, expected = 3, "[height, width, 2]"
    else:
        rank, expected = 2, "[height * 3/2, width]"
    if data.ndim not in (rank, rank + 1) or not data.size:
        raise wrong_shape(name, data.shape, f"{expected}, or that after an axis of time")
    frames = data if data.ndim > rank else data[None]
    rows, width = frames.shape[1:3]
    size = (rows * 2 // 3 if rank == 2 else rows, width)
    return frames if format else frames[:, None], len(frames) > 1, size


class _Cover(Layer):
    """Scales pictures of any size, in proportion, until they just cover `size`."""

    def __init__(self, size: Shape) -> None:
        self._parts = (Resize(size, layout="nhwc", like="pillow", covers=True),)


def _fitting(fit: str, size: Shape) -> list[Layer]:
    if fit in ("letterbox", "corner"):
        return [Letterbox(size, centred=fit == "letterbox")]
    if fit == "stretch":
        return [Interpolate(size, layout="NHWC", like="opencv")]
    return [_Cover(size), Crop(size, layout="NHWC")]


def read_picture(port: Port, flags: PictureFlags, path: str) -> FittedPicture | Array:
    """An array if the file is to be fed as it is: it is no picture, or the input takes none."""
    axes = picture_axes(port.extents)
    if axes is None:
        return read_input(port.name, path)
    if flags.decode == "jpeg" or (is_jpeg(path) and not flags.decode):
        data = read_jpeg(path)
        if axes.channels == 3:
            return FittedPicture(port, flags, path, data, "jpeg")
        return FittedPicture(port, flags, path, read_image(path, "L"), None)
    if is_image(path) and flags.decode:
        raise InvalidArgument(f"--decode {flags.decode} takes a .npy file of frames, not {path}")
    if is_image(path):
        data = read_image(path, "RGB" if axes.channels == 3 else "L")
    else:
        data = read_input(port.name, path)
    if data.dtype == UINT8 and (flags.given or is_image(path)):
        return FittedPicture(port, flags, path, data, flags.decode)
    return data


def made_up_picture(port: Port, flags: PictureFlags) -> FittedPicture:
    axes = picture_axes(port.extents)
    assert axes
    if axes.size is None:
        raise InvalidArgument(f"the file leaves the shape of {port.name!r} open: {port.describe()}")
    data = made_up_data(flags.decode, axes.channels, MADE_UP_SIZE)
    return FittedPicture(port, flags, made_up_name(MADE_UP_SIZE), data, flags.decode)


def made_up_name(size: Shape) -> str:
    return f"a made-up picture of {shape_text(size)}"


def made_up_data(format: str | None, channels: int, size: Shape) -> Array:
    """Smooth, with a little noise, so that its JPEG costs about what a photograph's does."""
    (height, width), random = size, np.random.default_rng(0)
    rows, columns, planes = np.ogrid[:height, :width, :channels]
    waves = 128 + 60 * np.sin(rows / 23 + planes) + 60 * np.sin(columns / 37 + 2 * planes)
    data: Array = (waves + random.integers(-6, 7, waves.shape)).astype(UINT8)
    if format == "jpeg":
        pillow("Image").fromarray(data.squeeze()).save(file := io.BytesIO(), "JPEG", quality=80)
        return np.frombuffer(file.getvalue(), UINT8)
    if format:
        return np.resize(data, (height, width, 2) if format == "yuyv" else (height * 3 // 2, width))
    return data


def as_pixels(name: str, y: Array, source: Picture | None) -> Array:
    """A model's output as uint8 [height, width, channels].

    One with the channels of the picture that went in is taken to be on that picture's scale.
    """
    planes = y[None] if y.ndim == 2 else y
    if (axes := picture_axes(planes.shape)) is None or not y.size:
        raise InvalidArgument(f"{name} has shape {y.shape}, which is no picture; write a .npz file")
    pixels = planes.reshape(planes.shape[-3:])
    pixels = pixels.transpose(1, 2, 0) if axes.is_planar else pixels
    is_like_source = source is not None and source.channels == axes.channels
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InvalidArgument(f"{name} has NaNs or infinities; write a .npz file")
    if y.dtype.kind == "f" and source and is_like_source:
        if not source.flags.std:
            raise InvalidArgument(
                f"{name} is on the scale of the model's own Expression, which cannot be undone "
                "here; write a .npz file"
            )
        pixels = (pixels * np.array(source.flags.std) + source.flags.mean).clip(0, 255)
    else:
        white = 1 if y.dtype.kind in "fb" else 255
        if not 0 <= y.min() <= y.max() <= white:
            raise InvalidArgument(
                f"{name} runs from {y.min():g} to {y.max():g}, and a picture of {y.dtype} from 0 "
                f"to {white}; write a .npz file"
            )
        pixels = pixels * (255 / white)
    if source and source.flags.bgr:
        pixels = pixels[..., ::-1]
    return np.asarray(np.rint(pixels), UINT8)
