"""A model of a server's folder. Nothing is uploaded, and there is nothing to let go of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from .._contract.requests import Bench, Open, Run
from .._contract.results import Result
from .._contract.saved import Description
from .._contract.tensors import Array
from .._contract.transport import Settings
from .calls import Calls
from .stream import RemoteStream


@dataclass
class RemoteNamedModel:
    calls: Calls
    name: str
    description: Description
    lanes: int = 0

    def with_lanes(self, lanes: int) -> "RemoteNamedModel":
        return replace(self, lanes=lanes)

    def run(self, settings: Settings, request: Run) -> Sequence[Array]:
        return self.calls.send(settings, settings.started(), self._named(request)).outputs

    def bench(self, settings: Settings, request: Bench) -> Result:
        assert isinstance(request.call, Run)
        request = replace(request, call=self._named(request.call))
        return self.calls.send(settings, settings.started(), request)

    def open_stream(self, settings: Settings, request: Open) -> RemoteStream:
        connection, outline_id = self.calls.connection, self.description.outline_id
        opening = Open(request.state, model_name=self.name, outline_id=outline_id, lanes=self.lanes)
        make = partial(RemoteStream, connection, settings, opening, lambda result: None)
        return connection.attempt(settings, settings.started(), make)

    def close(self, settings: Settings) -> None:
        pass

    def _named(self, run: Run) -> Run:
        data = run.x, run.state, run.lengths, run.more_inputs
        return Run(*data, model_name=self.name, outline_id=self.description.outline_id)
