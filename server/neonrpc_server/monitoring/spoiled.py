"""Which models give NaNs or infinities now, as opposed to having once given some."""

from ..engine.budget import Budget
from ..engine.outcome import Outcome

_CALL_SECONDS = 60  # a call leaves nothing behind, so its NaN is news only for a while

_Model = tuple[str, str]  # its name and precision


class Spoiled:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._streams: dict[int, tuple[_Model, float]] = {}  # with the time of the latest NaN
        self._calls: dict[_Model, float] = {}  # for each model whose latest call gave one

    def enter(self, outcome: Outcome, ended: float) -> None:
        model = outcome.model, outcome.precision
        if not outcome.is_finite:
            if outcome.stream:
                self._streams[outcome.stream] = model, ended
            else:
                self._calls[model] = ended
        elif outcome.code == "OK":  # a call that failed shows nothing either way
            if outcome.stream:
                self._streams.pop(outcome.stream, None)
            else:
                self._calls.pop(model, None)

    def expire(self, now: float) -> None:
        """A stream's last step may be recorded after its end, when no reset is left to come."""
        idle_limit = self._budget.limits.stream_idle_seconds
        for stream, (_, ended) in list(self._streams.items()):
            if not self._budget.streams or now - ended > idle_limit:
                del self._streams[stream]
        self._calls = {key: at for key, at in self._calls.items() if now - at < _CALL_SECONDS}

    def models(self) -> set[_Model]:
        return {model for model, _ in self._streams.values()}.union(self._calls)
