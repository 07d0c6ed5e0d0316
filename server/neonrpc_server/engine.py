"""What the server and `local()` share around the operators: settings, limits and native errors."""

import platform
from collections.abc import Callable, Sequence
from pathlib import Path

from numpy import ndarray

import neonrpc
from neonrpc import DeadlineExceeded, Error, Info, InvalidArgument, Overloaded
from neonrpc._transport import Fields

from . import machine
from .backend import native, uses_avx512
from .limits import MAX_THREADS, Limits
from .sensors import Sensors

NATIVE_FAILURES = (native.Cancelled, MemoryError, ValueError)


def explain(failure: Exception) -> Error:
    """The error that callers see for one of NATIVE_FAILURES."""
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, MemoryError):
        return Overloaded(
            "the machine ran out of memory; a lower --memory-budget would prevent this"
        )
    return (
        InvalidArgument(str(failure))
        if isinstance(failure, ValueError)
        else DeadlineExceeded(str(failure))
    )


def tensor_bytes(fields: Fields, check: Callable[[str, int], None] | None = None) -> int:
    """Adds up a request's tensors. `check` gets the name of each one's field, and its size."""
    total = 0
    for name, value in fields.items():
        for item in value if type(value) is list else (value,):
            kind = type(item)
            if kind is ndarray:
                total += item.nbytes
                if check:
                    check(name, item.nbytes)
            elif kind is dict:
                total += tensor_bytes(item, check)
    return total


class Engine:
    def __init__(self, threads: int | None, limits: Limits, sysfs: str = "/sys") -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InvalidArgument(f"threads is {threads}; expected 1 to {MAX_THREADS}")
        self.threads = threads or min(machine.usable_threads(), MAX_THREADS)
        self.limits = limits
        self.sensors = Sensors(Path(sysfs))

    def info(self) -> Info:
        return Info(
            neonrpc.__version__,
            platform.machine(),
            machine.cpu_name() + " with AVX-512" * uses_avx512,
            native.BACKEND,
            self.threads,
            self.limits.as_dict(),
        )

    def memory_for(self, input_bytes: int, output_bytes: Sequence[int], scratch_bytes: int) -> int:
        """The bytes that a call needs. Raises LimitExceeded if it can never have them."""
        total = input_bytes + sum(output_bytes) + scratch_bytes
        limits = self.limits
        if total > limits.max_tensor_bytes or total > limits.memory_budget_bytes:
            limits.check_tensor("the result", max(output_bytes, default=0))
            limits.check_memory(total)
        return total
