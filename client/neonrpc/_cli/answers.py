"""A network's scores as an answer: the layers that find it, and the table that shows it."""

import argparse
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._arguments.options import choice
from .._contract import graph, pictures
from .._contract.errors import InvalidArgument, refuse
from .._contract.tensors import Array
from .._display import table
from .._layers.feedforward import Reshape
from .._layers.layer import Layer
from .._layers.pictures import Detections, TopK
from .files import read_lines

HEADS = (*pictures.HEADS, "classes")
_SHOWN_CLASSES, _BOX_SCORE = 5, 0.25


def add_answer_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for an answer")
    group.add_argument("--head", metavar="HEAD", help=f"what the output is: {', '.join(HEADS)}")
    group.add_argument(
        "--score",
        metavar="S",
        type=float,
        help=f"an answer needs more than this (default for boxes: {_BOX_SCORE})",
    )


def read_head(options: argparse.Namespace) -> str | None:
    """Labels alone ask for classes."""
    if options.head or getattr(options, "labels", None):
        return choice("--head", options.head or "classes", HEADS)
    if options.score is not None:
        raise InvalidArgument("--score needs --head")
    return None


class Answer(NamedTuple):
    label: str
    score: float
    number: int  # of its class
    box: tuple[float, ...] = ()  # left, top, right, bottom


class Head:
    def __init__(
        self, kind: str, score: float | None, labels: str | None, network: graph.Graph
    ) -> None:
        """`labels` is a file's path."""
        if len(network.outputs) > 1:
            names = ", ".join(repr(output.name) for output in network.outputs)
            raise InvalidArgument(f"--head takes one output; choose among {names} with --output")
        if len(network.inputs) > 1:
            names = ", ".join(repr(each.name) for each in network.inputs)
            raise InvalidArgument(
                f"--head takes a model of one input; give all but one of {names} with --constant"
            )
        (output,) = network.outputs
        shape = network.infer()[0][output.value].shape
        self.has_boxes, self._misfit = kind != "classes", ""
        self.layers: list[Layer]
        if self.has_boxes:
            self._score = _BOX_SCORE if score is None else score
            if not 0 <= self._score <= 1:
                raise refuse("--score", score, "a number from 0 to 1")
            self.layers, self.outputs = [Detections(kind, score=self._score)], ["boxes"]
            classes = _classes_of_detector(kind, shape)
            if classes is not None and classes > min(shape[1:]):  # and so than its candidates
                self._misfit = (
                    f"--head {kind} reads an output of shape {shape} as {classes} classes, and "
                    "finds scores above 1; the model must have another head"
                )
        else:
            if (classes := math.prod(shape)) != max(shape, default=1):
                raise InvalidArgument(
                    f"the output {output.name!r} has shape {shape}, which is not one score for "
                    f"each class; for a detector, give --head {'|'.join(pictures.HEADS)}"
                )
            self._score = -math.inf if score is None else score
            self.layers = [Reshape((-1,)), TopK(min(_SHOWN_CLASSES, classes))]
            self.outputs = ["values", "indices"]
        self._labels = read_lines(labels) if labels else []
        # With a line too many, such as a title or "background", every label would be wrong.
        if labels and classes is not None and classes != len(self._labels):
            raise InvalidArgument(
                f"{labels} has {len(self._labels)} lines, but the model has {classes} classes"
            )

    def answers(self, outputs: Mapping[str, Array]) -> list[Answer]:
        """Of one frame, best first."""
        if self.has_boxes:
            rows = outputs["boxes"].tolist()
            if self._misfit and any(row[4] > 1 for row in rows):
                raise InvalidArgument(self._misfit)
            return [self._answer(row[4], int(row[5]), tuple(row[:4])) for row in rows]
        pairs = zip(outputs["values"].tolist(), outputs["indices"].tolist(), strict=True)
        # A NaN is shown, not hidden.
        return [self._answer(score, number) for score, number in pairs if not score <= self._score]

    def _answer(self, score: float, number: int, box: tuple[float, ...] = ()) -> Answer:
        label = self._labels[number] if 0 <= number < len(self._labels) else ""
        return Answer(label or f"class {number}", score, number, box)

    def describe(self, frames: Sequence[Sequence[Answer]]) -> str:
        header = ["label", "score"]
        if self.has_boxes:
            header += ["left", "top", "right", "bottom"]
        rows = [
            [each.label, f"{each.score:.3f}", *(f"{side:.0f}" for side in each.box), str(frame)]
            for frame, answers in enumerate(frames)
            for each in answers
        ]
        if not rows:
            return f"nothing scores more than {self._score:g}"
        if len(frames) == 1:
            return table(header, [row[:-1] for row in rows])
        return table([*header, "frame"], rows)


def _classes_of_detector(kind: str, shape: Sequence[int]) -> int | None:
    """None if the shape does not say."""
    if kind == "boxes" or len(shape) != 3:
        return None
    return shape[1] - 4 if kind == "yolov8" else shape[2] - 5
