"""A request that has been planned: checked and sized from its shapes, before its data has come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from neonrpc._contract.results import Result

from ..backend import Context


@dataclass(slots=True)
class Job:
    need: int  # bytes, for its inputs and outputs too, but not for its model
    output_bytes: Sequence[int]
    # Takes the request with its data, and its model. A job holds neither: it may be kept for the
    # next call, and while it waits it must not stop its model from being evicted.
    run: Callable[[Context, Any, Any], Result]
