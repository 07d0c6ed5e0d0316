"""Boxes and their labels, drawn on a picture."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._contract.tensors import Array
from .._display import printable
from .answers import Answer
from .files import pillow

_COLOURS = ("#3dfc6b", "#ff8ad8", "#35e0ff", "#ffe135", "#ff9f40", "#c6a8ff", "#ff7b72", "#ffffff")
# Pillow's own font has only ASCII. These come with Linux, macOS and Windows.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "arial.ttf",
    "msyh.ttc",
)
_IN_NO_FONT = "\U0010ffff"
_LONGEST_LABEL = 60


def _lacking(font: Any, text: str) -> set[str]:
    placeholder = bytes(font.getmask(_IN_NO_FONT))
    beyond_ascii = {each for each in text if not each.isascii()}
    return {each for each in beyond_ascii if bytes(font.getmask(each)) == placeholder}


def _font_for(text: str, size: int) -> Any:
    fonts = [pillow("ImageFont").load_default(size)]
    for name in () if text.isascii() else _SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(pillow("ImageFont").truetype(name, size))
    return min(fonts, key=lambda font: len(_lacking(font, text)))


def draw_boxes(pixels: Array, answers: Sequence[Answer]) -> Array:
    """As on a terminal, a character that cannot be shown is written as its escape."""
    image = pillow("Image").fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy())
    canvas, size = pillow("ImageDraw").Draw(image), max(12, max(image.size) // 32)
    labels = [printable(answer.label)[:_LONGEST_LABEL] for answer in answers]
    font, margin = _font_for("".join(labels), size), size // 6
    escapes = {ord(each): ascii(each)[1:-1] for each in _lacking(font, "".join(labels))}
    # The best is drawn last, so that nothing covers it.
    for answer, label in reversed(list(zip(answers, labels, strict=True))):
        colour, text = _COLOURS[answer.number % len(_COLOURS)], label.translate(escapes)
        corners = np.nan_to_num(answer.box).reshape(2, 2).clip(0, np.subtract(image.size, 1))
        (left, top), (right, bottom) = np.sort(corners, axis=0).tolist()
        canvas.rectangle((left, top, right, bottom), outline=colour, width=margin)
        text = f"{text} {answer.score:.2f}"
        width, height = canvas.textlength(text, font) + 2 * margin, size + 2 * margin
        x, y = max(min(left, image.width - width), 0), top - height if top >= height else top
        canvas.rectangle((x, y, x + width, y + height), fill=colour)
        canvas.text((x + margin, y + height / 2), text, "black", font, anchor="lm")
    return np.asarray(image)
