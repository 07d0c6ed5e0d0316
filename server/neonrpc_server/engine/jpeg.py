"""The stage of a plan that decodes JPEG files. libjpeg-turbo does that, without the GIL."""

import math
from collections.abc import Sequence
from time import perf_counter

import numpy as np
import simplejpeg

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.jpeg import check_whole, read_header, tidied
from neonrpc._contract.tensors import UINT8, Array, Shape, wrong_shape

from ..backend import native
from ..compiler.front_end.chain import Chain
from ..compiler.front_end.layers import Stored
from ..compiler.graph import Origin
from ..limits import Limits

_REDUCTIONS = (8, 4, 2)
_CMYK = 4  # components
_BYTES_A_COLUMN, _TABLE_BYTES = 512, 64 << 10  # at most, of the decoder's own buffers
_MID_GREY = 128


class JpegDecoder:
    """It serves one call, and is made from the files' headers alone. Lanes each have a file."""

    origins, flops = (Origin(),), (0.0,)

    def __init__(self, files: Array, lead: Shape, chain: Chain, limits: Limits) -> None:
        if files.dtype != UINT8:
            raise InvalidArgument(f"x is {files.dtype}; expected a JPEG's bytes")
        if files.shape[:-1] != lead or not files.ndim:
            many = f", for each of {chain.lanes} lanes" if chain.lanes else ""
            raise wrong_shape("x", files.shape, f"a JPEG's bytes on one axis{many}")
        self._headers = [read_header(file) for file in _each(files)]
        first = self._headers[0]
        # The library would hold the GIL while it converted CMYK, so the Decode layer does that.
        self._is_cmyk = first.components == _CMYK
        self._order = "CMYK" if self._is_cmyk else chain.pixel_order
        (height, width), upright = first.size, first.upright_size
        limits.check_tensor(f"the JPEG's picture of {upright}", height * width * 3)
        for header in self._headers:
            if (header.size, header.orientation) != (first.size, first.orientation) or (
                header.components == _CMYK
            ) != self._is_cmyk:
                raise InvalidArgument(
                    "the lanes' JPEGs differ in size, orientation or colours; "
                    "open a stream for each source"
                )
        self.stored = Stored(first.orientation, _reduction(upright, chain.least_source(upright)))
        self._size = height // self.stored.reduction, width // self.stored.reduction
        self.shape = (*lead, 1, *self._size, _CMYK if self._is_cmyk else 3)
        self.input_bytes = files.nbytes
        self.need = files.nbytes + _BYTES_A_COLUMN * width + _TABLE_BYTES
        if any(header.is_untidy for header in self._headers):
            self.need += files.shape[-1]
        if not all(header.has_one_scan for header in self._headers):
            components = max(header.components for header in self._headers)
            self.need += 2 * components * (height + 32) * (width + 32)  # every coefficient

    def run(self, context: native.Context, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        pictures = np.empty((len(self._headers), *self.shape[-3:]), UINT8)
        for file, header, pixels in zip(_each(inputs[0]), self._headers, pictures, strict=True):
            check_whole(file)
            if header.is_untidy:  # the library refuses a header of which the decoder warns
                file = tidied(file)
            # Many webcams leave stray bytes between markers, of which the decoder warns. It also
            # only warns of a scan that stops early, and paints the rest mid-grey. So warnings are
            # faults where that is seen, or where it would not show.
            is_plain = header.has_one_scan and not self._is_cmyk
            context.stop_if_cancelled()
            self._decode(file, pixels, strict=not is_plain)
            if is_plain and (pixels[-1, -8:] == _MID_GREY).all():
                context.stop_if_cancelled()
                self._decode(file, pixels, strict=True)
        return (pictures,)

    def time(
        self, context: native.Context, inputs: tuple[Array, ...], ends: Sequence[int]
    ) -> list[float]:
        start = perf_counter()
        self.run(context, inputs)
        return [perf_counter() - start]

    def _decode(self, file: Array, pixels: Array, strict: bool) -> None:
        height, width = self._size if self.stored.reduction > 1 else (0, 0)
        try:
            # The decoder refuses a buffer that is too small, so it takes no more than was admitted.
            decoded = simplejpeg.decode_jpeg(
                file,
                self._order,
                min_height=height,
                min_width=width,
                buffer=pixels.reshape(-1),
                strict=strict,
            )
        except ValueError as error:
            raise InvalidArgument(f"the JPEG is cut short or damaged: {error}") from None
        if decoded.shape != pixels.shape:
            raise InvalidArgument("the JPEG is damaged: its headers disagree on its size")


def _each(files: Array) -> Array:
    return files.reshape(math.prod(files.shape[:-1]), files.shape[-1])


def _reduction(size: Shape, least: Sequence[int]) -> int:
    """It must divide both sides, so that the smaller picture covers just what the whole does."""
    for factor in _REDUCTIONS:
        if all(size[i] % factor == 0 and size[i] // factor >= least[i] for i in (0, 1)):
            return factor
    return 1
