"""Runs a file on a board and in onnxruntime, frame by frame, each with its own state."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._contract.errors import Error, InvalidArgument, LimitExceeded
from .._contract.tensors import FLOAT16, Array
from .._device import Device
from .._layers.graph import Graph
from .._model import Model
from .decisions import Decisions, Doubt, is_exact
from .expected import Expected, Miss
from .first_fault import Fault, first_fault, run_cut
from .frames import Frame, candidate_frames
from .onnx_graphs import needed_for
from .onnx_reference import Reference
from .rounding import Runs, nth_run

_FRAMES_WITH_STATE = 32


class Trace(NamedTuple):
    """A board's run."""

    results: dict[str, list[Array]]  # outputs and next states by the file's names, in each frame
    feeds: list[Frame]  # with the state before each frame


class Judgement(NamedTuple):
    miss: Miss  # the worst
    is_noise: bool
    doubt: Doubt
    first_wrong: tuple[int, str] | None  # a frame, and this tensor or a decider before it


class _Expectation(NamedTuple):
    runs: list[Runs]  # in each frame
    doubt: Doubt
    wrong_decider: tuple[int, str] | None


class ModelCheck:
    def __init__(self, proto: Any, graph: Graph, given: Mapping[str, Array]) -> None:
        """The graph's shapes are fixed. `given` has frames for some of its inputs."""
        ports, fixed = graph._part.importer.ports, graph._part.fixed
        assert fixed
        self._feedback, self.followed = ports.feedback, 0
        self._names = dict.fromkeys([*ports.outputs, *ports.feedback.values()])
        self._start = {
            each.name: ports.initial.get(each.name, np.zeros(each.shape, each.dtype))
            for each in fixed.states
        }
        candidates = candidate_frames(fixed, given, _FRAMES_WITH_STATE if ports.feedback else 1)
        tried, errors = list[tuple[bool, list[Frame]]](), []
        for frames in candidates:
            try:
                if not tried:
                    self._reference = Reference(proto, frames[0] | self._start, ports.constants)
                tried.append(self._try(frames, may_stop=not given))
            except Error as error:
                errors.append(error)
            if tried and tried[-1][0] and len(tried[-1][1]) == len(frames):
                break
        if not tried:
            raise errors[-1]
        self.is_finite, self.frames = max(tried, key=lambda each: (each[0], len(each[1])))

    def _try(self, frames: list[Frame], may_stop: bool) -> tuple[bool, list[Frame]]:
        """Whether the results are finite, and the frames before a counter leaves its table."""
        state, is_finite = self._start, True
        for index, frame in enumerate(frames):
            try:
                results = self._reference.plain(frame | state, self._names)
            except Error:
                if index and may_stop:
                    return is_finite, frames[:index]
                raise
            is_finite &= all(np.isfinite(y).all() for y in results.values())
            state = {name: results[source] for name, source in self._feedback.items()}
        return is_finite, frames

    def run(self, model: Model) -> Trace:
        results, feeds = [], []
        with model.stream() as stream:
            state = stream.state
            for frame in self.frames:
                feeds.append(frame | state)
                outputs, state = stream.step(frame), stream.state
                results.append(outputs | {self._feedback[name]: y for name, y in state.items()})
        return Trace({name: [each[name] for each in results] for name in self._names}, feeds)

    def judge(self, device: Device, trace: Trace) -> dict[str, Judgement]:
        boards = self._deciders(device, trace.feeds)
        self.followed = len(self._reference.deciders) if boards[0] else 0
        expected = self._expect(trace, boards)
        judgements = {name: _judge(name, e, trace.results[name]) for name, e in expected.items()}
        # With more outputs a model may be compiled otherwise, and then may decide a tie otherwise.
        if self.followed and (
            unexplained := [
                name
                for name, each in expected.items()
                if judgements[name].first_wrong
                and not _judge(name, each, [board[name] for board in boards]).first_wrong
            ]
        ):
            unguided = self._expect(trace, [{}] * len(boards))
            for name in unexplained:
                judgements[name] = _judge(name, unguided[name], trace.results[name])
        return judgements

    def _deciders(self, device: Device, feeds: Sequence[Frame]) -> list[Frame]:
        """With the results. The frames are empty if there are none, or they cannot be had."""
        if deciders := self._reference.deciders:
            with suppress(InvalidArgument, LimitExceeded):
                return list(run_cut(device, self._reference, self._names | deciders, feeds))
        return [{} for _ in feeds]

    def _expect(self, trace: Trace, boards: Sequence[Frame]) -> dict[str, _Expectation]:
        reference, results, wrong = self._reference, [], []
        state, doubts = reference.noisy(self._start), dict[str, Doubt]()
        worst = dict.fromkeys(self._names, Doubt.NONE)
        for index, (feeds, board) in enumerate(zip(trace.feeds, boards, strict=True)):
            # Rounding state to float16 is a decision too.
            taken = {n: x for n, x in feeds.items() if n not in state or x.dtype == FLOAT16}
            decisions = Decisions(board, doubts)
            results.append(dict(reference.run(state | reference.noisy(taken), worst, decisions)))
            wrong += [(index, name) for name in decisions.wrong]
            worst = {n: max(d, decisions.doubts.get(n, Doubt.NONE)) for n, d in worst.items()}
            state = {name: results[-1][source] for name, source in self._feedback.items()}
            doubts = {name: worst[source] for name, source in self._feedback.items()}
        return {
            name: _Expectation([each[name] for each in results], doubt, self._before(name, wrong))
            for name, doubt in worst.items()
        }

    def _before(self, name: str, wrong: Sequence[tuple[int, str]]) -> tuple[int, str] | None:
        nodes = needed_for([name], self._reference.model.graph.node) if wrong else []
        sources = {tensor for node in nodes for tensor in (*node.input, *node.output)}
        return next((each for each in wrong if each[1] in sources), None)

    def locate(self, device: Device, trace: Trace, frame: int, tensor: str) -> Fault | None:
        (board,) = self._deciders(device, trace.feeds[frame : frame + 1])
        return first_fault(device, self._reference, trace.feeds[frame], board, tensor)


def _joined(frames: Sequence[Array]) -> Array:
    """With an axis of time, or end to end if their lengths depend on data."""
    if len({each.shape for each in frames}) == 1:
        return np.stack(frames)
    return np.concatenate([each.ravel() for each in frames])


def _split(joined: Array, frames: Sequence[Array]) -> Iterator[Array]:
    parts = np.split(joined.ravel(), np.cumsum([each.size for each in frames])[:-1])
    return (part.reshape(each.shape) for part, each in zip(parts, frames, strict=True))


def _judge(name: str, expectation: _Expectation, got: Sequence[Array]) -> Judgement:
    runs, doubt, wrong_decider = expectation
    plain = nth_run(runs, 0)
    if doubt == Doubt.LENGTH:
        return Judgement(Miss(0, 0, ()), False, doubt, wrong_decider)
    joined = [_joined(nth_run(runs, index)) for index in range(max(map(len, runs)))]
    fits = [each.shape for each in got] == [each.shape for each in plain]
    if doubt == Doubt.TIE and fits and is_exact(plain[0]):
        whole = Expected.among(joined, _joined(got))
    else:
        whole = Expected.of(joined, is_quantised=doubt == Doubt.STEPS)
    if got[0].dtype == FLOAT16:
        whole = whole.in_float16()
    parts = zip(_split(whole.value, plain), _split(whole.bound, plain), got, strict=True)
    misses = [Expected(value, bound, False).miss(y) for value, bound, y in parts]
    first = next((index for index, miss in enumerate(misses) if miss.is_wrong), None)
    miss = whole.miss(_joined(got)) if fits else Miss(np.inf, 0, ())
    miss = miss._replace(at=miss.at[1:])
    own = (first or 0, name) if miss.is_wrong else None
    first_wrong = min(filter(None, (wrong_decider, own)), key=lambda each: each[0], default=None)
    return Judgement(miss, whole.is_noise, doubt, first_wrong)


def largest_change(before: Sequence[Array], after: Sequence[Array]) -> float:
    """Of floats, as a share of the channel's largest. Of others, the share that changed."""
    if [each.shape for each in before] != [each.shape for each in after]:
        return 1.0
    old, new = _joined(before), _joined(after)
    if old.dtype.kind != "f":
        return float((old != new).sum() / max(old.size, 1))
    return Expected.of([old]).largest_error(new)
