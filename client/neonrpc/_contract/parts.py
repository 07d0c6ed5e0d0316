"""Limits on how much a request describes, apart from its tensors' data.

The client holds a request to them whichever device runs it, and a request within them always fits
the wire. The server's reader counts the same things, for other clients.
"""

from dataclasses import is_dataclass
from typing import Any

import numpy as np

from .errors import LimitExceeded
from .graph import Graph
from .layers import Model

MAX_PARTS = 1 << 16  # tensors, layers, nodes, operators and the like
MAX_NUMBERS = 1 << 19  # in lists: nodes' inputs, shapes and attributes
MAX_TEXT_BYTES = 16 << 10  # of one name
MAX_TOTAL_TEXT_BYTES = 6 << 20
MAX_PORTS = 1 << 14  # a model's inputs, outputs and states, which bound its calls and their results


def check_counts(parts: int, numbers: int) -> None:
    if parts > MAX_PARTS:
        raise LimitExceeded(
            "the request has too many parts; the limit on its tensors, nodes, operators and the "
            f"like is {MAX_PARTS}"
        )
    if numbers > MAX_NUMBERS:
        raise LimitExceeded(
            "the request has too many numbers; the limit on those in its shapes, nodes' inputs "
            f"and other lists is {MAX_NUMBERS}"
        )


def check_text(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise LimitExceeded(f"{name} has {size} bytes; the limit on its length is {MAX_TEXT_BYTES}")


def check_parts(request: object) -> None:
    parts = numbers = text_bytes = 0
    waiting: list[tuple[str, Any]] = [("", request)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, np.ndarray):
            parts, numbers = parts + 1, numbers + value.ndim
        elif isinstance(value, str):
            check_text(name, size := len(value.encode(errors="replace")))
            text_bytes += size
        elif isinstance(value, tuple):
            if value and isinstance(value[0], (int, float, np.generic)):
                numbers += len(value)
            else:
                waiting += [(name, item) for item in value]
        elif is_dataclass(value):
            parts += 1
            waiting += [(field, getattr(value, field)) for field in value.__dataclass_fields__]
            check_counts(parts, numbers)
    check_counts(parts, numbers)
    if text_bytes > MAX_TOTAL_TEXT_BYTES:
        raise LimitExceeded(
            f"the request's names take {text_bytes} bytes; the limit is {MAX_TOTAL_TEXT_BYTES}"
        )


def check_model(model: Model) -> None:
    graphs = [layer for layer in model.layers if isinstance(layer, Graph)]
    ports = sum(len(graph.inputs) + len(graph.outputs) + len(graph.states) for graph in graphs)
    if ports > MAX_PORTS:
        raise LimitExceeded(
            f"the model has {ports} inputs, outputs and states; the limit is {MAX_PORTS}"
        )
    check_parts(model)
