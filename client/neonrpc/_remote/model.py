"""A model on a server, which is sent again whenever the server turns out not to have it."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from .._contract.contents import tensors_in
from .._contract.errors import Error, InvalidArgument, LimitExceeded, ModelMissing, Overloaded
from .._contract.features import features_of, require
from .._contract.graph import Graph
from .._contract.layers import Model, Recurrent
from .._contract.requests import Bench, Call, Load, Open, Run, Unload
from .._contract.results import Result
from .._contract.tensors import Array
from .._contract.transport import Settings
from .._wire.schema import UNLOAD
from .._wire.writer import Writer
from .calls import Calls
from .stream import RemoteStream

T = TypeVar("T")
_WORTH_ASKING_BYTES = 64 << 10  # a smaller model is sent sooner than it is asked about


class Server(Protocol):
    def offers(self, settings: Settings, feature: str) -> bool: ...

    def require(self, settings: Settings, features: Collection[str]) -> None: ...


class Uploads:
    """What a device's equal models share, so that its threads make one upload between them."""

    def __init__(self, model_id: str) -> None:
        self.model_id = model_id
        self.count = 0
        self.turn = threading.Lock()


class RemoteModel:
    def __init__(
        self, calls: Calls, server: Server, description: Model, name: str, uploads: Uploads
    ) -> None:
        self._calls, self._server, self._uploads = calls, server, uploads
        self._description, self._name = description, name
        self._features = set(features_of(description))

    def load(self, settings: Settings, started: float) -> None:
        self._server.require(settings, self._features)
        size = sum(tensor.nbytes for _, tensor in tensors_in(self._description))
        with self._turn_to_upload(settings, started):
            if size > _WORTH_ASKING_BYTES and self._server.offers(settings, "model_lookup"):
                with suppress(
                    ModelMissing, InvalidArgument
                ):  # an older replica refuses to be asked
                    self._calls.send(settings, started, Load(model_id=self._uploads.model_id))
                    return
            self._send(settings, started, Load(self._description, name=self._name))

    def run(self, settings: Settings, request: Run) -> Sequence[Array]:
        started = settings.started()

        def call(model_id: str, model: Model | None) -> Result:
            data = request.x, request.state, request.lengths, request.more_inputs
            return self._send(settings, started, Run(*data, model_id, model, self._name))

        return self._using(settings, started, call).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        started, run = settings.started(), request.call
        assert isinstance(run, Run)
        self._server.require(settings, ["profile"] * request.profile)

        def call(model_id: str, model: Model | None) -> Result:
            named = replace(run, model_id=model_id, model=model)
            return self._send(settings, started, replace(request, call=named))

        return self._using(settings, started, call)

    def open_stream(self, settings: Settings, request: Open) -> RemoteStream:
        started, connection = settings.started(), self._calls.connection
        if not any(isinstance(layer, Recurrent | Graph) for layer in self._description.layers):
            self._server.require(settings, ["stateless_streams"])

        def open_with(model_id: str, model: Model | None) -> RemoteStream:
            opening = Open(request.state, model_id, model, self._name)
            make = partial(RemoteStream, connection, settings, opening, self._note)
            return connection.attempt(settings, started, make)

        return self._using(settings, started, open_with)

    def close(self, settings: Settings) -> None:
        # A server that is old or away frees the model when it needs the room.
        with suppress(Error):
            request = Writer().write(UNLOAD, Unload(self._uploads.model_id))
            self._calls.unary(settings, settings.started(), "Unload", request)

    def _send(self, settings: Settings, started: float, request: Call) -> Result:
        result = self._calls.send(settings, started, request)
        self._note(result)
        return result

    def _note(self, result: Result) -> None:
        if result.model_id:
            # An older replica would have ignored what it does not know.
            require(self._calls.connection.endpoint.name, result.features, self._features)
            self._uploads.model_id = result.model_id
            self._uploads.count += 1

    @contextmanager
    def _turn_to_upload(self, settings: Settings, started: float) -> Iterator[None]:
        timeout = settings.timeout
        left = -1 if timeout is None else max(started + timeout - time.perf_counter(), 0)
        if not self._uploads.turn.acquire(timeout=left):
            raise self._calls.connection.too_slow(settings)
        try:
            yield
        finally:
            self._uploads.turn.release()

    def _using(
        self, settings: Settings, started: float, call: Callable[[str, Model | None], T]
    ) -> T:
        uploads = self._uploads
        while True:
            seen = uploads.count
            try:
                return call(uploads.model_id, None)
            except ModelMissing:
                pass
            with self._turn_to_upload(settings, started):
                if uploads.count != seen:
                    continue  # another thread has sent it meanwhile
                # The model goes with the call itself: a separate upload could reach another
                # replica.
                with suppress(LimitExceeded):
                    return call("", self._description)
                # The two may fit in memory only one after the other.
                self._send(settings, started, Load(self._description, name=self._name))
            try:
                return call(uploads.model_id, None)
            except ModelMissing:
                raise Overloaded(
                    "the model was evicted again before the call could use it"
                ) from None
