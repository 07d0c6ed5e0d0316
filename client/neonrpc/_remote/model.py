"""A model on a server, which is sent again whenever the server turns out not to have it."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from .._contract.abilities import missing_features
from .._contract.contents import digest_of, tensors_in, with_data_of
from .._contract.errors import Error, LimitExceeded, ModelMissing, Overloaded
from .._contract.graph import Graph
from .._contract.layers import Model
from .._contract.requests import Bench, Call, Load, Open, Run, Unload
from .._contract.results import Result
from .._contract.tensors import Array
from .._contract.transport import Settings
from .._wire.schema import UNLOAD
from .._wire.writer import Writer
from .calls import Calls
from .stream import RemoteStream

T = TypeVar("T")
# Data up to this size, and this much for each node, is sent sooner than it is asked about.
_UNASKED_BYTES, _UNASKED_NODE_BYTES = 64 << 10, 256


class Uploads:
    """What a device's models share, so that they send a weight once between them."""

    def __init__(self) -> None:
        self.sent: WeakValueDictionary[str, Array] = WeakValueDictionary()  # by digest
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()

    def turn(self, digest: str) -> threading.Semaphore:
        with self._lock:
            return self._turns.setdefault(digest, threading.Semaphore())


class RemoteModel:
    def __init__(self, calls: Calls, uploads: Uploads, description: Model, name: str) -> None:
        self._calls, self._uploads, self._description, self._name = (
            calls,
            uploads,
            description,
            name,
        )
        self._tensors = {digest_of(tensor): tensor for _, tensor in tensors_in(description)}
        self._turn = uploads.turn(
            max(self._tensors, key=lambda d: self._tensors[d].nbytes, default="")
        )
        self._holder = random.SystemRandom().randrange(1, 2**63)
        self._model_id, self._loads = "", 0

    def load(self, settings: Settings, started: float) -> None:
        with self._turn_to_upload(settings, started):
            self._load(settings, started)

    def run(self, settings: Settings, request: Run) -> Sequence[Array]:
        started = settings.started()

        def call(model_id: str, model: Model | None) -> Result:
            data = request.x, request.state, request.lengths, request.more_inputs
            return self._send(
                settings, started, Run(*data, model_id, model, self._name, self._holder)
            )

        return self._using(settings, started, call).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        started, run = settings.started(), request.call
        assert isinstance(run, Run)

        def call(model_id: str, model: Model | None) -> Result:
            named = replace(run, model_id=model_id, model=model, holder=self._holder)
            return self._send(settings, started, replace(request, call=named))

        return self._using(settings, started, call)

    def open_stream(self, settings: Settings, request: Open) -> RemoteStream:
        started, connection = settings.started(), self._calls.connection

        def open_with(model_id: str, model: Model | None) -> RemoteStream:
            opening = Open(request.state, model_id, model, self._name, self._holder)
            make = partial(RemoteStream, connection, settings, opening, self._note)
            return connection.attempt(settings, started, make)

        return self._using(settings, started, open_with)

    def close(self, settings: Settings) -> None:
        with suppress(Error):  # a server that is away frees the model when it needs the room
            request = Writer().write(UNLOAD, Unload(self._model_id, self._holder))
            self._calls.unary(settings, settings.started(), "Unload", request)

    def _send(self, settings: Settings, started: float, request: Call) -> Result:
        result = self._calls.send(settings, started, request)
        self._note(result)
        return result

    def _note(self, result: Result) -> None:
        if result.missing:
            raise ModelMissing(*result.missing)
        if result.model_id:
            # Another replica may have answered Info.
            self._calls.refuse_if_lacking(missing_features(result.features))
            self._model_id, self._loads = result.model_id, self._loads + 1
            self._uploads.sent.update(self._tensors)

    def _load(self, settings: Settings, started: float) -> None:
        self._attach(
            lambda _, model: self._send(
                settings, started, Load(model, "", self._name, self._holder)
            )
        )

    def _attach(self, call: Callable[[str, Model | None], T]) -> T:
        """Makes the call with the model, and with the data of only those weights that it must."""
        tensors, graphs = (
            self._tensors,
            [g for g in self._description.layers if isinstance(g, Graph)],
        )
        unasked = _UNASKED_BYTES + _UNASKED_NODE_BYTES * sum(len(graph.nodes) for graph in graphs)
        digests = set(tensors) if self._loads else set(tensors) - set(self._uploads.sent)
        if sum(tensors[digest].nbytes for digest in digests) > unasked:
            digests = set()
        # A server asks first for the weights that it has never had, then for those that it has in
        # another form only. If it asks again, it is another replica, or is evicting them.
        for _ in range(3):
            try:
                return call("", with_data_of(self._description, digests))
            except ModelMissing as missing:
                digests |= set(missing.args)
        return call("", with_data_of(self._description, set(tensors)))

    @contextmanager
    def _turn_to_upload(self, settings: Settings, started: float) -> Iterator[None]:
        timeout = settings.timeout
        left = None if timeout is None else max(started + timeout - time.perf_counter(), 0)
        if not self._turn.acquire(timeout=left):
            raise self._calls.connection.too_slow(settings)
        try:
            yield
        finally:
            self._turn.release()

    def _using(
        self, settings: Settings, started: float, call: Callable[[str, Model | None], T]
    ) -> T:
        while True:
            seen = self._loads
            with suppress(ModelMissing):
                return call(self._model_id, None)
            with self._turn_to_upload(settings, started):
                if self._loads != seen:
                    continue  # another thread has sent it meanwhile
                # The model goes with the call itself: an upload alone could reach another replica.
                with suppress(LimitExceeded):
                    return self._attach(call)
                self._load(settings, started)  # the two may fit in memory only one after the other
            try:
                return call(self._model_id, None)
            except ModelMissing:
                raise Overloaded(
                    "the model was evicted again before the call could use it"
                ) from None
