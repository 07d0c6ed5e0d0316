"""What every layer is, and chains of them."""

from .. import _options as options
from .._errors import InvalidArgument
from .._transport import Fields


class Layer:
    """A description for `Device.load`. It holds its own copy of its weights."""

    _parts: list[Fields]  # the fields of a Layer message for each link of the chain


class Sequential(Layer):
    """Layers that run one after another in a single call."""

    def __init__(self, *layers: Layer) -> None:
        if not layers:
            raise InvalidArgument("Sequential needs at least one layer")
        for index, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                raise options.refuse(f"layer {index}", layer, "a neonrpc layer")
        self._parts = [part for layer in layers for part in layer._parts]
