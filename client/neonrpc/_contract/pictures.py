"""The layers that take pictures and give answers. Each mirrors its message, and checks itself."""

from dataclasses import dataclass

from .errors import InvalidArgument, refuse
from .tensors import Shape, expect_numbers

FORMATS = ("jpeg", "nv12", "i420", "yuyv")
COLOURS = ("bt601", "bt709", "full")
HEADS = ("yolov8", "yolov5", "yolox", "boxes")


@dataclass(frozen=True, slots=True)
class Decode:
    format: str
    size: Shape = ()
    order: str = "rgb"
    colours: str = "bt601"

    def check(self) -> None:
        if self.format == "jpeg" and (self.size or self.colours == "bt709"):
            raise InvalidArgument("a JPEG has its own size and colours, so give neither")
        if self.size:
            expect_numbers("size", self.size, 2, least=1)
            self.check_even(self.size)

    def check_even(self, size: Shape) -> None:
        """Neighbouring pixels share their colour."""
        if size[1] % 2 or (size[0] % 2 and self.format != "yuyv"):
            sides = "width" if self.format == "yuyv" else "height and width"
            raise refuse("the picture's size", size, f"an even {sides} for {self.format}")


@dataclass(frozen=True, slots=True)
class Letterbox:
    size: Shape = ()
    fill: int = 114
    centred: bool = True

    def check(self) -> None:
        expect_numbers("size", self.size, 2, least=1)
        if not 0 <= self.fill <= 255:
            raise refuse("fill", self.fill, "0 to 255")


@dataclass(frozen=True, slots=True)
class Detections:
    head: str
    score: float = 0.25
    overlap: float = 0.45
    most: int = 100

    def check(self) -> None:
        for name, share in (("score", self.score), ("overlap", self.overlap)):
            if not 0 <= share <= 1:
                raise refuse(name, share, "a number from 0 to 1")
        if self.most < 1:
            raise refuse("most", self.most, "a positive number")


@dataclass(frozen=True, slots=True)
class TopK:
    k: int = 0

    def check(self) -> None:
        if self.k < 1:
            raise refuse("k", self.k, "a positive number")
