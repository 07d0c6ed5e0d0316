"""Layers that take pictures, and that turn a network's scores into answers."""

from collections.abc import Sequence

from .._arguments import options
from .._contract import pictures
from .layer import Layer


class Decode(Layer):
    """The bytes of a "jpeg", or a frame of "nv12", "i420" or "yuyv", to uint8 NHWC.

    A frame has OpenCV's shape. With `size`, (height, width), it may be flat, or have padded rows.
    `colours` is "bt601", "bt709", or "full" for a JPEG's range.
    """

    def __init__(
        self,
        format: str,
        size: Sequence[int] | None = None,
        *,
        order: str = "RGB",
        colours: str = "bt601",
    ) -> None:
        part = pictures.Decode(
            options.choice("format", format, pictures.FORMATS, jpg="jpeg", yuy2="yuyv"),
            options.optional(options.pair, "size", size, options.integer) or (),
            options.choice("order", order, ("RGB", "BGR")),
            options.choice("colours", colours, pictures.COLOURS),
        )
        part.check()
        self._parts = (part,)


class Letterbox(Layer):
    """Scales uint8 NHWC pictures to fit `size`, (height, width), and pads them with `fill`."""

    def __init__(self, size: int | Sequence[int], *, fill: int = 114, centred: bool = True) -> None:
        part = pictures.Letterbox(
            options.pair("size", size, options.integer),
            options.integer("fill", fill),
            options.flag("centred", centred),
        )
        part.check()
        self._parts = (part,)


class Detections(Layer):
    """A detector's output to rows of left, top, right, bottom, score and class, best first.

    `head` is "yolov8", "yolov5", "yolox" or "boxes". A box needs more than `score`, and is dropped
    if it shares more than `overlap` with a better one of its class. Coordinates are pixels of the
    picture that entered the chain.
    """

    def __init__(
        self, head: str, *, score: float = 0.25, overlap: float = 0.45, most: int = 100
    ) -> None:
        part = pictures.Detections(
            options.choice("head", head, pictures.HEADS),
            options.number("score", score),
            options.number("overlap", overlap),
            options.integer("most", most),
        )
        part.check()
        self._parts = (part,)


class TopK(Layer):
    """Gives (values, indices) of the `k` largest along the last axis, best first."""

    def __init__(self, k: int) -> None:
        part = pictures.TopK(options.integer("k", k))
        part.check()
        self._parts = (part,)
