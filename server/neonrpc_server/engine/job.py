"""A request that has been planned: checked and sized from its shapes, before its data has come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from neonrpc._contract.results import Result
from neonrpc._contract.tensors import Array

from ..backend import Context
from ..program.compiled import Compiled


@dataclass(slots=True)
class Job:
    need: int  # bytes, for its inputs and outputs too, but not for its model
    output_bytes: Sequence[int]
    # Takes the request with its data, and its model. A job holds neither: it may be kept for the
    # next call, and while it waits it must not stop its model from being evicted.
    run: Callable[[Context, Any, Any], Result]
    program: Compiled | None = None  # if it does no more than run this on a kernel's tensors


# A program that has been planned, checked and run, to be run again on tensors of the same shapes.
Again: TypeAlias = Callable[[Context, tuple[Array, ...]], Sequence[Array]]
