"""Models that a server has by name, and may replace at any time."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ._contract.errors import InvalidArgument, OutlineChanged, Overloaded, UnknownModel
from ._contract.transport import NamedTransport, Settings, Transport
from ._layers.saved import SavedLayer
from ._model import Model
from ._report import Report
from ._runtime.ports import Inputs
from ._stream import Stream

T = TypeVar("T")
_MOST_TRIES = 8


class NamedModel(Model):
    """What `Device.model` returns. It passes each call to a Model of the latest outline."""

    def __init__(
        self, transport: Transport, settings: Settings, name: str, found: NamedTransport
    ) -> None:
        self._transport, self._settings, self._name, self._title = (
            transport,
            settings,
            name,
            repr(name),
        )
        self._is_closed = False
        self._latest = self._bound_to(found)

    def __call__(self, x: Inputs, state: Any = None, lengths: Sequence[int] | None = None) -> Any:
        return self._using(lambda model: model(x, state, lengths))

    def bench(self, x: Inputs, *, seconds: float = 1.0, threads: int | None = None) -> Report:
        return self._using(lambda model: model.bench(x, seconds=seconds, threads=threads))

    def stream(self, state: Any = None, *, lanes: int | None = None) -> Stream:
        return self._using(lambda model: model.stream(state, lanes=lanes))

    def close(self) -> None:
        self._is_closed = True

    @property
    def _current(self) -> Model:
        """It raises OutlineChanged once the name means a model with other inputs or outputs."""
        return self._latest[1]

    def _bound_to(self, found: NamedTransport) -> tuple[str, Model]:
        layer = SavedLayer(found.description.outline, self._name)
        forms = layer.precision, layer.arithmetic
        model = Model(self._transport, self._settings, layer, None, *forms, found.with_lanes)
        return found.description.outline_id, model

    def _using(self, call: Callable[[Model], T]) -> T:
        if self._is_closed:
            raise InvalidArgument("the model is closed; ask the device for it again to use it")
        for _ in range(_MOST_TRIES):
            outline_id, model = self._latest
            try:
                return call(model)
            except UnknownModel:
                raise
            except OutlineChanged:
                self._refresh()
            except InvalidArgument:  # the arguments may suit a model that has replaced this one
                if self._refresh() == outline_id:
                    raise
        raise Overloaded(f"the model {self._title} was replaced again before the call could use it")

    def _refresh(self) -> str:
        found = self._transport.find(self._settings, self._name)
        assert not isinstance(found, Path)
        self._latest = self._bound_to(found)
        return found.description.outline_id
