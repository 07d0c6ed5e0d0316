"""A resident model: its constants, and a program for each of the last few shapes of input."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from neonrpc._contract import layers
from neonrpc._contract.abilities import HALF_ARITHMETIC
from neonrpc._contract.contents import Reference, digest_of, stand_in, tensors_in
from neonrpc._contract.errors import InvalidArgument, ModelMissing
from neonrpc._contract.requests import Feed, Run
from neonrpc._contract.tensors import UINT8, Array, Shape, TensorType, wrong_shape

from ..backend import cpu_features, native
from ..compiler.constants import Constant, ConstantCache
from ..compiler.emit import Program, compile_graph, store_constants
from ..compiler.front_end.builder import FrontEnd
from ..compiler.front_end.chain import Chain, Facts
from ..compiler.front_end.layers import Stored
from ..compiler.graph import INPUT_BYTES, NODE_BYTES
from ..compiler.target import Meter, Payer, Target, without_collections
from ..limits import Limits
from .jpeg import JpegDecoder
from .plan import Plan, RepeatedPlan, signature, types_of
from .state import check_state

_KEPT_PROGRAMS, _KEPT_PLANS = 8, 32
_LEAST_BYTES = 16 << 10  # so that even a model without weights has a size
_CONSTANT_BYTES = 512  # of the objects around each
_Key: TypeAlias = tuple[tuple[TensorType, ...], int, Stored]  # inputs, and the number of lengths


@dataclass(frozen=True)
class Shared:
    """What all of an engine's models use."""

    threads: int
    limits: Limits
    constants: ConstantCache = field(default_factory=ConstantCache)
    arenas: native.ArenaPool = field(default_factory=native.ArenaPool)


class Footprint(NamedTuple):
    own_bytes: int
    constants: frozenset[Constant]  # that other models may have too
    total_bytes: int


def data_bytes(value: object) -> int:
    """Of the tensors that it holds, and does not just refer to."""
    sent = {id(tensor): tensor for _, tensor in tensors_in(value) if type(tensor) is not Reference}
    return sum(tensor.nbytes for tensor in sent.values())


def _with_data(shared: Shared, description: layers.Model) -> dict[str, Array]:
    """Its tensors by digest, each with its data if that came."""
    tensors: dict[str, Array] = {}
    for name, tensor in tensors_in(description):
        shared.limits.check_tensor(name, tensor.nbytes)
        other = tensors.setdefault(digest_of(tensor), tensor)
        if (other.dtype, other.shape) != (tensor.dtype, tensor.shape):
            raise InvalidArgument(f"{name} has the digest of a tensor of another type or shape")
        if type(other) is Reference:
            tensors[other.digest] = tensor
    return tensors


def output_shape(shared: Shared, description: layers.Model, shape: Shape, payer: Payer) -> Shape:
    """It needs none of the weights' data."""
    target = Target(Meter(payer, shared.limits, data_bytes(description)))
    chain = Chain(FrontEnd(target, ConstantCache()), replace(description, lanes=0))
    return chain.graph(target, [TensorType(chain.input_dtype(), shape)])[0].outputs[0].shape


class Model:
    @without_collections()
    def __init__(
        self, shared: Shared, description: layers.Model, payer: Payer, standing: int
    ) -> None:
        """Raises ModelMissing for the weights that it needs and lacks. It keeps no others' data."""
        self._shared, self.precision = shared, description.precision
        self.lanes = description.lanes
        self._arithmetic = description.arithmetic if HALF_ARITHMETIC in cpu_features else "float32"
        tensors = _with_data(shared, description)
        self._weights = [shared.constants.weight(tensor) for tensor in tensors.values()]
        if unknown := [d for d, weight in zip(tensors, self._weights, strict=True) if not weight]:
            raise ModelMissing(*unknown)
        target = self._target(payer, standing)
        builder = FrontEnd(target, shared.constants, tensors)
        self.chain = chain = Chain(builder, description)
        store_constants(chain.constants, builder.nodes, target, shared.constants)
        self.kind = "sequential" if chain.names[1:] else chain.names[0]
        # A stream takes many steps in one pass through the layers, unless a graph fixes the shapes.
        has_sound = any(isinstance(layer, layers.SoundLayer) for layer in description.layers)
        self._steps_by_frame = bool(chain.graphs) or has_sound or not chain.has_time
        # A feed of pictures is planned one at a time: they may differ, and their floats are large.
        has_stages = chain.takes_jpeg or bool(chain.front and chain.rest)
        self.feeds_singly = has_stages and self._steps_by_frame
        self.samples_a_run = chain.samples_a_run(target)
        self.plans: dict[Hashable, Plan] = {}
        self.programs: dict[_Key, tuple[Program, Facts]] = {}
        self.fronts: dict[_Key, tuple[Program, Facts]] = {}  # if other layers follow them
        self._lock = threading.Lock()
        nodes = [node for layer in chain.graphs for node in layer.graph.nodes]
        self._graph_bytes = sum([NODE_BYTES + INPUT_BYTES * len(node.inputs) for node in nodes])
        self._recount()
        self.least_bytes = self.footprint.total_bytes
        if chain.graphs == chain.layers[:1] == chain.layers:  # its one shape is known already
            only = chain.graphs[0]
            types = tuple([x.type for x in only.graph.inputs[: len(only.inputs)]])
            self._compiled(chain.rest, (types, 0, Stored()), target)

    def _target(self, payer: Payer, standing: int) -> Target:
        meter, threads = Meter(payer, self._shared.limits, standing), self._shared.threads
        return Target(meter, threads, self.precision, self.lanes, arithmetic=self._arithmetic)

    def forget_other_shapes(self) -> bool:
        """If it has programs for several, it drops them all, and says so."""
        with self._lock:
            if not (crowded := [kept for kept in (self.programs, self.fronts) if len(kept) > 1]):
                return False
            for kept in crowded:
                kept.clear()
            self._recount()
            return True

    def _recount(self) -> None:
        self.plans.clear()
        programs = [program for program, _ in (*self.programs.values(), *self.fronts.values())]
        constants = frozenset(value.source for value in self.chain.constants if value.source)
        constants = constants.union(*(program.constants for program in programs))
        own = self._graph_bytes + _CONSTANT_BYTES * len(constants)
        own = max(own + sum(each.step_bytes + each.table_bytes for each in programs), _LEAST_BYTES)
        self.footprint = Footprint(own, constants, own + sum(each.nbytes for each in constants))

    def plan(self, request: Run | Feed, payer: Payer) -> Plan:
        """For a JPEG, it reads the header. Nothing that is kept depends on the file's length."""
        if not self.chain.takes_jpeg:
            key = signature(request)
            return self.plans.get(key) or self._new_plan(request, payer, key, Stored())
        limits, lanes = self._shared.limits, (self.lanes,) if self.lanes else ()
        limits.check_tensor("x", request.x.nbytes)
        lead = (1, *lanes) if type(request) is Feed else lanes
        decoder = JpegDecoder(request.x, lead, self.chain, limits)
        decoded = replace(request, x=stand_in(UINT8, decoder.shape))
        return self.plan_decoded(decoded, payer, decoder.stored).after(decoder)

    def plan_decoded(self, request: Run | Feed, payer: Payer, stored: Stored) -> Plan:
        """x is a picture, as a JPEG's decoder gives it."""
        key = signature(request), stored
        return self.plans.get(key) or self._new_plan(request, payer, key, stored)

    @property
    def arithmetic(self) -> str:
        """What it computes in, as far as it has been compiled."""
        used = {program.arithmetic for program, _ in list(self.programs.values())}
        return "float16" if "float16" in used else "float32"

    def _new_plan(self, request: Run | Feed, payer: Payer, key: Hashable, stored: Stored) -> Plan:
        shared, chain, frames = self._shared, self.chain, None
        shared.limits.check_tensors(request)
        types, has_time = types_of((request.x, *request.more_inputs)), chain.has_time
        lengths = len(request.lengths) if type(request) is Run else 0
        if type(request) is Feed and self._steps_by_frame:
            frames, types = _frames(types, has_time)
        if chain.lanes:
            types, lengths = _one_lane(types, chain.lanes, int(has_time)), min(lengths, 1)
        runs, types = (1, types) if lengths else self._runs(types)
        target, front = self._target(payer, self.least_bytes), None
        if chain.front and chain.rest:
            front = self._compiled(chain.front, (types, 0, stored), target)
            types, stored = tuple(front[0].outputs), Stored()
            types = _one_lane(types, chain.lanes, int(has_time)) if chain.lanes else types
        program, facts = last = self._compiled(
            chain.rest or chain.front, (types, lengths, stored), target
        )
        facts = facts.after(front[1]) if front else facts
        if type(request) is Run:
            check_state(request.state, facts.states, request.x.shape)
        elif has_time and facts.unstreamable:
            raise InvalidArgument(
                f"{facts.unstreamable} works across the time axis, so it cannot stream"
            )
        count = runs if frames is None else runs * frames
        check_stackable(facts, count)
        for index, output in enumerate(program.outputs, program.states - len(program.outputs)):
            if index < 0:
                shared.limits.check_tensor("the result", output.nbytes * count)
            elif type(request) is Run:  # a stream's state does not travel
                shared.limits.check_tensor("the result", output.nbytes)
        if runs == 1:
            plan = Plan(program, facts, shared.arenas, frames, has_time)
        else:
            plan = RepeatedPlan(program, facts, shared.arenas, (frames, chain.lanes), runs)
        if front:
            plan = plan.after(Plan(*front, shared.arenas, frames, has_time))
        shared.limits.check_memory(plan.need + self.least_bytes)
        with self._lock:
            if len(self.plans) >= _KEPT_PLANS:
                self.plans.clear()
            kept = [program for program, _ in (*self.programs.values(), *self.fronts.values())]
            if all(each[0] in kept for each in (front, last) if each):  # so that they are counted
                self.plans[key] = plan
        return plan

    def _runs(self, types: tuple[TensorType, ...]) -> tuple[int, tuple[TensorType, ...]]:
        """How often a graph must run to take all of x's samples, and the types of one run."""
        x, samples = types[0], self.samples_a_run
        if not samples or len(x.shape) != 1:
            return 1, types
        if x.shape[0] % samples:
            raise wrong_shape(
                "x", x.shape, f"a multiple of the {samples} samples that fill the graph"
            )
        return x.shape[0] // samples, (x._replace(shape=(samples,)), *types[1:])

    def _compiled(self, stage: range, key: _Key, target: Target) -> tuple[Program, Facts]:
        kept = self.fronts if stage == self.chain.front and self.chain.rest else self.programs
        if found := kept.get(key):
            return found
        with without_collections():
            types, lengths, stored = key
            graph, facts = self.chain.graph(target, types, lengths, stage, stored)
            program = compile_graph(graph, target, self._shared.constants)
        target.meter.spend(program.table_bytes)
        with self._lock:
            kept[key] = program, facts
            if len(kept) > _KEPT_PROGRAMS:
                del kept[next(iter(kept))]
            self._recount()
        return program, facts


def check_stackable(facts: Facts, frames: int) -> None:
    if facts.cuts and frames > 1:
        raise InvalidArgument(
            f"the length of output {facts.cuts[0].name!r} depends on the data, so {frames} "
            "frames' results cannot be stacked; use step() or map()"
        )


def _frames(types: Sequence[TensorType], has_time: bool) -> tuple[int, tuple[TensorType, ...]]:
    """Their number, and the types of one."""
    counts = {each.shape[:1] for each in types}
    if len(counts) > 1 or counts == {()}:
        shapes = ", ".join(str(each.shape) for each in types)
        raise InvalidArgument(f"the frames have shapes {shapes}; expected one leading axis of time")
    time = (1,) if has_time else ()
    return types[0].shape[0], tuple([each._replace(shape=time + each.shape[1:]) for each in types])


def _one_lane(types: Sequence[TensorType], lanes: int, axis: int) -> tuple[TensorType, ...]:
    for _, shape, _ in types:
        if shape[axis : axis + 1] != (lanes,):
            raise wrong_shape("a frame", shape[axis:], f"a leading axis of {lanes} lanes")
    return tuple([t._replace(shape=t.shape[:axis] + t.shape[axis + 1 :]) for t in types])
