"""If, Loop and Scan for the reference, which runs their bodies node by node like the rest."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from .onnx_nodes import attributes_of
from .rounding import Runs, nth_run

CONTROL = ("If", "Loop", "Scan")
# From the name of an attribute, and its graph's inputs, to that graph's outputs.
Body = Callable[[str, Sequence[Runs]], list[Runs]]


def run_control(
    node: Any, inputs: list[Runs], body: Body, holds: Callable[[Runs], bool]
) -> list[Runs]:
    if node.op_type == "If":
        return body("then_branch" if holds(inputs[0]) else "else_branch", [])
    if node.op_type == "Scan":
        return _scan(attributes_of(node), inputs, body)
    (trips, *_), going, *carried = inputs
    has_condition, steps = going[0] is not None, []
    going = going if has_condition else [np.array(True)]
    for index in count() if trips is None else range(trips.item()):
        if has_condition and not holds(going):
            break
        going, *made = body("body", [[np.array(index, np.int64)], going, *carried])
        carried = made[: len(carried)]
        steps.append(made[len(carried) :])
    scanned = range(len(node.output) - len(carried))
    return [*carried, *(_stacked([step[index] for step in steps], 0) for index in scanned)]


def _scan(rules: dict[str, Any], inputs: list[Runs], body: Body) -> list[Runs]:
    def setting(name: str, index: int) -> int:
        return int(rules[name][index]) if name in rules else 0

    kept = len(inputs) - rules["num_scan_inputs"]
    carried, sequences, steps = inputs[:kept], [], []
    for index, runs in enumerate(inputs[kept:]):
        order = -1 if setting("scan_input_directions", index) else 1
        axis = setting("scan_input_axes", index)
        sequences.append([np.moveaxis(x, axis, 0)[::order] for x in runs])
    for step in range(len(sequences[0][0])):
        made = body("body", [*carried, *([x[step, ...] for x in runs] for runs in sequences)])
        carried = made[:kept]
        steps.append(made[kept:])
    for index in range(len(rules["body"].output) - kept):
        order = -1 if setting("scan_output_directions", index) else 1
        parts = [step[index] for step in steps[::order]]
        carried.append(_stacked(parts, setting("scan_output_axes", index)))
    return carried


def _stacked(parts: Sequence[Runs], axis: int) -> Runs:
    if not parts:
        return [np.zeros(0, np.float32)]
    return [np.stack(nth_run(parts, index), axis) for index in range(max(map(len, parts)))]
