"""Models that stay on a device, and streams whose state does."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from . import _options as options
from ._errors import InvalidArgument
from ._layers.layer import Layer
from ._report import Report, make_report
from ._state import StateLayout
from ._tensors import Array, as_tensor
from ._transport import Info, ModelTransport, Settings, StreamTransport


class Model:
    """What `Device.load` returns. If the server drops it, the next call sends it again."""

    def __init__(
        self, transport: ModelTransport, settings: Settings, layer: Layer, info: Callable[[], Info]
    ) -> None:
        self._info = info
        self._transport = transport
        self._settings = settings
        self._layout = StateLayout(layer)

    def __call__(
        self, x: ArrayLike, state: Any = None, lengths: Sequence[int] | None = None
    ) -> Any:
        """Return y, or (y, state) if the model has a recurrent layer.

        A recurrent layer takes [time, batch, features] or [time, features]. `lengths` gives each
        sequence's own number of steps; y is zero beyond it.
        """
        tensor = as_tensor("x", x, True)
        counts = None if lengths is None else options.several("lengths", lengths, options.integer)
        if counts == [] and tensor.size:  # the wire cannot tell it from None
            raise options.refuse("lengths", lengths, "a length for each sequence")
        arrays = () if state is None else self._layout.flatten(state)
        outputs = self._transport.run(self._settings, tensor, arrays, counts or None)
        return (outputs[0], self._layout.nest(outputs[1:])) if len(outputs) > 1 else outputs[0]

    def bench(self, x: ArrayLike, *, seconds: float = 1.0, threads: int | None = None) -> Report:
        """Time the model on the device itself, after a warm-up; a chain also layer by layer."""
        tensor = as_tensor("x", x, True)
        benchmark = self._transport.bench(
            self._settings,
            tensor,
            options.number("seconds", seconds),
            options.optional(options.integer, "threads", threads),
        )
        return make_report(self._info(), benchmark, lambda: self(tensor))

    def stream(self, state: Any = None) -> "Stream":
        """Open a stream that starts from `state`, or from zeros. Use it in a `with` block."""
        transport = self._transport.open_stream(self._settings, self._layout.flatten(state))
        return Stream(transport, self._settings, self._layout)


class Stream:
    """A recurrent model whose state stays on the device. If it breaks, it raises StateLost."""

    def __init__(self, transport: StreamTransport, settings: Settings, layout: StateLayout) -> None:
        self._transport = transport
        self._settings = settings
        self._layout = layout
        self._finalize = weakref.finalize(self, transport.close)

    def step(self, frame: ArrayLike) -> Array:
        """Advance by one frame, which is [features] or [batch, features]."""
        x = as_tensor("frame", frame, True)
        try:
            y: Array = self._transport.send(self._settings, "feed", {"x": x[None]})[0][0]
        except InvalidArgument as error:
            raise InvalidArgument(f"frame has shape {x.shape}; as one time step, {error}") from None
        return y

    def feed(self, frames: ArrayLike) -> Array:
        """Advance by many frames, along the first axis, in one message."""
        return self._transport.send(
            self._settings, "feed", {"x": as_tensor("frames", frames, True)}
        )[0]

    @property
    def state(self) -> Any:
        """A copy of the current state."""
        return self._layout.nest(self._transport.send(self._settings, "read_state", {}))

    def reset(self, state: Any = None) -> None:
        """Start again from `state`, or from zeros."""
        self._transport.send(self._settings, "reset", {"state": self._layout.flatten(state)})

    def close(self) -> None:
        """Free the state on the device."""
        self._finalize()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
