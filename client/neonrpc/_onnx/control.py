"""If, Loop and Scan. A program has no jumps: both branches run, and a loop is written out."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from onnx import helper

from .._contract.errors import InvalidArgument
from .._contract.tensors import BOOL, INT64, resolve_axis, with_extent
from .._graph.guarded import GuardedBuilder
from .._graph.values import Bounded, Known, Operand, Unknown, Value, folded, is_data
from .bounded import as_data
from .bounded.lengths import along, bounded
from .ports import read_port
from .scope import Scope, Site

# It yields the names whose values it needs.
Results: TypeAlias = Generator[tuple[Scope, str], Known, list[Known]]
_MAKE_CONSTANT = "if that never changes, name the input that decides it in constants="


class Walker(Protocol):
    def builder_at(self, site: Site) -> GuardedBuilder: ...

    def enter(self, body: Scope, given: Sequence[Known], guard: Operand | None = None) -> None:
        """Gives a body its inputs, and the condition on which its results are used."""


def _results(body: Scope) -> Results:
    made = []
    for name in body.outputs:
        made.append((yield body, name))
    return made


def _tensor(w: GuardedBuilder, x: Known, role: str) -> Operand:
    x = as_data(w, x)
    if not isinstance(x, Value | np.ndarray):
        raise InvalidArgument(f"{role} is not a tensor of a fixed shape")
    return x


def _either(w: GuardedBuilder, is_taken: Operand, a: Known, b: Known) -> Known:
    if a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and _is_same(a, b)):
        return a
    if axes := [x.axis for x in (a, b) if isinstance(x, Bounded)]:
        return _either_bounded(w, is_taken, a, b, axes[0])
    a, b = (_tensor(w, x, "a branch's result") for x in (a, b))
    if a.shape != b.shape:
        raise InvalidArgument(
            f"data chooses between shapes {a.shape} and {b.shape}; {_MAKE_CONSTANT}"
        )
    return w.where(is_taken, a, b)


def _is_same(a: Any, b: Any) -> bool:
    return bool((a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()))


def _either_bounded(w: GuardedBuilder, is_taken: Operand, a: Known, b: Known, axis: int) -> Known:
    sides = [
        along(x if isinstance(x, Bounded) else _tensor(w, x, "a branch's result"), axis)
        for x in (a, b)
    ]
    most = max(x.shape[axis] for x in sides)

    def whole(x: Bounded) -> Operand:
        rest = with_extent(x.shape, axis, most - x.shape[axis])
        return w.concat([x.padded, w.expand(np.zeros((), x.dtype), rest)], axis)

    either = _either(w, is_taken, *map(whole, sides))
    return bounded(w, either, axis, w.where(is_taken, sides[0].length, sides[1].length))


def _if(walk: Walker, site: Site, inputs: Sequence[Known]) -> Results:
    if len(inputs) != 1 or site.bodies.keys() != {"then_branch", "else_branch"}:
        raise InvalidArgument("it needs one condition and two branches")
    w = walk.builder_at(site)
    is_taken = w.reshape(_tensor(w, inputs[0], "its condition"), ())
    guards = [is_taken, w.exact("xor", is_taken, True)]
    if w.guard is not None:
        guards = [w.exact("and", w.guard, each) for each in guards]
    sides = []
    for name, guard in zip(("then_branch", "else_branch"), guards, strict=True):
        walk.enter(site.bodies[name], (), guard)
        sides.append((yield from _results(site.bodies[name])))
    if Unknown in map(type, [*sides[0], *sides[1]]):
        raise InvalidArgument(f"data chooses its branch, so both must run; {_MAKE_CONSTANT}")
    w = walk.builder_at(site)
    return [_either(w, is_taken, a, b) for a, b in zip(*sides, strict=True)]


def _pass(walk: Walker, site: Site, given: Sequence[Known], carried: int) -> Results:
    body = site.bodies["body"].again()
    if len(given) != len(body.inputs) or len(body.outputs) < carried:
        raise InvalidArgument("its body's inputs or outputs do not match its own")
    walk.enter(body, given)
    return (yield from _results(body))


def _unknown(site: Site, *values: Known) -> list[Known]:
    return [Unknown(any(map(is_data, values)))] * len(site.outputs)


def _stacked(w: GuardedBuilder, parts: Sequence[Known], axis: int, declared: Any) -> Operand:
    if not parts:
        port = read_port(declared)
        if port.shape is None or port.dtype is None:
            raise InvalidArgument(
                "it runs no times, and the file does not give its outputs' shapes"
            )
        axis %= len(port.shape) + 1
        return np.zeros((*port.shape[:axis], 0, *port.shape[axis:]), port.dtype)
    tensors = [_tensor(w, part, "an output of its body") for part in parts]
    axis = resolve_axis("an output's axis", axis, (*tensors[0].shape, 1))
    return w.concat([w.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in tensors], axis)


def _decided(x: Known) -> Any:
    if not isinstance(x := folded(x), np.ndarray):
        raise InvalidArgument(f"how often it runs depends on data; {_MAKE_CONSTANT}")
    return x.item()


def _loop(walk: Walker, site: Site, inputs: Sequence[Known]) -> Results:
    limit, condition, *carried = [*inputs, None, None][: max(len(inputs), 2)]
    goes_on: Known = np.array(True, BOOL) if condition is None else condition
    count, passes = len(carried), list[list[Known]]()
    while Unknown in (type(limit), type(goes_on)) or (
        (limit is None or len(passes) < _decided(limit)) and _decided(goes_on)
    ):
        given = [np.array(len(passes), INT64), goes_on, *carried]
        made = yield from _pass(walk, site, given, 1 + count)
        if Unknown in map(type, [limit, goes_on, *made]):
            return _unknown(site, *inputs, *made)
        goes_on, carried = made[0], made[1 : 1 + count]
        passes.append(made[1 + count :])
        if (
            condition is None
            and limit is not None
            and len(passes) < _decided(limit)
            and not _decided(goes_on)
        ):
            raise InvalidArgument(
                "it has no condition, and runtimes differ on whether its body may end it"
            )
    w, declared = walk.builder_at(site), site.bodies["body"].proto.output[1 + count :]
    return [
        *carried,
        *(_stacked(w, [each[i] for each in passes], 0, y) for i, y in enumerate(declared)),
    ]


def _scan(walk: Walker, site: Site, inputs: Sequence[Known]) -> Results:
    if site.scope.opsets.get("", 0) < 9:
        raise InvalidArgument("it is of opset 8; raise that with onnx.version_converter")
    given = {each.name: helper.get_attribute_value(each) for each in site.proto.attribute}

    def setting(name: str, place: int) -> int:
        return int(given[name][place]) if name in given else 0

    count = len(inputs) - given["num_scan_inputs"]
    if Unknown in map(type, inputs):
        return _unknown(
            site, *inputs, *(yield from _pass(walk, site, [Unknown(True)] * len(inputs), count))
        )
    w, carried, passes = walk.builder_at(site), list(inputs[:count]), list[list[Known]]()
    scanned = [_tensor(w, x, "an input that it scans") for x in inputs[count:]]
    axes = [
        resolve_axis("an input's axis", setting("scan_input_axes", i), x.shape)
        for i, x in enumerate(scanned)
    ]
    if len(lengths := {x.shape[axis] for x, axis in zip(scanned, axes, strict=True)}) != 1:
        raise InvalidArgument(f"the inputs that it scans have lengths {sorted(lengths)}")
    for step in range(steps := lengths.pop()):
        w, frames = walk.builder_at(site), []
        for i, (x, axis) in enumerate(zip(scanned, axes, strict=True)):
            place = steps - 1 - step if setting("scan_input_directions", i) else step
            frame = w.slice(x, axis, range(place, place + 1))
            frames.append(w.reshape(frame, (*x.shape[:axis], *x.shape[axis + 1 :])))
        made = yield from _pass(walk, site, [*carried, *frames], count)
        if Unknown in map(type, made):
            return _unknown(site, *inputs, *made)
        carried = made[:count]
        passes.append(made[count:])
    w = walk.builder_at(site)
    for i, declared in enumerate(site.bodies["body"].proto.output[count:]):
        parts = [each[i] for each in passes][:: -1 if setting("scan_output_directions", i) else 1]
        carried.append(_stacked(w, parts, setting("scan_output_axes", i), declared))
    return carried


RULES: dict[str, Callable[[Walker, Site, Sequence[Known]], Results]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
