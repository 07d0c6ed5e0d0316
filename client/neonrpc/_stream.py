"""Streams, whose state stays on the device."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ._contract.errors import InvalidArgument, StateLost
from ._contract.requests import Feed, Open, ReadState, Reset
from ._contract.tensors import Array, Shape
from ._contract.transport import Settings, StreamTransport
from ._ports import Inputs, Ports
from ._residents import Residents
from ._state import StateLayout


class Stream:
    """A model whose state stays on the device. If it breaks, it raises StateLost."""

    def __init__(
        self,
        residents: Residents,
        settings: Settings,
        ports: Ports,
        layout: StateLayout,
        is_recurrent: bool,
        state: Any,
    ) -> None:
        self._residents, self._settings, self._ports, self._layout = (
            residents,
            settings,
            ports,
            layout,
        )
        self._is_recurrent = is_recurrent
        self._lock = threading.Lock()
        self._closed = False
        self._finalize: Callable[[], object] = lambda: None
        # A graph with open shapes waits for its first frame, and holds its state here until then.
        self._transport: StreamTransport | None = None
        self._shapes: tuple[Shape, ...] = ()
        self._waiting_state = tuple(array.copy() for array in layout.flatten(state))
        if not residents.is_open:
            self._open(())

    def step(self, frame: Inputs) -> Any:
        """Advance by one frame: a graph's input, or [features] or [batch, features] for a layer."""
        inputs = self._ports.read("frame", frame)
        try:
            outputs = self._feed([x[None] for x in inputs])
        except InvalidArgument as error:
            if not self._is_recurrent:
                raise
            raise InvalidArgument(
                f"frame has shape {inputs[0].shape}; as one time step, {error}"
            ) from None
        return self._ports.present(frame, [y[0, ...] for y in outputs])

    def feed(self, frames: Inputs) -> Any:
        """Advance by many frames, along the first axis, in one message."""
        return self._ports.present(frames, self._feed(self._ports.read("frames", frames)))

    @property
    def state(self) -> Any:
        """A copy of the current state."""
        if self._transport:
            return self._layout.nest(self._transport.send(self._settings, ReadState()))
        self._check_not_closed()
        if not self._waiting_state and self._layout.arrays:
            raise InvalidArgument(
                "the state has no shape until the first frame; give shapes= to from_onnx"
            )
        return self._layout.nest([array.copy() for array in self._waiting_state])

    def reset(self, state: Any = None) -> None:
        """Start again from `state`, or from the initial one."""
        arrays = self._layout.flatten(state)
        if self._transport:
            self._transport.send(self._settings, Reset(arrays))
        else:
            self._check_not_closed()
            self._waiting_state = tuple(array.copy() for array in arrays)

    def close(self) -> None:
        """Free the state on the device."""
        self._closed = True
        self._finalize()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_not_closed(self) -> None:
        if self._closed:
            raise StateLost("the stream is closed")

    def _feed(self, inputs: Sequence[Array]) -> Sequence[Array]:
        transport = self._transport
        if transport is None or self._residents.is_open:
            transport = self._open(tuple((1,) * self._is_recurrent + x.shape[1:] for x in inputs))
        return transport.send(self._settings, Feed(inputs[0], tuple(inputs[1:])))

    def _open(self, shapes: tuple[Shape, ...]) -> StreamTransport:
        """Frames of a new shape move the state to the graph for that shape, if it fits there."""
        with self._lock:
            old = self._transport
            if old and shapes == self._shapes:
                return old
            self._check_not_closed()
            state = tuple(old.send(self._settings, ReadState())) if old else self._waiting_state
            new = self._residents.for_shapes(shapes).open_stream(self._settings, Open(state))
            self._finalize()
            self._finalize = weakref.finalize(self, new.close)
            self._transport, self._shapes, self._waiting_state = new, shapes, ()
            return new
