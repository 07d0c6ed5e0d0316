"""What later releases have added. A client looks for a feature before it relies on it."""

from collections.abc import Collection, Iterator

from .errors import Error
from .graph import Graph
from .layers import Conv2d, Model, Recurrent
from .operators import Reshape

# Each with the words for it in a message.
FEATURES = {
    "cell_curves": "this activation in a GRU or an LSTM",
    "conv_groups": "a Conv2d with groups or dilation",
    "graph": "ONNX graphs",
    "initial_state": "a stored initial state",
    "lanes": "lanes",
    "model_lookup": "asking for a model by its id",
    "precision": "float16 and int8 weights",
    "profile": "profiling a model",
    "reshape": "Reshape",
    "stateless_streams": "streaming a model without state",
}


def features_of(model: Model) -> Iterator[str]:
    if model.lanes:
        yield "lanes"
    if model.precision != "float32":
        yield "precision"
    for layer in model.layers:
        if isinstance(layer, Graph):
            yield "graph"
        if isinstance(layer, Reshape):
            yield "reshape"
        if isinstance(layer, Conv2d) and (layer.groups, layer.dilation) != (1, (1, 1)):
            yield "conv_groups"
        if isinstance(layer, Recurrent) and layer.initial_state:
            yield "initial_state"
        if isinstance(layer, Recurrent) and any(cell.curves for cell in layer.cells):
            yield "cell_curves"


def require(server: str, offered: Collection[str], needed: Collection[str]) -> None:
    missing = [FEATURES[name] for name in sorted(needed) if name not in offered]
    if missing:
        raise Error(f"the server at {server} is too old for {' and '.join(missing)}; upgrade it")
