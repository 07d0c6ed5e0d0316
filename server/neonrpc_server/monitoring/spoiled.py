"""Which models give NaNs or infinities now, as opposed to having once given some."""

from ..engine.outcome import Outcome

_NEWS_SECONDS = 60
_MIXED_SECONDS = 2  # a sound stream beside a spoiled one must not make the status flicker


class Spoiled:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], float] = {}  # by model and precision

    def enter(self, outcome: Outcome, ended: float) -> None:
        model = outcome.model, outcome.precision
        if not outcome.is_finite:
            self._latest[model] = ended
        elif model in self._latest and outcome.code == "OK":
            is_step = outcome.kernel == "stream" and not outcome.is_reset
            if not is_step or ended - self._latest[model] > _MIXED_SECONDS:
                del self._latest[model]

    def forget(self, model: str) -> None:
        self._latest = {key: ended for key, ended in self._latest.items() if key[0] != model}

    def models(self, now: float) -> set[tuple[str, str]]:
        return {model for model, ended in self._latest.items() if now - ended < _NEWS_SECONDS}
