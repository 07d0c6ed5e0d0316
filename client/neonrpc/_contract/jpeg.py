"""Reads what a JPEG's markers say of it. Nothing here decodes, or trusts what it reads."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .errors import InvalidArgument, LimitExceeded
from .tensors import Array, Shape

# A decoder cannot be stopped, and goes over the whole picture for each scan. Few files have 20.
MAX_SCANS, MAX_SEGMENTS = 64, 8192
_SCAN, _END, _JFIF, _EXIF, _ORIENTATION = 0xDA, 0xD9, 0xE0, 0xE1, 0x0112
_JFIF_1 = b"JFIF\0\1"  # with the only major version there is
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
_PIECE = 1 << 16  # bytes that are searched at a time
_OTHERS = {b"\x89PNG": "a PNG", b"GIF8": "a GIF", b"RIFF": "a WebP or a WAV", b"BM": "a BMP"}


class Header(NamedTuple):
    size: Shape  # height and width, as they are stored
    orientation: int = 1  # EXIF's
    components: int = 3
    has_one_scan: bool = True
    is_untidy: bool = False  # it has stray bytes between its segments, or misstates JFIF's version

    @property
    def upright_size(self) -> Shape:
        return self.size[::-1] if self.orientation > 4 else self.size


def cut_short() -> InvalidArgument:
    return InvalidArgument("the JPEG is cut short")


def read_header(file: Array) -> Header:
    """Of a dense uint8 array of one axis. It reads as far as the first scan."""
    frame, orientation, is_sequential = None, None, False
    gapless, is_untidy = 2, False
    for marker, body, start in _segments(file):
        is_untidy |= start != gapless or _misstates_version(marker, body)
        if marker == _EXIF and bytes(body[:6]) == b"Exif\0\0" and orientation is None:
            orientation = _orientation(body[6:])
        elif marker in _FRAMES and len(body) >= 6 and not frame:
            frame, is_sequential = struct.unpack_from(">HHB", body, 1), marker in _SEQUENTIAL
        elif marker == _SCAN and frame and all(frame) and body:
            has_one_scan = is_sequential and body[0] == frame[2]
            return Header(frame[:2], orientation or 1, frame[2], has_one_scan, is_untidy)
        gapless += 4 + len(body)
    raise InvalidArgument("the JPEG has no picture in it")


def check_whole(file: Array) -> None:
    """Decoders would make up the rest of a file that has no end."""
    if (scans := sum(marker == _SCAN for marker, *_ in _segments(file))) > MAX_SCANS:
        raise LimitExceeded(f"the JPEG has {scans} scans; the limit is {MAX_SCANS}")


def tidied(file: Array) -> Array:
    pieces = [file[:2]]
    for marker, body, start in _segments(file):
        if marker == _SCAN:
            return np.concatenate([*pieces, file[start:]])
        segment = file[start : start + 4 + len(body)]
        if _misstates_version(marker, body):
            pieces += [segment[:4], np.frombuffer(_JFIF_1, np.uint8), segment[4 + len(_JFIF_1) :]]
        else:
            pieces.append(segment)
    return file


def _misstates_version(marker: int, body: memoryview) -> bool:
    """Some programs swap the two bytes of 1.02."""
    start = bytes(body[: len(_JFIF_1)])
    return marker == _JFIF and start[:-1] == _JFIF_1[:-1] and start != _JFIF_1


def _segments(file: Array) -> Iterator[tuple[int, memoryview, int]]:
    """Each marker before the picture's end, with its body and its place."""
    data, place = file.data, 2
    if (start := bytes(data[:4]))[:2] != b"\xff\xd8":
        other = next((kind for magic, kind in _OTHERS.items() if start.startswith(magic)), None)
        found = (
            f"it is {other}" if other else f"it starts with {start!r}" if start else "it is empty"
        )
        raise InvalidArgument(f"the picture is not a JPEG: {found}")
    for _ in range(MAX_SEGMENTS):
        if place + 2 > len(data) or data[place] != 0xFF or not _is_marker(data[place + 1]):
            place = _next_marker(file, place)
        if (marker := data[place + 1]) == _END:
            return
        end = place + 2 + max(int.from_bytes(data[place + 2 : place + 4], "big"), 2)
        if end > len(data):
            raise cut_short()
        yield marker, data[place + 4 : end], place
        place = end
    raise LimitExceeded(f"the JPEG has too many segments; the limit is {MAX_SEGMENTS}")


def _is_marker(code: int) -> bool:
    """After 0xFF. The others are data, padding, or restarts within a scan."""
    return 1 < code < 0xD0 or 0xD7 < code < 0xFF


_IS_MARKER = np.array([_is_marker(code) for code in range(256)])


def _next_marker(file: Array, place: int) -> int:
    for start in range(place, len(file) - 1, _PIECE):
        piece = file[start : start + _PIECE + 1]
        (escapes,) = (piece[:-1] == 0xFF).nonzero()
        if len(found := escapes[_IS_MARKER[piece[escapes + 1]]]):
            return start + int(found[0])
    raise cut_short()


def _orientation(tiff: memoryview) -> int:
    """As viewers do, it takes a picture whose EXIF is damaged to be upright."""
    order = "<" if bytes(tiff[:2]) == b"II" else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION:
                (value,) = struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    return 1
