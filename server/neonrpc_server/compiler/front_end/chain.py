"""Every model is a chain of layers. For each shape of input, all of them become one graph."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from neonrpc._contract import graph as wire
from neonrpc._contract import layers, operators
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.tensors import FLOAT32, INT32, DType, Shape, TensorType

from ...limits import MAX_CHAIN_LAYERS, MAX_LANES
from ..graph import ABSENT, Builder, Graph, Origin, Value, needed_for
from ..target import Target
from .builder import FrontEnd
from .graph_layer import GraphLayer
from .layers import (
    Conv2d,
    Crop,
    Cut,
    Dense,
    Expression,
    Flow,
    Interpolate,
    Layer,
    Reshape,
    Softmax,
    StateType,
    Transpose,
    widened,
)
from .recurrent import Recurrent

_LAYERS: dict[type, Callable[[FrontEnd, Any], Layer]] = {
    layers.Dense: Dense,
    layers.Conv2d: Conv2d,
    layers.Recurrent: Recurrent,
    layers.Crop: Crop,
    layers.Expression: Expression,
    operators.Resize: Interpolate,
    operators.Transpose: Transpose,
    operators.Reshape: Reshape,
    operators.Softmax: Softmax,
    wire.Graph: GraphLayer,
}


class Facts(NamedTuple):
    """What a chain's graph does not say of it."""

    states: Sequence[StateType]
    sequences: Sequence[Shape]  # the time and the batch at each recurrent layer
    unstreamable: str  # the first layer that works across the time axis, if any
    moved_bytes: Sequence[int]  # of each layer's input and output
    cuts: Sequence[Cut] = ()
    labels: Sequence[str] = ()  # of the inputs that are fed, for messages
    layer_shapes: Sequence[tuple[Shape, Shape]] = ()  # of each layer's input and output


class Chain:
    def __init__(self, builder: FrontEnd, model: layers.Model) -> None:
        """Adds the nodes that make its `constants`, which need a source before it is compiled."""
        parts, self.lanes = model.layers, model.lanes
        if len(parts) > MAX_CHAIN_LAYERS:
            raise LimitExceeded(
                f"the chain has {len(parts)} layers; the limit is {MAX_CHAIN_LAYERS}"
            )
        if not parts:
            raise InvalidArgument("layers must not be empty")
        if not 0 <= self.lanes <= MAX_LANES:
            raise LimitExceeded(f"lanes is {self.lanes}; the limit is {MAX_LANES}")
        kinds: list[Any] = [_LAYERS[type(part)] for part in parts]
        self._origins = [Origin(i, kind.name if parts[1:] else "") for i, kind in enumerate(kinds)]
        self.layers: list[Layer] = []
        for origin, kind, part in zip(self._origins, kinds, parts, strict=True):
            builder.origin = origin
            try:
                self.layers.append(kind(builder, part))
            except InvalidArgument as error:
                raise origin.blame(error) from None
        self._check_cuts()
        self._moves = [isinstance(part, layers.MOVERS) for part in parts]
        self.recurrent = [layer for layer in self.layers if isinstance(layer, Recurrent)]
        self.graphs = [layer for layer in self.layers if isinstance(layer, GraphLayer)]
        self.names = [
            layer.kind.partition("_")[0] if isinstance(layer, Recurrent) else layer.name
            for layer in self.layers
        ]
        self.constants = list(
            {each: None for layer in self.layers for each in layer.constants if each}
        )

    def _check_cuts(self) -> None:
        for origin, layer in zip(self._origins, self.layers, strict=True):
            for cut in layer.cuts:
                fault = f"{origin}the length of output {cut.name!r} depends on the data, so"
                if layer is not self.layers[-1]:
                    raise InvalidArgument(f"{fault} no layer can follow it")
                if self.lanes:
                    raise InvalidArgument(
                        f"{fault} lanes cannot share it; open a stream for each source"
                    )

    def input_dtype(self) -> DType:
        """The first graph's, if the layers before it keep that type."""
        if not self.graphs:
            return FLOAT32
        first = self.graphs[0]
        dtype, before = first.graph.inputs[0].dtype, self.layers[: self.layers.index(first)]
        return dtype if all(dtype in layer.dtypes for layer in before) else FLOAT32

    def states(self, batch: Shape) -> list[StateType]:
        """With the lanes, if it has any."""
        return self._with_lanes([state for layer in self.layers for state in layer.states(batch)])

    def _with_lanes(self, states: Sequence[StateType]) -> list[StateType]:
        lanes = (self.lanes,) if self.lanes else ()
        return [s if s.name is None else s._replace(shape=(*lanes, *s.shape)) for s in states]

    def graph(
        self, target: Target, types: Sequence[TensorType], lengths: int = 0
    ) -> tuple[Graph, Facts]:
        """The types are those of one lane, and so is the number of lengths."""
        builder, inputs = Builder(target), [Value(type_) for type_ in types]
        x, flow = (
            inputs[0],
            Flow(inputs[1:], Value(TensorType(INT32, (lengths,))) if lengths else ABSENT),
        )
        unstreamable, moved, shapes = "", [], []
        for origin, layer in zip(self._origins, self.layers, strict=True):
            if flow.more_outputs:
                raise InvalidArgument("a graph with several outputs must be the chain's last layer")
            builder.origin, before = origin, x
            try:
                if x.dtype not in layer.dtypes:
                    x = widened(builder, "x", x, FLOAT32)
                x = layer.build(builder, x, flow)
            except InvalidArgument as error:
                raise origin.blame(error) from None
            if not self._moves[origin.layer]:
                flow.is_computed = True
            if flow.more_inputs:
                raise InvalidArgument(f"the model takes one input, and was given {len(inputs)}")
            if flow.mixes_time and not unstreamable:
                unstreamable = f"layer {origin.layer} ({layer.name})"
            moved.append(before.type.nbytes + x.type.nbytes)
            shapes.append((before.shape, x.shape))
        if lengths and not flow.sequences:
            raise InvalidArgument(
                "lengths was given, but the model has no recurrent layer outside a graph"
            )

        # Callers put lanes after a recurrent chain's time, and after the cells of its state.
        results, has_time = [x, *flow.more_outputs], bool(self.recurrent)
        states = [state for state, _, _ in flow.states]
        by_cell = [state.name is None for state in states]
        second = [has_time] * len(inputs) + [False] * bool(lengths) + by_cell
        second += [has_time and bool(y.shape) for y in results] + by_cell
        inputs += [flow.lengths] if lengths else []
        inputs += [now for _, now, _ in flow.states]
        results += [following for _, _, following in flow.states]
        graph = Graph(inputs, needed_for(results, builder.nodes), results, len(states), second)
        first, cuts = self.layers[0], self.layers[-1].cuts
        labels = [f"input {x.name!r}" for x in first.inputs] if type(first) is GraphLayer else ["x"]
        return graph, Facts(
            self._with_lanes(states), flow.sequences, unstreamable, moved, cuts, labels, shapes
        )
