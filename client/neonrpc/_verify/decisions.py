"""Nodes at which a float's last digit can change much: comparisons, choices and quantising.

No bound covers both sides of a tie. So where the board's own tensors are known, each is judged and
the reference then goes on from it: the floats that decide, or the quantised values. Where they are
not, the noisy runs decide for themselves, and what follows a close call is marked as in doubt.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from .._contract.tensors import BYTES, FLOAT32, Array
from .expected import DEVIATIONS, Expected
from .onnx_nodes import Operation, attributes_of
from .rounding import NOISY_RUNS, Runs, is_float, with_noise
from .typed_reference import quantize

# These jump, though their results are floats.
STEPS = {"Ceil", "Floor", "Hardmax", "Mod", "Round", "Shrink", "Sign", "ThresholdedRelu"}
_OVERLAP_ROUNDING = 2e-6


class Doubt(IntEnum):
    NONE = 0
    NOISE = 1  # a float that decides is mostly rounding
    TIE = 2  # some elements follow a close call
    STEPS = 3  # all may, through quantising
    LENGTH = 4  # a shape or a branch does


def is_exact(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biu"


def _requantises(node: Any, y: Any) -> bool:
    is_fused = node.op_type.startswith("QLinear") or node.op_type == "QGemm"
    return is_fused and y.dtype in BYTES


def _quantises(node: Any) -> bool:
    return node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")


def deciders(
    node: Any, inputs: Sequence[Any], outputs: Sequence[Any], data: Collection[str], jumps: bool
) -> list[str]:
    """The board's tensors that the reference needs, to take the same side at this node."""
    if max(node.output) not in data or node.op_type in ("Shape", "Size"):
        return []
    if _quantises(node) or _requantises(node, outputs[0]):
        return list(filter(None, node.output))
    if not (jumps or any(map(is_exact, outputs))):
        return []
    pairs = zip(node.input, inputs, strict=True)
    floats = [name for name, x in pairs if name in data and getattr(x, "dtype", None) == FLOAT32]
    return floats + [*node.output] * (node.op_type == "NonMaxSuppression")


def exaggerated(runs: Runs) -> Runs:
    """As far as the bounds reach, and each both ways, so that a tie always falls on both sides."""
    plain = runs[0]
    if len(runs) == 1 or not is_float(plain):
        return runs
    changes = [np.nan_to_num(DEVIATIONS * (run - plain)) for run in runs[1 : 1 + NOISY_RUNS // 2]]
    return [plain, *(np.asarray(plain + side * each) for each in changes for side in (1, -1))]


class Decisions:
    """Of one frame. `board` has the board's value of each decider, or is empty."""

    def __init__(self, board: Mapping[str, Array], doubts: Mapping[str, Doubt]) -> None:
        self.board = board
        self.doubts = dict(doubts)
        self.expected: dict[str, Expected] = {}  # of quantised tensors
        self.wrong: list[str] = []
        self.current = Doubt.NONE  # of the node that is running
        self._random = np.random.SFC64(1)

    def suspect(self, doubt: Doubt) -> None:
        self.current = max(self.current, doubt)

    def holds(self, condition: Runs) -> bool:
        if len(condition) > 1:
            self.suspect(Doubt.LENGTH)
        return bool(condition[0].item())

    def left_to_noise(self, node: Any, outputs: list[Runs]) -> list[Runs] | None:
        """`outputs` are from exaggerated inputs. None if they show no close call."""
        plain, *noisy = runs = next(filter(lambda runs: is_exact(runs[0]), outputs), outputs[0])
        if _requantises(node, plain):
            self.suspect(Doubt.STEPS)
            return [[plain, *map(self._a_few_steps_off, noisy or runs * NOISY_RUNS)]]
        if all(np.array_equal(plain, each, equal_nan=True) for each in noisy):
            return None
        self.suspect(Doubt.STEPS if _quantises(node) else Doubt.TIE)
        return outputs

    def _a_few_steps_off(self, y: Array) -> Array:
        steps = np.random.Generator(self._random).choice([-1, 0, 1], y.shape, p=[0.05, 0.9, 0.05])
        limits = np.iinfo(y.dtype)
        return np.asarray(np.clip(y + steps, limits.min, limits.max), y.dtype)

    def follow(
        self, node: Any, run: Operation, inputs: list[Runs], own: list[Any], names: Sequence[str]
    ) -> list[Runs]:
        """The node's results as the board decided them. `own` are the reference's."""
        if node.op_type == "DynamicQuantizeLinear":
            return self._follow_range(node, run, inputs[0], own)
        plain = [each[0] for each in inputs]
        if node.op_type == "QuantizeLinear":
            levels = _levels(inputs[0], lambda x: run([x, *plain[1:]])[0])
            return [[self._adopt(node.output[0], levels)]]
        if _requantises(node, own[0]):
            return [[self._adopt(node.output[0], _within_a_step(own[0]))]]
        given = [
            self._judge(name, Expected.of(runs)) if name in names else runs[0]
            for name, runs in zip(node.input, inputs, strict=True)
        ]
        made = run(given)
        if node.op_type == "TopK":  # its values keep their noise
            axis = attributes_of(node).get("axis", -1)
            return [[np.take_along_axis(x, made[1], axis) for x in inputs[0]], made[1:]]
        if node.op_type == "NonMaxSuppression":
            return [[self._follow_suppression(node.output[0], run, given, made[0])]]
        if node.op_type in ("Mod", "Shrink", "ThresholdedRelu"):  # and so do theirs
            noisy = [x - inputs[0][0] for x in inputs[0][1:]]
            return [[made[0], *(np.asarray(made[0] + np.nan_to_num(each)) for each in noisy)]]
        return [[y] for y in made]

    def _follow_range(self, node: Any, run: Operation, x: Runs, own: list[Any]) -> list[Runs]:
        levels_name, scale_name, zero_name = [*node.output, "", ""][:3]
        scales = with_noise(self._random, [run([each])[1] for each in x], own[1])
        scale = self._judge(scale_name, Expected.of(scales))
        zero = self._adopt(zero_name, _within_a_step(own[2]))
        levels = self._adopt(levels_name, _levels(x, lambda x: quantize(x, scale, zero)))
        return [[levels], with_noise(self._random, [scale], scale), [zero]][: len(node.output)]

    def _follow_suppression(self, name: str, run: Operation, given: list[Any], own: Array) -> Array:
        """An overlap is rounded too, which matters when it is at the threshold."""
        if len(given) > 3 and given[3] is not None and not np.array_equal(self.board[name], own):
            for change in _OVERLAP_ROUNDING, -_OVERLAP_ROUNDING:
                threshold = np.asarray(np.clip(given[3] + change, 0, 1), FLOAT32)
                if np.array_equal(self.board[name], run([*given[:3], threshold, *given[4:]])[0]):
                    return self.board[name]
        return self._judge(name, Expected.of([own]))

    def _adopt(self, name: str, expected: Expected) -> Array:
        self.expected[name] = expected
        return self._judge(name, expected)

    def _judge(self, name: str, expected: Expected) -> Array:
        """Gives the board's value if that is right."""
        if not name:
            return expected.value
        if expected.is_noise:
            self.suspect(Doubt.NOISE)
        if not expected.miss(self.board[name]).is_wrong:
            return self.board[name]
        self.wrong.append(name)
        return expected.value


def _within_a_step(levels: Array) -> Expected:
    return Expected(levels, np.ones(levels.shape, FLOAT32), is_noise=False)


def _levels(x: Runs, quantise: Any) -> Expected:
    """Another level is right only where x is within its bound of a tie."""
    value, bound = Expected.of(x)[:2]
    bound = bound + np.nan_to_num(np.abs(value)) * 2.0**-22  # a reciprocal may stand for the scale
    levels, *ends = (quantise(np.asarray(each)) for each in (value, value - bound, value + bound))
    reach = np.maximum(*(np.abs(end.astype(FLOAT32) - levels) for end in ends))
    return Expected(levels, np.asarray(reach), is_noise=False)
