"""Times one model on a board, frame by frame, and finds how many lanes of it keep up."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._contract.errors import Error, LimitExceeded
from .._contract.requests import Bench
from .._contract.results import Benchmark, Timed
from .._contract.sizes import format_size
from .._contract.tensors import Array, Shape
from .._model import Model
from .._report import benchmark_of, describe_shapes, round_trip
from .calls import as_argument, as_results

MOST_MISSED = 0.01
LONGEST_CALL = 10.0  # seconds: the server's limit on one benchmark
_LANE_TRIALS = 7
_A_MOMENT = 1e-6  # seconds: the server then runs one frame


@dataclass(frozen=True)
class Profile:
    """Times are in seconds."""

    lanes: int  # 0 without them
    period: float  # 0 if it is not paced
    computing: Array  # for each frame
    since_due: Array
    benchmark: Benchmark

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.computing, percent, method="inverted_cdf"))

    @property
    def missed(self) -> int:
        return int((self.since_due > self.period).sum())

    @property
    def keeps_up(self) -> bool:
        return self.missed <= MOST_MISSED * len(self.since_due)


class Profiler:
    def __init__(self, model: Model, frame: Mapping[str, Array], period: float = 0) -> None:
        self._model, self._frame, self._period = model, frame, period

    def _frame_of(self, lanes: int) -> dict[str, Array]:
        lead = (lanes,) if lanes else ()
        return {name: np.broadcast_to(x, lead + x.shape) for name, x in self._frame.items()}

    def measure(self, seconds: float, threads: int | None, lanes: int) -> Profile:
        model, period = self._model, self._period
        frame = self._frame_of(lanes)
        if model._residents.has_time:  # a recurrent layer's call takes a sequence
            frame = {name: x[None] for name, x in frame.items()}
        run, resident = model._request(as_argument(frame)), model._residents.for_shapes((), lanes)
        timeout = model._settings.timeout
        settings = replace(model._settings, timeout=timeout and timeout + LONGEST_CALL)
        calls = math.ceil(seconds / LONGEST_CALL)
        request = Bench(run, max(seconds / calls, period), threads, True, period)
        results = [resident.bench(settings, request) for _ in range(calls)]
        if any(len(result.outputs) != 2 for result in results):
            raise Error("the server's reply has no profile")
        computing, since_due = map(np.concatenate, zip(*(r.outputs for r in results), strict=True))
        benchmark = replace(benchmark_of(results[-1]), before=benchmark_of(results[0]).before)
        if model._residents.takes_jpeg:
            steps = tuple(map(self._from_the_file, benchmark.measurements))
            benchmark = replace(benchmark, measurements=steps)
        return Profile(lanes, period, computing, since_due, benchmark)

    def _from_the_file(self, step: Timed) -> Timed:
        """The board's program starts at the pixels, but its time for Decode starts at the JPEG."""
        if step.operator != "decode":
            return step
        (file,) = self._frame.values()
        return replace(step, shapes=f"{file.size} -> {step.shapes.partition(' -> ')[2]}")

    def scores_shape(self) -> Shape | None:
        """Of what reaches the Detections or the TopK that ends the chain, if its step is listed."""
        for step in self.measure(_A_MOMENT, None, 0).benchmark.measurements:
            if step.operator in ("detections", "top_k"):
                return tuple(map(int, step.shapes.partition(" -> ")[0].split("x")))
        return None

    def resident_bytes(self, lanes: int = 0) -> int:
        return self.measure(_A_MOMENT, None, lanes).benchmark.resident_bytes

    def arithmetic(self) -> str:
        return self.measure(_A_MOMENT, None, 0).benchmark.arithmetic

    def step_from_here(self, lanes: int) -> tuple[float, str]:
        """The round trip of a step, and its shapes."""
        frame = {name: x.copy() for name, x in self._frame_of(lanes).items()}
        with self._model.stream(lanes=lanes or None) as stream:
            step = partial(stream.step, as_argument(frame))
            shapes = describe_shapes(frame.values(), as_results(step()))
            return round_trip(step), shapes


def describe_saving(precision: str, resident_bytes: int, at_float32: int) -> str:
    """Which weights a precision reaches is the server's choice, which shows in its memory."""
    if resident_bytes >= at_float32:
        return f"{precision} changed no weight of this model, so it gains nothing."
    before, after = format_size(at_float32), format_size(resident_bytes)
    return f"{precision} takes the resident memory from {before} to {after}."


def most_lanes(measure: Callable[[int], Profile], first: Profile, limit: int) -> int:
    """The most that were seen to keep up, to within a tenth."""
    fit, fail, lanes = 0, limit + 1, first.lanes
    tried: Profile | None = first
    costs = [(0, 0.0)]  # lanes, and their seconds
    for trials_left in reversed(range(_LANE_TRIALS)):
        fit, fail = (lanes, fail) if tried and tried.keeps_up else (fit, lanes)
        next_up = min(fit + fit // 10 + 1, limit)
        if next_up >= fail or fit == limit or not trials_left:
            break
        costs += [(lanes, tried.percentile(50))] if tried else []
        (a, a_seconds), (b, b_seconds) = costs[-2:]
        each = max((b_seconds - a_seconds) / (b - a), b_seconds / b / 100)
        lanes = min(max(int(b + (0.9 * first.period - b_seconds) / each), next_up), limit)
        if fail <= limit and lanes > 0.9 * fail:  # the line misleads
            lanes = (fit + fail) // 2
        try:
            tried = measure(lanes)
        except LimitExceeded:
            tried = None
    return fit
