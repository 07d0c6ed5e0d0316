"""A request that has been planned: checked and sized from its shapes, before its data has come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from neonrpc._contract.results import Result

from ..compiler.target import Payer


@dataclass(slots=True)
class Job:
    need: int  # bytes, for its inputs and outputs too, but not for its model
    output_bytes: Sequence[int]
    # Takes the request with its data, and its model. A job holds neither the model nor a plan of
    # it: while the job waits, it must not stop the model's memory from being freed.
    run: Callable[[Payer, Any, Any], Result]
