"""Runs a file on a board and in onnxruntime, frame by frame, each with its own state."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._contract.tensors import FLOAT32, Array
from .._device import Device
from .._layers.graph import Graph
from .._model import Model
from .expected import Expected
from .first_fault import Fault, first_fault
from .frames import Frame, fill_frames
from .onnx_reference import Reference

_FRAMES_WITH_STATE = 32


class Trace(NamedTuple):
    """A board's run."""

    results: dict[str, Array]  # outputs and next states by the file's names, with an axis of time
    states: list[Frame]  # before each frame


class ModelCheck:
    def __init__(self, proto: Any, graph: Graph, given: Mapping[str, Array]) -> None:
        """The graph's shapes are fixed. `given` has frames for some of its inputs."""
        self._ports = ports = graph._part.importer.ports
        assert graph._part.fixed
        self._start = {
            each.name: ports.initial.get(each.name, np.zeros(each.shape, FLOAT32))
            for each in graph._part.fixed.states
        }
        count = _FRAMES_WITH_STATE if ports.feedback else 1
        self.frames = fill_frames(ports.fed, given, count)
        self._reference = Reference(proto, self.frames[0] | self._start, ports.constants)
        self.expected = self._expect()
        # Random values below zero leave nothing to compare after a logarithm or a root.
        if not self.is_finite and len(given) < len(ports.fed):
            self.frames = fill_frames(ports.fed, given, count, positive=True)
            self.expected = self._expect()

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(each.value).all() for each in self.expected.values())

    def _expect(self) -> dict[str, Expected]:
        reference, feedback, results = self._reference, self._ports.feedback, []
        names = dict.fromkeys([*self._ports.outputs, *feedback.values()])
        state = reference.noisy(self._start)
        for frame in self.frames:
            results.append(dict(reference.run(state | reference.noisy(frame), names)))
            state = {name: results[-1][source] for name, source in feedback.items()}
        return {name: Expected.of(list(np.stack([r[name] for r in results], 1))) for name in names}

    def run(self, model: Model) -> Trace:
        results, states, feedback = [], [], self._ports.feedback
        with model.stream() as stream:
            state = stream.state
            for frame in self.frames:
                states.append(state)
                outputs, state = stream.step(frame), stream.state
                results.append(outputs | {feedback[name]: array for name, array in state.items()})
        return Trace({name: np.stack([r[name] for r in results]) for name in self.expected}, states)

    def locate(self, device: Device, trace: Trace) -> tuple[int, Fault | None]:
        """The first frame that is wrong, and the first node that is wrong in it."""
        frame, name = next(
            (index, name)
            for index in range(len(self.frames))
            for name, (value, bound, is_noise) in self.expected.items()
            if Expected(value[index, ...], bound[index, ...], is_noise)
            .miss(trace.results[name][index, ...])
            .is_wrong
        )
        feeds = self.frames[frame] | trace.states[frame]
        return frame, first_fault(device, self._reference, feeds, name)
