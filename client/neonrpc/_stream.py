"""Streams, whose state stays on the device."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ._arguments import options
from ._contract.errors import Error, InvalidArgument, StateLost, refuse
from ._contract.parts import check_parts
from ._contract.requests import Feed, Open, ReadState, Reset
from ._contract.tensors import Array, Shape
from ._contract.transport import PipelinedStream, Settings, StreamTransport
from ._runtime.pipeline import FORKED, Pipeline, Posted, Prepared
from ._runtime.ports import Inputs, Ports
from ._runtime.residents import Residents
from ._runtime.state import StateLayout

_WIDEST_WINDOW = 1024


class Stream:
    """A model whose state stays on the device. If it breaks, it raises StateLost."""

    def __init__(
        self,
        residents: Residents,
        settings: Settings,
        ports: Ports,
        layout: StateLayout,
        lanes: int,
        state: Any,
    ) -> None:
        self._residents, self._settings, self._ports, self._layout = (
            residents,
            settings,
            ports,
            layout,
        )
        self._has_time, self._lanes = residents.has_time, lanes
        self._lock = threading.Lock()
        self._why_ended = ""
        self._process = os.getpid()
        self._series = 1  # once a map's frame is refused, the server takes no more of that series
        self._pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()
        self._finalize: Callable[[], object] = lambda: None
        # A graph with open shapes waits for its first frame, and holds its state here until then.
        self._transport: StreamTransport | None = None
        self._shapes: tuple[Shape, ...] = ()
        self._waiting = [Reset(tuple(array.copy() for array in layout.flatten(state)))]
        if not residents.is_open:
            self._transport_for(())

    def step(self, frame: Inputs) -> Any:
        """Advance by one frame: a graph's input, or [features] or [batch, features] for a layer."""
        inputs = self._ports.read("frame", frame)
        try:
            outputs = self._feed([x[None] for x in inputs] if inputs[1:] else (inputs[0][None],))
        except InvalidArgument as error:
            raise self._as_a_step(error, inputs) from None
        if len(outputs) == 1 and type(frame) is np.ndarray:
            return outputs[0][0, ...]
        return self._ports.present(frame, [y[0, ...] for y in outputs])

    def feed(self, frames: Inputs) -> Any:
        """Advance by many frames, along the first axis, in one message."""
        inputs = self._ports.read("frames", frames)
        if self._residents.takes_samples and inputs[0].ndim == (2 if self._lanes else 1):
            return self.step(inputs[0])  # samples are their own axis of time
        return self._ports.present(frames, self._feed(inputs))

    def map(self, frames: Iterable[Inputs], window: int = 8) -> Iterator[Any]:
        """Step through any iterable with up to `window` steps in flight; results come in order.

        If you stop early, the state is that after all the frames that were taken from the iterable.
        The stream's next use waits for a frame that was still to come, or raises StateLost.
        """
        pipeline = self._pipeline(frames, window)
        return (
            pipeline.results() if self._residents.is_pipelined else (self.step(x) for x in frames)
        )

    @property
    def state(self) -> Any:
        """A copy of the current state."""
        self._catch_up()
        if self._transport:
            return self._layout.nest(self._transport.send(self._settings, ReadState()))
        if self._layout.arrays and (self._waiting[1:] or not self._waiting[0].state):
            raise InvalidArgument(
                "the state has no shape until the first frame; give shapes= to from_onnx"
            )
        return self._layout.nest([array.copy() for array in self._waiting[0].state])

    def reset(self, state: Any = None, *, lanes: Sequence[int] | None = None) -> None:
        """Start again from `state`, or from the initial one. `lanes` resets only those."""
        arrays, chosen = self._layout.flatten(state), self._chosen(lanes)
        self._catch_up()
        if chosen:
            check_parts(Reset(arrays, chosen))
        elif lanes is not None:
            return
        if self._transport:
            self._transport.send(self._settings, Reset(arrays, chosen))
            return
        copies = tuple(array.copy() for array in arrays)
        self._waiting = [*self._waiting, Reset(copies, chosen)] if chosen else [Reset(copies)]

    def close(self) -> None:
        """Free the state on the device."""
        self._end("the stream is closed")

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _end(self, why: str) -> None:
        self._why_ended = self._why_ended or why
        self._finalize()

    def _lose(self, why: str) -> None:
        self._end(f"the stream has lost its state: {why}")

    def _check_not_ended(self) -> None:
        if self._why_ended:
            raise StateLost(self._why_ended)

    def _catch_up(self) -> None:
        """Comes before each use, so that the state is what the caller has been promised."""
        if self._residents.is_pipelined:  # a child's copy of a local stream is its own
            if self._process != os.getpid():
                raise StateLost(FORKED)
            if self._pipelines and not self._why_ended:
                for pipeline in [each for each in self._pipelines if each.stopped]:
                    pipeline.finish()
        self._check_not_ended()

    def _chosen(self, lanes: Any) -> tuple[int, ...]:
        if lanes is None:
            return ()
        if not self._lanes:
            raise InvalidArgument("lanes was given, but the stream was opened without lanes=")
        chosen = options.several("lanes", lanes, options.integer)
        is_mask = np.asarray(lanes).dtype == bool
        if is_mask or not all(0 <= lane < self._lanes for lane in chosen):
            raise refuse("lanes", lanes, f"numbers from 0 to {self._lanes - 1}")
        return chosen

    def _as_a_step(self, error: InvalidArgument, inputs: Sequence[Array]) -> InvalidArgument:
        if not self._has_time:
            return error
        return InvalidArgument(f"frame has shape {inputs[0].shape}; as one time step, {error}")

    def _pipeline(self, frames: Iterable[Inputs], window: int) -> Pipeline:
        if not 1 <= (size := options.integer("window", window)) <= _WIDEST_WINDOW:
            raise refuse("window", window, f"1 to {_WIDEST_WINDOW} steps")
        is_iterable = hasattr(frames, "__iter__") or hasattr(frames, "__getitem__")
        if isinstance(frames, Mapping) or not is_iterable:
            raise refuse("frames", type(frames), "an iterable of frames")
        self._catch_up()
        pipeline = Pipeline(frames, size, partial(self._prepare, self._series), self._lose)
        self._pipelines.add(pipeline)
        return pipeline

    def _prepare(self, series: int, frame: Inputs) -> Prepared:
        inputs = self._ports.read("frame", frame)
        timed = [x[None] for x in inputs]

        def post() -> Posted:
            transport = cast(PipelinedStream, self._transport_for(timed))
            reply = transport.post(self._settings, Feed(timed[0], tuple(timed[1:]), series))

            def result() -> Any:
                try:
                    return self._ports.present(frame, [y[0, ...] for y in reply()])
                except Error as error:
                    self._series = max(self._series, series + 1)
                    if isinstance(error, InvalidArgument):
                        raise self._as_a_step(error, inputs) from None
                    raise

            return result

        if self._residents.takes_jpeg:  # a file is refused for its values, whatever its length
            return Prepared(self._shapes_for(timed), post)
        return Prepared([x.shape for x in inputs], post)

    def _shapes_for(self, inputs: Sequence[Array]) -> tuple[Shape, ...]:
        lead = (1,) if self._has_time else ()
        return self._residents.shapes_for(inputs, 2 if self._lanes else 1, lead)

    def _feed(self, inputs: Sequence[Array]) -> Sequence[Array]:
        self._catch_up()
        transport = self._transport
        if transport is None or self._residents.is_open:
            transport = self._transport_for(inputs)
        return transport.send(self._settings, Feed(inputs[0], tuple(inputs[1:])))

    def _transport_for(self, inputs: Sequence[Array]) -> StreamTransport:
        """Frames of a new shape move the state to the graph for that shape, if it fits there."""
        shapes = self._shapes_for(inputs)
        with self._lock:
            self._check_not_ended()
            old = self._transport
            if old and shapes == self._shapes:
                return old
            start, *resets = (
                [Reset(tuple(old.send(self._settings, ReadState())))] if old else self._waiting
            )
            new = self._residents.open_stream(shapes, self._lanes, Open(start.state))
            self._finalize()
            self._finalize = weakref.finalize(self, new.close)
            self._transport, self._shapes, self._waiting = new, shapes, []
            for reset in resets:
                new.send(self._settings, reset)
            return new
