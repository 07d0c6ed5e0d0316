"""A device over gRPC."""

import threading
from collections.abc import Collection, Sequence
from typing import Any
from weakref import WeakValueDictionary

from google.protobuf.message import DecodeError

from .._contract.contents import content_id
from .._contract.errors import Error
from .._contract.features import require
from .._contract.layers import Model
from .._contract.requests import Bench, Kernel
from .._contract.results import Info, Result
from .._contract.tensors import Array
from .._contract.transport import Settings, Transport
from .._wire.methods import messages
from .calls import Calls
from .connection import Connection
from .endpoint import Endpoint
from .model import RemoteModel, Uploads


class RemoteTransport(Transport):
    is_pipelined = True

    def __init__(self, target: Any, tls: Any, token: Any) -> None:
        self.connection = Connection(Endpoint(target, tls, token))
        self._calls = Calls(self.connection)
        self._features: tuple[str, ...] | None = None
        self._uploads: WeakValueDictionary[str, Uploads] = WeakValueDictionary()
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return self.connection.endpoint.name

    def info(self, settings: Settings) -> Info:
        try:
            reply = messages.InfoReply.FromString(
                self._calls.unary(settings, settings.started(), "Info", b"")
            )
        except DecodeError:
            raise Error("the server's reply is malformed") from None
        self._features = tuple(reply.features)
        limits = dict(sorted(reply.limits.items()))
        return Info(
            reply.version,
            reply.machine,
            reply.cpu,
            reply.backend,
            reply.threads,
            limits,
            self._features,
            tuple(reply.cpu_features),
        )

    def offers(self, settings: Settings, feature: str) -> bool:
        return feature in (
            self.info(settings).features if self._features is None else self._features
        )

    def require(self, settings: Settings, features: Collection[str]) -> None:
        if not set(features) <= set(self._features or ()):  # it may have been upgraded since
            require(str(self), self.info(settings).features, features)

    def call(self, settings: Settings, request: Kernel) -> Sequence[Array]:
        return self._calls.send(settings, settings.started(), request).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        return self._calls.send(settings, settings.started(), request)

    def load(self, settings: Settings, model: Model, name: str) -> RemoteModel:
        started, model_id = settings.started(), content_id(model)
        with self._lock:
            uploads = self._uploads.setdefault(model_id, Uploads(model_id))
        remote = RemoteModel(self._calls, self, model, name, uploads)
        remote.load(settings, started)
        return remote

    def close(self) -> None:
        self.connection.close()
