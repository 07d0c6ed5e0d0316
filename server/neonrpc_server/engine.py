"""What the server and `local()` share around the operators: settings, limits and native errors."""

import platform
from collections.abc import Sequence

import neonrpc
from neonrpc import DeadlineExceeded, Error, Info, InvalidArgument, Overloaded

from . import machine
from .backend import native
from .limits import MAX_THREADS, Limits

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


class Engine:
    def __init__(self, threads: int | None, limits: Limits) -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InvalidArgument(f"threads is {threads}; expected 1 to {MAX_THREADS}")
        self.threads = threads or min(machine.usable_threads(), MAX_THREADS)
        self.limits = limits

    def info(self) -> Info:
        return Info(
            neonrpc.__version__,
            platform.machine(),
            machine.cpu_name(),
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
