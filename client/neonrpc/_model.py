"""Models that stay on a device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ._arguments import options
from ._arguments.tensors import as_tensor
from ._contract import layers
from ._contract.errors import LimitExceeded, refuse
from ._contract.parts import check_model
from ._contract.requests import MAX_LENGTHS, MAX_NAME, Bench, Run
from ._contract.tensors import Array
from ._contract.transport import ModelTransport, Settings, Transport
from ._layers.layer import GraphPart, Layer
from ._layers.saved import SavedLayer
from ._report import Report, make_report
from ._runtime.ports import Inputs, Ports
from ._runtime.residents import Residents
from ._runtime.state import StateLayout
from ._stream import Stream


def _name(layer: Layer, given: object) -> str:
    """Empty if it is left to the device."""
    if given is None and isinstance(layer, SavedLayer):
        return options.text("name", layer.name)[:MAX_NAME]
    if given is None:
        files = (part.name for part in layer._parts if isinstance(part, GraphPart))
        return options.text("name", next(filter(None, files), ""))[:MAX_NAME]
    if not 0 < len(name := options.text("name", given)) <= MAX_NAME:
        raise refuse("name", given, f"1 to {MAX_NAME} characters")
    return name


def _lengths(given: Any, x: Array) -> tuple[int, ...]:
    if hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0 and len(given) > MAX_LENGTHS:
        raise LimitExceeded(f"lengths has {len(given)} entries; the limit is {MAX_LENGTHS}")
    lengths = options.several("lengths", given, options.integer)
    if not lengths and x.size:  # the wire cannot tell it from None
        raise refuse("lengths", given, "a length for each sequence")
    return lengths


class Model:
    """What `Device.load` returns. If the server drops it, the next call sends it again."""

    def __init__(
        self,
        transport: Transport,
        settings: Settings,
        layer: Layer,
        name: str | None,
        precision: str,
        arithmetic: str,
        on_device: Callable[[int], ModelTransport] | None = None,
    ) -> None:
        """`on_device` gives the model for a number of lanes, if the device has it already."""
        self._transport, self._settings = transport, settings
        label = _name(layer, name)
        self._title = repr(label) if label else type(layer).__name__
        self._ports, self._layout = Ports(layer), StateLayout(layer)
        self._is_plain = self._ports.is_plain
        self._precision = precision = options.choice("precision", precision, layers.PRECISIONS)
        self._arithmetic = arithmetic = options.choice("arithmetic", arithmetic, layers.ARITHMETICS)

        def load(parts: tuple[layers.Layer, ...], lanes: int) -> ModelTransport:
            if on_device:
                return on_device(lanes)
            description = layers.Model(parts, lanes, precision, arithmetic)
            check_model(description)
            return transport.load(settings, description, label)

        self._residents = Residents(transport, settings, layer._parts, load)

    def __call__(self, x: Inputs, state: Any = None, lengths: Sequence[int] | None = None) -> Any:
        """Return y, or (y, state) if the model has state.

        A recurrent layer takes [time, batch, features] or [time, features]. `lengths` gives each
        sequence's own number of steps; y is zero beyond it. A graph also takes a dict by name.
        """
        request = Run(as_tensor("x", x, True)) if self._is_plain else self._request(x)
        if state is not None:
            request.state = self._layout.flatten(state)
        if lengths is not None:
            request.lengths = _lengths(lengths, request.x)
        outputs = (self._residents.only or self._resident(request)).run(self._settings, request)
        y = outputs[0] if self._is_plain else self._ports.present(x, outputs)
        return (y, self._layout.nest(outputs[self._ports.results :])) if self._layout.arrays else y

    def bench(self, x: Inputs, *, seconds: float = 1.0, threads: int | None = None) -> Report:
        """Time the model on the device itself, after a warm-up; a chain also layer by layer."""
        run = self._request(x)
        request = Bench(
            run,
            options.number("seconds", seconds),
            options.optional(options.integer, "threads", threads),
        )
        resident = self._resident(run)
        result = resident.bench(self._settings, request)
        info, call = (
            self._transport.info(self._settings),
            partial(resident.run, self._settings, run),
        )
        return make_report(info, result, run, call, self._precision, self._arithmetic)

    def stream(self, state: Any = None, *, lanes: int | None = None) -> Stream:
        """Open a stream that starts from `state`, or the initial one. Use it in a `with` block.

        With `lanes`, it carries that many independent sources. Inputs, outputs and state gain a
        leading axis of them; for a GRU or an LSTM it is the batch axis.
        """
        self._residents.check_not_closed()
        count = options.optional(options.integer, "lanes", lanes)
        if count is not None and count < 1:
            raise refuse("lanes", lanes, "a positive number")
        return Stream(
            self._residents,
            self._settings,
            self._ports,
            self._layout,
            count or 0,
            state,
        )

    def close(self) -> None:
        """Let the device free the model. Streams that are open carry on."""
        self._residents.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<neonrpc.Model {self._title} on {self._transport}>"

    def _request(self, x: Inputs) -> Run:
        inputs = self._ports.read("x", x)
        return Run(inputs[0], more_inputs=inputs[1:])

    def _resident(self, request: Run) -> ModelTransport:
        return self._residents.for_shapes(
            self._residents.shapes_for((request.x, *request.more_inputs))
        )
