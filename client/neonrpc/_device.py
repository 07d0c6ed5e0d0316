"""The blocking device, and the two ways to get one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from numpy.typing import ArrayLike

from . import _options as options
from ._extras import import_server
from ._kernels import Kernels
from ._layers.layer import Layer
from ._model import Model
from ._tensors import Array, as_tensor
from ._transport import Fields, Info, Settings, Timing, Transport

if TYPE_CHECKING:
    import grpc

Tls: TypeAlias = "str | os.PathLike[str] | grpc.ChannelCredentials | None"


class Device(Kernels[Array, tuple[Array, ...]]):
    """Somewhere that kernels run. Get one from `connect` or `local`; threads may share it."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport = transport
        self._settings = settings

    def info(self) -> Info:
        """The device's version, processor, back end, threads and limits."""
        return self._transport.info(self._settings)

    def load(self, layer: Layer) -> Model:
        """Keep a layer or a chain on the device, packed for its kernels."""
        if not isinstance(layer, Layer):
            raise options.refuse(
                "layer", type(layer), "a neonrpc layer, such as GRU.from_torch(...)"
            )
        resident = self._transport.load(self._settings, {"layers": layer._parts})
        return Model(resident, self._settings, layer, self.info)

    def with_options(self, *, timeout: float | None) -> "Device":
        """The same connection with another timeout, in seconds."""
        return Device(
            self._transport, replace(self._settings, timeout=options.seconds("timeout", timeout))
        )

    @property
    def last_timing(self) -> Timing | None:
        """The timing of this thread's last successful call, or None before the first."""
        timing = self._settings.thread.timing
        return None if timing is None else Timing(*timing)

    def close(self) -> None:
        """End the connection, along with its streams."""
        self._transport.close()

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<neonrpc.Device {self._transport}>"

    def _unary(self, function: str, x: ArrayLike) -> Array:
        return self._transport.unary(self._settings, function, as_tensor("x", x))

    def _one(self, kernel: str, fields: Fields) -> Array:
        return self._transport.call(self._settings, kernel, fields)[0]

    def _several(self, kernel: str, fields: Fields) -> tuple[Array, ...]:
        return tuple(self._transport.call(self._settings, kernel, fields))


def connect(
    target: str | Sequence[str],
    timeout: float | None = 30.0,
    tls: Tls = None,
    token: str | None = None,
) -> Device:
    """A device on a server. It connects on first use.

    `target` is "host", "host:port", "[::1]:port", "unix:/path", "ssh://user@host" or a list of
    hosts. `tls` is a folder that `neonrpc certs` wrote, or grpc.ChannelCredentials.
    """
    from ._remote.transport import RemoteTransport  # `local` never loads gRPC

    settings = Settings(options.seconds("timeout", timeout))
    return Device(RemoteTransport(target, tls, token), settings)


def local(threads: int | None = None) -> Device:
    """A device in this process, with no socket and no protobuf."""
    count = options.optional(options.integer, "threads", threads)
    return Device(import_server("local", "neonrpc.local()").LocalTransport(count), Settings(None))
