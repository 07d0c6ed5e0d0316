"""A saved model's file: a header, a SavedModel message, and its tensors' data.

docs/serving.md has the layout. Every later release must open format 1.
"""

import os
import secrets
import shutil
import stat
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._contract.contents import Reference, digest_of, tensors_in, with_data_of, with_tensors
from .._contract.errors import Error, InvalidArgument, LimitExceeded
from .._contract.parts import check_model
from .._contract.saved import SavedModel
from .._contract.tensors import Array
from .chunks import bytes_of
from .methods import MAX_MESSAGE_BYTES
from .reader import Reader
from .schema import SAVED_MODEL
from .writer import Writer

FORMAT = 1
_MAGIC = b"\x89neonrpc"
# The magic, the format, the message's and the data's lengths, and their CRCs. Its own CRC follows.
_HEADER, _CRC = struct.Struct("<8sIIQII"), struct.Struct("<I")
HEADER_BYTES = _HEADER.size + _CRC.size


def write_model(path: Path, saved: SavedModel) -> None:
    """A tensor that several layers have is written once."""
    check_model(saved.model)
    digests = {digest_of(tensor) for _, tensor in tensors_in(saved.model)}
    writer = Writer(inline=0)
    message = writer.write(SAVED_MODEL, replace(saved, model=with_data_of(saved.model, digests)))
    data = [bytes_of(tensor) for tensor in writer.deferred]
    lengths = len(message), sum(map(len, data))
    header = _HEADER.pack(_MAGIC, FORMAT, *lengths, zlib.crc32(message), _crc_of(data))
    with _replacing(path) as file:
        file.writelines([header, _CRC.pack(zlib.crc32(header)), message, *data])


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """What was at the path stays until the new file is whole, and on the disk."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                if not stat.S_ISREG(target.stat().st_mode):
                    raise InvalidArgument(f"cannot write {path}: it is not a file")
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _crc_of(pieces: Iterable[memoryview]) -> int:
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc


class ModelReader:
    """Reads a file that is not trusted. Its tensors are only shapes until `read_whole`."""

    def __init__(
        self, file: BinaryIO, label: str, check_size: Callable[[str, int], None] | None = None
    ) -> None:
        self._file, self._label = file, label
        message_bytes, data_bytes, message_crc, self._data_crc = self._read_header()
        self._check_length(HEADER_BYTES + message_bytes + data_bytes)
        if message_bytes > MAX_MESSAGE_BYTES:
            raise LimitExceeded(
                f"{label} describes its model in {message_bytes} bytes; "
                f"the limit is {MAX_MESSAGE_BYTES}"
            )
        message = file.read(message_bytes)
        if zlib.crc32(message) != message_crc:
            raise self._damaged("its description does not match its checksum")
        reader = Reader(defers=True, check_size=check_size)
        try:
            self.saved: SavedModel = reader.read(SAVED_MODEL, message)
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(f"{label} cannot be opened: {error}") from None
        self._deferred, self.held_bytes = reader.deferred, reader.inline_bytes + reader.object_bytes
        if sum(tensor.nbytes for tensor in self._deferred) != data_bytes:
            raise self._damaged("its tensors do not add up to its data")
        if not self.saved.model.layers or self.saved.model.lanes:
            raise self._damaged("it must have layers, and no lanes")

    def read_whole(self) -> SavedModel:
        read = {id(each): np.empty(each.shape, each.dtype) for each in self._deferred}
        for tensor in read.values():
            if self._file.readinto(bytes_of(tensor)) != tensor.nbytes:  # type: ignore[attr-defined]
                raise InvalidArgument(f"{self._label} is cut short: it shrank while it was read")
        if _crc_of(map(bytes_of, read.values())) != self._data_crc:
            raise self._damaged("its weights do not match their checksum")
        by_digest = {digest_of(tensor): tensor for tensor in read.values()}

        def with_data(tensor: Array) -> Array:
            if not isinstance(tensor, Reference):
                return read.get(id(tensor), tensor)
            found = by_digest.get(tensor.digest)
            if found is None or (found.dtype, found.shape) != (tensor.dtype, tensor.shape):
                raise self._damaged("it refers to a weight that it lacks")
            return found

        return with_tensors(self.saved, with_data)

    def _read_header(self) -> list[int]:
        header, label = self._file.read(HEADER_BYTES), self._label
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise InvalidArgument(
                f"{label} is not a saved model, or its start is damaged; "
                "an ONNX file needs `neonrpc pack`, or Graph.from_onnx"
            )
        if len(header) < HEADER_BYTES:
            raise InvalidArgument(f"{label} is cut short: it has only {len(header)} bytes")
        _, version, *numbers = _HEADER.unpack_from(header)
        is_sound = header[_HEADER.size :] == _CRC.pack(zlib.crc32(header[: _HEADER.size]))
        if version > FORMAT:
            doubt = "" if is_sound else ", unless it is damaged"
            raise InvalidArgument(
                f"{label} has format {version}, which is newer than this release's {FORMAT}; "
                f"upgrade neonrpc to open it{doubt}"
            )
        if not is_sound or version != FORMAT:
            raise self._damaged("its header does not match its checksum")
        return numbers

    def _check_length(self, expected: int) -> None:
        length = self._file.seek(0, os.SEEK_END)
        self._file.seek(HEADER_BYTES)
        if length < expected:
            raise InvalidArgument(
                f"{self._label} is cut short: it has {length} of its {expected} bytes"
            )
        if length > expected:
            raise self._damaged(f"it has {length} bytes, and should end after {expected}")

    def _damaged(self, how: str) -> InvalidArgument:
        return InvalidArgument(f"{self._label} is damaged: {how}")


def read_model(path: Path) -> SavedModel:
    with opened(path, str(path)) as file:
        return ModelReader(file, str(path)).read_whole()


@contextmanager
def opened(path: Path, label: str) -> Iterator[BinaryIO]:
    """It never waits, as it would for a pipe."""
    try:
        with open(path, "rb", opener=_open_at_once) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise InvalidArgument(f"cannot read {label}: it is not a file")
            yield file
    except Error:
        raise
    except OSError as error:
        raise InvalidArgument(f"cannot read {label}: {error.strerror}") from None


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # Windows lacks it
