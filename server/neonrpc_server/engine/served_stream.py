"""A stream on a server: its state, and its share of the budget."""

from itertools import count

from .budget import Grant
from .outcome import Outcome
from .service import Service
from .session import Session

# An open stream holds this much for its steps, so that small ones never wait behind other calls.
STEP_ALLOWANCE = 256 << 10
_STREAM_NUMBERS = count(1)


class ServedStream:
    def __init__(self, service: Service) -> None:
        service.budget.open_stream()
        self._budget, self._listener = service.budget, service.listener
        self.session, self.name, self.precision = Session(service.budget.limits), "", ""
        self.grant, self.number = Grant(0, is_stream=True), next(_STREAM_NUMBERS)
        self.is_finite = True  # as its last step left it

    def report_idle(self) -> None:
        self._listener.record(
            Outcome("stream", self.name, "ABORTED", "idle", precision=self.precision)
        )

    def recover(self) -> None:
        """Says so, if what is now gone held a NaN."""
        if not self.is_finite:
            self._listener.record(
                Outcome(
                    "stream", self.name, precision=self.precision, stream=self.number, is_reset=True
                )
            )
        self.is_finite = True

    def settle(self) -> None:
        grant, size = self.grant, STEP_ALLOWANCE + self.session.state_bytes
        assert grant.resident
        if grant.size != size or grant.resident.counted is not grant.resident.model.footprint:
            self._budget.resize(grant, size)

    def close(self) -> None:
        self.recover()
        self.session.state = ()
        self._budget.release(self.grant)
        self._budget.close_stream()
