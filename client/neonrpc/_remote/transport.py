"""A device over gRPC."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from .._contract.abilities import missing_for
from .._contract.contents import with_data_of
from .._contract.errors import Error, InvalidArgument
from .._contract.layers import Model
from .._contract.requests import Bench, Describe, Infer, Kernel
from .._contract.results import Info, Result
from .._contract.tensors import Array, Shape
from .._contract.transport import Settings, Transport
from .._wire.methods import messages
from .._wire.reader import Reader
from .._wire.schema import DESCRIBE, DESCRIPTION
from .._wire.writer import Writer
from .calls import Calls
from .connection import Connection
from .endpoint import Endpoint
from .model import RemoteModel, Uploads
from .named import RemoteNamedModel


class RemoteTransport(Transport):
    is_pipelined = True

    def __init__(self, target: Any, tls: Any, token: Any) -> None:
        self.connection = Connection(Endpoint(target, tls, token))
        self._calls = Calls(self.connection)
        self._uploads = Uploads()
        self._info: Info | None = None

    def __str__(self) -> str:
        return self.connection.endpoint.name

    def info(self, settings: Settings) -> Info:
        try:
            reply = messages.InfoReply.FromString(
                self._calls.unary(settings, settings.started(), "Info", b"")
            )
        except DecodeError:
            raise Error("the server's reply is malformed") from None
        limits = dict(sorted(reply.limits.items()))
        return Info(
            reply.version,
            reply.machine,
            reply.cpu,
            reply.backend,
            reply.threads,
            limits,
            tuple(reply.features),
            tuple(reply.cpu_features),
            tuple(reply.operators),
            tuple(reply.dtypes),
            tuple(reply.models),
        )

    def _check_age(self, settings: Settings, model: Model) -> None:
        """It asks again before it refuses, since the server may have been upgraded."""
        if self._info is None or missing_for(model, self._info):
            self._info = self.info(settings)
            self._calls.refuse_if_lacking(missing_for(model, self._info))

    def call(self, settings: Settings, request: Kernel) -> Sequence[Array]:
        return self._calls.send(settings, settings.started(), request).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        return self._calls.send(settings, settings.started(), request)

    def infer(self, settings: Settings, request: Infer) -> Shape:
        started, request = (
            settings.started(),
            replace(request, model=with_data_of(request.model, set())),
        )
        self._check_age(settings, request.model)
        return self._calls.send(settings, started, request).shape

    def load(self, settings: Settings, description: Model, name: str) -> RemoteModel:
        started = settings.started()
        self._check_age(settings, description)
        remote = RemoteModel(self._calls, self._uploads, description, name)
        remote.load(settings, started)
        return remote

    def find(self, settings: Settings, name: str) -> RemoteNamedModel:
        request = Writer().write(DESCRIBE, Describe(name))
        reply = self._calls.unary(settings, settings.started(), "Describe", request)
        try:
            description = Reader(defers=False, strict=False).read(DESCRIPTION, reply)
        except InvalidArgument as error:
            raise Error(f"this client is too old for the model {name!r}: {error}") from None
        return RemoteNamedModel(self._calls, name, description)

    def close(self) -> None:
        self.connection.close()
