"""Detectors' outputs, and the boxes that they mean."""

import numpy as np

from neonrpc._verify.typed_reference import overlaps


def raw_head(random, head, size, classes):
    """With each row's left, top, right, bottom, score and class."""
    cells = np.array(
        [
            (column, row, stride)
            for stride in (8, 16, 32)
            for row, column in np.ndindex(size[0] // stride, size[1] // stride)
        ]
    )
    x = random.generator.random((len(cells), 5 + classes), np.float32)
    centre, sides = (x[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(x[:, 2:4]) * cells[:, 2:]
    if head != "yolox":
        x[:, :2], x[:, 2:4] = centre, sides
    scores = x[:, 5:].max(1) * (1 if head == "yolov8" else x[:, 4])
    rows = np.column_stack([centre - sides / 2, centre + sides / 2, scores, x[:, 5:].argmax(1)])
    return (np.delete(x, 4, 1).T if head == "yolov8" else x)[None], rows


def by_class(rows, score, overlap):
    kept = np.zeros((0, 6))
    for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
        rivals = kept[kept[:, 5] == row[5], :4]
        if row[4] > score and not (overlaps(row[:4], rivals) > overlap).any():
            kept = np.vstack([kept, row])
    return kept
