"""Runs a file on a board and in onnxruntime, frame by frame, each with its own state."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._contract.tensors import FLOAT32, Array
from .._device import Device
from .._layers.graph import Graph
from .first_fault import Fault, first_fault
from .frames import Frame, fill_frames
from .onnx_reference import BOUND, Reference, error_of, largest

_FRAMES_WITH_STATE = 32


class Trace(NamedTuple):
    """One side's run."""

    results: list[Frame]  # for each frame, its outputs and next state by the file's names
    states: list[Frame]  # before each frame


class ModelCheck:
    def __init__(self, proto: Any, graph: Graph, given: Mapping[str, Array]) -> None:
        """The graph's shapes are fixed. `given` has frames for some of its inputs."""
        self._proto, self._graph = proto, graph
        self._ports = ports = graph._part.importer.ports
        self.names = list(dict.fromkeys([*ports.outputs, *ports.feedback.values()]))
        reference = Reference(proto, self.names)
        # Noise below zero would leave nothing to compare after a logarithm or a root.
        for positive in (False, True):
            count = _FRAMES_WITH_STATE if ports.feedback else 1
            self.frames = fill_frames(ports.fed, given, count, positive)
            self._expected = list(self._answers(reference))
            self.is_finite = all(np.isfinite(y).all() for e in self._expected for y in e.values())
            if self.is_finite:
                break
        self._scales = {n: largest([each[n] for each in self._expected]) for n in self.names}

    def _answers(self, reference: Reference) -> Iterator[Frame]:
        ports, fixed = self._ports, self._graph._part.fixed
        assert fixed
        state = {
            s.name: ports.initial.get(s.name, np.zeros(s.shape, FLOAT32)) for s in fixed.states
        }
        for frame in self.frames:
            results = reference(frame | state | ports.constants)
            state = {name: results[source] for name, source in ports.feedback.items()}
            yield results

    def run(self, device: Device, precision: str) -> Trace:
        trace, feedback = Trace([], []), self._ports.feedback
        with device.load(self._graph, precision=precision) as model, model.stream() as stream:
            state = stream.state
            for frame in self.frames:
                trace.states.append(state)
                outputs, state = stream.step(frame), stream.state
                trace.results.append(outputs | {feedback[n]: array for n, array in state.items()})
        return trace

    def errors(self, trace: Trace) -> dict[str, Sequence[float]]:
        """For each output, each frame's, as a share of its largest value in any frame."""
        pairs = list(zip(trace.results, self._expected, strict=True))
        return {
            name: [error_of(got[name], expected[name], scale) for got, expected in pairs]
            for name, scale in self._scales.items()
        }

    def locate(self, device: Device, trace: Trace) -> tuple[int, Fault | None]:
        """The first frame that is wrong, and the first node that is wrong in it."""
        errors = self.errors(trace)
        frame, name = next(
            (index, name)
            for index in range(len(self.frames))
            for name in self.names
            if errors[name][index] > BOUND
        )
        feeds = self.frames[frame] | trace.states[frame]
        return frame, first_fault(device, self._proto, feeds, self._ports.constants, name)
