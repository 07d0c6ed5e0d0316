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
    """Reads the results of the Detections or the TopK that ends a chain."""

    def __init__(
        self, last: pictures.Detections | pictures.TopK, score: float | None, labels: str | None
    ) -> None:
        """`labels` is a file's path. Detections has its own `score`."""
        self._detector = last if isinstance(last, pictures.Detections) else None
        self.has_boxes, self._misfit = self._detector is not None, ""
        self.outputs = ["boxes"] if self.has_boxes else ["values", "indices"]
        given = -math.inf if score is None else score
        self._score = self._detector.score if self._detector else given
        self._labels_path, self._labels = labels, read_lines(labels) if labels else []

    def check_classes(self, shape: Sequence[int]) -> None:
        """Given the shape of the scores that the last layer takes."""
        classes: int | None = shape[-1] if shape else None
        if self._detector:
            kind = self._detector.head
            classes = _classes_of_detector(kind, shape)
            if classes is not None and classes > min(shape[1:]):  # and so than its candidates
                self._misfit = (
                    f"--head {kind} reads an output of shape {shape} as {classes} classes, and "
                    "finds scores above 1; the model must have another head"
                )
        # With a line too many, such as a title or "background", every label would be wrong.
        if self._labels_path and classes is not None and classes != len(self._labels):
            raise InvalidArgument(
                f"{self._labels_path} has {len(self._labels)} lines, "
                f"but the model has {classes} classes"
            )

    def answers(self, outputs: Mapping[str, Array]) -> list[list[Answer]]:
        """For each frame, best first. Of one step, which is one frame unless TopK had rows."""
        if self.has_boxes:
            rows = outputs["boxes"].tolist()
            if self._misfit and any(row[4] > 1 for row in rows):
                raise InvalidArgument(self._misfit)
            return [[self._answer(row[4], int(row[5]), tuple(row[:4])) for row in rows]]
        values, indices = (outputs[name] for name in self.outputs)
        by_row = (each.reshape(-1, each.shape[-1]).tolist() for each in (values, indices))
        # A NaN is shown, not hidden.
        return [
            [self._answer(*pair) for pair in zip(*row, strict=True) if not pair[0] <= self._score]
            for row in zip(*by_row, strict=True)
        ]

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


def box_score(score: float | None) -> float:
    if score is not None and not 0 <= score <= 1:
        raise refuse("--score", score, "a number from 0 to 1")
    return _BOX_SCORE if score is None else score


def head_after(
    network: graph.Graph, kind: str, score: float | None, labels: str | None
) -> tuple[Head, list[Layer]]:
    """With the layers that follow the network."""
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
    layers: list[Layer]
    if kind != "classes":
        layers = [Detections(kind, score=box_score(score))]
    elif (classes := math.prod(shape)) == max(shape, default=1):
        layers, shape = [Reshape((-1,)), TopK(min(_SHOWN_CLASSES, classes))], (classes,)
    else:
        raise InvalidArgument(
            f"the output {output.name!r} has shape {shape}, which is not one score for "
            f"each class; for a detector, give --head {'|'.join(pictures.HEADS)}"
        )
    (last,) = layers[-1]._parts
    assert isinstance(last, pictures.Detections | pictures.TopK)
    head = Head(last, score, labels)
    head.check_classes(shape)
    return head, layers


def _classes_of_detector(kind: str, shape: Sequence[int]) -> int | None:
    """None if the shape does not say."""
    if kind == "boxes" or len(shape) != 3:
        return None
    return shape[1] - 4 if kind == "yolov8" else shape[2] - 5
