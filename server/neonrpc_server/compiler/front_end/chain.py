"""Every model is a chain of layers. For each shape of input, all of them become one graph.

The layers that fit a picture to a network are the exception. This front is a graph of its own, so
that pictures of every size share one program of the rest.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from neonrpc._contract import graph as wire
from neonrpc._contract import layers, operators
from neonrpc._contract import pictures as wire_pictures
from neonrpc._contract import sound as wire_sound
from neonrpc._contract.errors import InvalidArgument, LimitExceeded
from neonrpc._contract.tensors import FLOAT32, INT16, INT32, UINT8, DType, Shape, TensorType

from ...limits import MAX_CHAIN_LAYERS, MAX_LANES
from ..graph import ABSENT, Builder, Graph, Origin, Value, needed_for
from ..passes import FOR_A_PICTURE, run_passes
from ..target import Target
from . import answers, pictures, sound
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
    Stored,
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
    wire_pictures.Decode: pictures.Decode,
    wire_pictures.Letterbox: pictures.Letterbox,
    wire_pictures.Detections: answers.Detections,
    wire_pictures.TopK: answers.TopK,
    wire_sound.Frames: sound.Frames,
    wire_sound.Stft: sound.Stft,
    wire_sound.Istft: sound.Istft,
    wire_sound.LogMel: sound.LogMel,
}
_TAKE_BYTES = (pictures.Decode, pictures.Letterbox)
_FITTING = (*_TAKE_BYTES, Interpolate, Crop)
_IN_FRONT = (*_FITTING, Transpose, Reshape, Expression)


class Facts(NamedTuple):
    """What a chain's graph does not say of it."""

    states: Sequence[StateType]
    sequences: Sequence[Shape]  # the time and the batch at each recurrent layer
    unstreamable: str  # the first layer that works across the time axis, if any
    moved_bytes: Sequence[int]  # of each layer's input and output
    cuts: Sequence[Cut] = ()
    labels: Sequence[str] = ()  # of the inputs that are fed, for messages
    layer_shapes: Sequence[tuple[Shape, Shape]] = ()  # of each layer's input and output

    def after(self, front: "Facts") -> "Facts":
        return self._replace(
            unstreamable=front.unstreamable or self.unstreamable,
            moved_bytes=[*front.moved_bytes, *self.moved_bytes],
            layer_shapes=[*front.layer_shapes, *self.layer_shapes],
        )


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
        self.has_time, self.takes_jpeg = layers.leads_with_time(parts), layers.takes_jpeg(parts)
        self.takes_samples = layers.takes_samples(parts)
        self.pixel_order = parts[0].order if isinstance(parts[0], wire_pictures.Decode) else ""
        self.front = range(self._front_length())
        self.rest = range(len(self.front), len(parts))
        self._check_places()
        self.names = [
            layer.kind.partition("_")[0] if isinstance(layer, Recurrent) else layer.name
            for layer in self.layers
        ]
        self.constants = list(
            {each: None for layer in self.layers for each in layer.constants if each}
        )

    def _front_length(self) -> int:
        front = list(takewhile(lambda layer: isinstance(layer, _IN_FRONT), self.layers))
        has_network = self.graphs or isinstance(self.layers[-1], answers.Detections)
        kinds = _FITTING if has_network or front == self.layers else _TAKE_BYTES
        return len(front) if any(isinstance(layer, kinds) for layer in front) else 0

    def _check_places(self) -> None:
        has_boxes = isinstance(self.layers[-1], answers.Detections)
        for origin, layer in zip(self._origins[1:], self.layers[1:], strict=True):
            if isinstance(layer, pictures.Decode):
                raise InvalidArgument(f"{origin}it must be the chain's first layer")
            if has_boxes and isinstance(layer, _FITTING) and origin.layer in self.rest:
                raise InvalidArgument(
                    f"{origin}Detections can undo this only at the start of the chain"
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
        if any(isinstance(self.layers[index], _TAKE_BYTES) for index in self.front):
            return UINT8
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

    def least_source(self, size: Shape) -> Sequence[int]:
        """How small a decoded picture could be, for the layer after Decode."""
        return self.layers[1].least_source(size) if self.layers[1:] else size

    def samples_a_run(self, target: Target) -> int:
        """How many give the first graph its input, if the chain starts with sound. Otherwise 0."""
        first = self.layers[0]
        if not (isinstance(first, sound.Frames) and self.graphs):
            return 0
        wanted, before = self.graphs[0].inputs[0].shape, range(self.layers.index(self.graphs[0]))
        for hops in dict.fromkeys((1, *wanted)):
            with suppress(InvalidArgument, LimitExceeded):
                samples = TensorType(FLOAT32, (hops * first.hop,))
                if self.graph(target, [samples], stage=before)[0].outputs[0].shape == wanted:
                    return hops * first.hop
        return 0

    def graph(
        self,
        target: Target,
        types: Sequence[TensorType],
        lengths: int = 0,
        stage: range | None = None,
        stored: Stored | None = None,
    ) -> tuple[Graph, Facts]:
        """Of all the layers, or of a stage's. The types and the lengths are those of one lane."""
        stage = stage or range(len(self.layers))
        builder, inputs = Builder(target), [Value(type_) for type_ in types]
        x, counts = inputs[0], Value(TensorType(INT32, (lengths,))) if lengths else ABSENT
        flow = Flow(inputs[1:], counts, stored or Stored())
        if stage.start:
            flow.is_computed = not all(self._moves[: stage.start])
            flow.more_inputs, flow.box_mapping = (), [*inputs, ABSENT][1]
        elif self.takes_samples:
            x = sound.as_float_samples(builder, x)
        elif x.dtype == INT16:
            raise InvalidArgument("x is int16, which only a layer that takes samples of sound does")
        unstreamable, moved, shapes = "", [], []
        for index in stage:
            origin, layer = self._origins[index], self.layers[index]
            if flow.more_outputs:
                raise InvalidArgument("a layer with several outputs must be the chain's last")
            builder.origin, before = origin, x
            flow.seen.append(x.shape)
            try:
                if x.dtype not in layer.dtypes:
                    x = widened(builder, "x", x, FLOAT32)
                x = layer.build(builder, x, flow)
            except InvalidArgument as error:
                raise origin.blame(error) from None
            if not self._moves[index]:
                flow.is_computed = True
            if flow.more_inputs:
                raise InvalidArgument(f"the model takes one input, and was given {len(inputs)}")
            if flow.mixes_time and not unstreamable:
                unstreamable = f"layer {index} ({layer.name})"
            moved.append(before.type.nbytes + x.type.nbytes)
            shapes.append((before.shape, x.shape))
        if lengths and not flow.sequences:
            raise InvalidArgument(
                "lengths was given, but the model has no recurrent layer outside a graph"
            )
        results = [x, *flow.more_outputs]
        if stage == self.front and self.rest:
            results = self._handed_over(builder, x, flow)

        # Callers put lanes after a recurrent chain's time, and after the cells of its state.
        states = [state for state, _, _ in flow.states]
        by_cell = [state.name is None for state in states]
        second = [self.has_time] * len(inputs) + [False] * bool(lengths) + by_cell
        second += [self.has_time and flow.has_frames and bool(y.shape) for y in results] + by_cell
        inputs += [flow.lengths] if lengths else []
        inputs += [now for _, now, _ in flow.states]
        results += [following for _, _, following in flow.states]
        graph = Graph(inputs, needed_for(results, builder.nodes), results, len(states), second)
        if stage == self.front:
            graph = run_passes(FOR_A_PICTURE, graph, target)
        first, cuts = self.layers[stage.start], self.layers[stage[-1]].cuts
        labels = [f"input {x.name!r}" for x in first.inputs] if type(first) is GraphLayer else ["x"]
        return graph, Facts(
            self._with_lanes(states), flow.sequences, unstreamable, moved, cuts, labels, shapes
        )

    def _handed_over(self, builder: Builder, x: Value, flow: Flow) -> list[Value]:
        """What the front gives the rest: x, in the type that it wants, and the boxes' mapping."""
        taker = self.layers[self.rest.start]
        wanted = [taker.graph.inputs[0].dtype] if isinstance(taker, GraphLayer) else taker.dtypes
        if x.dtype == UINT8 and list(wanted) == [FLOAT32]:
            x = builder.cast(x, FLOAT32)
        if not isinstance(self.layers[-1], answers.Detections):
            return [x]
        assert flow.placement
        if flow.is_turned:
            raise InvalidArgument(
                "a Transpose swaps the picture's height and width, or parts them, "
                "so Detections cannot place its boxes"
            )
        return [x, builder.constant(flow.placement.for_boxes())]
