"""Start a server on loopback, and call each family of kernels through it.

Each answer is compared with float64 NumPy. IMAGE is a PNG or JPEG to resize, in place of a pattern.

example:
  neonrpc demo photo.jpg
"""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._contract.tensors import Array
from .._device import Device, connect
from .._display import describe, duration, table
from .._extras import import_server
from .._verify import reference
from .._wire.address import Address
from .files import read_image


class _Call(NamedTuple):
    title: str
    run: Callable[[], Array]
    error: Callable[[Array], float]
    bound: float
    unit: str


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", nargs="?", help="a photograph")


def _rings() -> Array:
    y, x, channel = np.ogrid[:720, :1280, :3]
    waves: Array = np.sin(np.hypot(y - 360, x - 640) ** 2 / 4000 + channel)
    return (127.5 + 127.5 * waves).astype(np.uint8)


def _calls(device: Device, image: Array) -> Iterator[_Call]:
    random = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1) -> Array:
        return (scale * random.standard_normal(shape)).astype(np.float32)

    def relative(exact: Array) -> tuple[Callable[[Array], float], float, str]:
        return lambda got: reference.relative_error(got, exact), 1e-5, "relative"

    step = normal(1, 384), normal(1, 128), normal(128, 256, scale=0.1), normal(128, 128, scale=0.1)
    yield _Call(
        "gru_step, hidden size 128",
        lambda: device.gru_step(*step),
        *relative(reference.gru_step(*step)[0]),
    )

    size = (224, 224)
    resized = reference.interpolate(image, size, "HWC")
    title = f"interpolate, {image.dtype} {'x'.join(map(str, image.shape))} to 224x224"
    in_levels = (lambda got: float(np.abs(got - resized).max()), 1, "levels")
    yield _Call(title, lambda: device.interpolate(image, size, layout="HWC"), *in_levels)

    x = normal(65536, scale=5)
    exact = np.exp(x.astype(np.float64))
    yield _Call(
        "exp, 65,536 values",
        lambda: device.exp(x),
        lambda got: reference.ulp_error(got, exact).max(),
        1,
        "ULP",
    )

    weight = normal(3, 3, 64, 64)
    yield _Call(
        "winograd_weights, 3x3x64x64",
        lambda: device.winograd_weights(weight),
        *relative(reference.winograd_weights(weight)),
    )


def report(device: Device, image: Array) -> bool:
    """Prints the table, and tells whether every answer was right."""
    print(describe(device.info()), end="\n\n")
    rows = []
    for call in _calls(device, image):
        call.run()  # the first call of a kind pays for page faults
        error = call.error(call.run())
        timing = device.last_timing
        assert timing
        verdict = "ok" if error <= call.bound else "WRONG"
        rows.append(
            (
                call.title,
                f"{error:.2g} {call.unit}",
                f"{call.bound:g}",
                duration(timing.compute),
                duration(timing.round_trip),
                verdict,
            )
        )
    print(table(("call", "error against float64", "bound", "compute", "round trip", ""), rows))
    return all(row[-1] == "ok" for row in rows)


def main(options: argparse.Namespace) -> int:
    image = read_image(options.image) if options.image else _rings()
    service = import_server("serve", "neonrpc demo")
    server = service.Server(service.Config(Address("127.0.0.1", 0)))
    try:
        with connect(server.address) as device:
            return 0 if report(device, image) else 1
    finally:
        server.stop()
