"""The blocking device, and the two ways to get one."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ._arguments import options
from ._contract.errors import refuse
from ._contract.requests import MAX_NAME, Kernel
from ._contract.results import Info, Timing
from ._contract.tensors import Array
from ._contract.transport import Settings, Transport
from ._extras import import_server
from ._kernels import Kernels
from ._layers.layer import Layer
from ._layers.saved import SavedLayer
from ._model import Model
from ._named_model import NamedModel

if TYPE_CHECKING:
    import grpc

Tls: TypeAlias = "str | os.PathLike[str] | grpc.ChannelCredentials | None"


class Device(Kernels[Array, tuple[Array, ...]]):
    """Somewhere that kernels run. Get one from `connect` or `local`; threads may share it."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport = transport
        self._settings = settings

    def info(self) -> Info:
        """The device's version, processor, back end, threads, limits and named models."""
        return self._transport.info(self._settings)

    def load(
        self,
        layer: Layer | str | os.PathLike[str],
        *,
        name: str | None = None,
        precision: str = options.FLOAT32_UNLESS_SAVED,
        arithmetic: str = options.FLOAT32_UNLESS_SAVED,
    ) -> Model:
        """Keep a layer, a chain, a graph or a saved file on the device, packed for its kernels.

        `name` labels its metrics. With a `precision` of "float16" or "int8", the device stores
        large weight matrices smaller; inputs, results and state keep their types. With an
        `arithmetic` of "float16", it computes what it safely can in that, if its processor has it;
        `Model.bench` says whether it did. A saved file has its own two, unless they are given.
        """
        if isinstance(layer, str | os.PathLike):
            layer = saved = SavedLayer.read(options.path("layer", layer))
            if precision is options.FLOAT32_UNLESS_SAVED:
                precision = saved.precision
            if arithmetic is options.FLOAT32_UNLESS_SAVED:
                arithmetic = saved.arithmetic
        if not isinstance(layer, Layer):
            raise refuse(
                "layer", type(layer), "a neonrpc layer, such as Graph.from_onnx(...), or a path"
            )
        return Model(self._transport, self._settings, layer, name, precision, arithmetic)

    def model(self, name: str) -> Model:
        """One of `info().models`, from the server's folder. Nothing is uploaded.

        When its file is replaced, calls and new streams go to the new version.
        """
        if not 0 < len(name := options.text("name", name)) <= MAX_NAME:
            raise refuse("name", name, f"1 to {MAX_NAME} characters")
        found = self._transport.find(self._settings, name)
        if isinstance(found, Path):
            return self.load(found, name=name)
        return NamedModel(self._transport, self._settings, name, found)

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

    def _one(self, request: Kernel) -> Array:
        return self._transport.call(self._settings, request)[0]

    def _several(self, request: Kernel) -> tuple[Array, ...]:
        return tuple(self._transport.call(self._settings, request))


def _looks_like_a_port(target: object, timeout: object) -> bool:
    """Long timeouts are whole tens of minutes."""
    has_no_port = isinstance(target, str) and ":" not in target
    return (
        has_no_port and isinstance(timeout, int) and 1024 <= timeout < 65536 and timeout % 600 > 0
    )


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
    if _looks_like_a_port(target, timeout):
        warnings.warn(
            f"connect's second argument is a timeout in seconds, so this waits {timeout} s; "
            f"for a port, write connect('{target}:{timeout}')",
            stacklevel=2,
        )
    return Device(RemoteTransport(target, tls, token), settings)


def local(threads: int | None = None) -> Device:
    """A device in this process, with no socket and no protobuf."""
    count = options.optional(options.integer, "threads", threads)
    return Device(import_server("local", "neonrpc.local()").LocalTransport(count), Settings(None))
