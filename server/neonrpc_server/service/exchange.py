"""One request's way from its header to its result: plan, admit, receive, run, account."""

import logging
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from neonrpc import Error, InvalidArgument
from neonrpc._sizes import format_size
from neonrpc._tensors import Array
from neonrpc._transport import Fields
from neonrpc._wire import chunks
from neonrpc._wire.codec import Decoder
from neonrpc._wire.status import ModelMissing, ReplyTooLarge, to_status

from ..engine import NATIVE_FAILURES, Engine, explain
from ..monitoring.metrics import Metrics
from .budget import Budget, Grant
from .caller import Caller
from .jobs import STEP_ALLOWANCE, Job

_log = logging.getLogger("neonrpc")


def placeholder(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array with the right shape and no memory, for planning."""
    return np.broadcast_to(np.zeros((), dtype), shape)


class Exchange:
    """Call `finish` or `fail` once, and `release` when the reply has left."""

    def __init__(
        self, engine: Engine, budget: Budget, metrics: Metrics, caller: Caller, kernel: str | None
    ) -> None:
        self._engine, self._budget, self._metrics, self._caller = engine, budget, metrics, caller
        self.kernel = kernel  # the metrics' label; None is not counted
        self.grant: Grant | None = None
        self._started = perf_counter()
        self._queue = self._compute = 0.0

    def run(
        self,
        message: Any,
        plan: Callable[[Fields], Job],
        *,
        chunk_class: Any = None,
        reply_limit: int | None = None,
        stream: Grant | None = None,
        is_call: bool = True,
    ) -> Fields:
        """`chunk_class` allows chunks, and `stream` is the grant of the stream that is stepping."""
        decoder = Decoder(chunk_class and placeholder, self._engine.limits.check_tensor)
        job = plan(self._fields(decoder, message))
        received, awaited = decoder.inline_bytes, decoder.deferred_bytes
        standing = job.model_bytes + (stream.size + stream.model.resident_bytes if stream else 0)
        need = (
            self._engine.memory_for(
                standing + received + awaited, job.output_bytes, job.scratch_bytes
            )
            - standing
        )
        wire_copies = 2 * received
        if reply_limit is not None:
            reply = sum(job.output_bytes)
            if reply > reply_limit:
                raise ReplyTooLarge(
                    f"the result takes {format_size(reply)}, too much for one message; "
                    "use the Transfer RPC"
                )
            wire_copies += 2 * reply

        if stream is None or need > STEP_ALLOWANCE:
            need = min(need + wire_copies, self._engine.limits.memory_budget_bytes - standing)
            arrived = perf_counter()
            try:
                self.grant = self._budget.admit(
                    need, job.model_id, is_call, 3 * received, self._caller.has_ended
                )
            finally:
                self._queue = perf_counter() - arrived
        if decoder.deferred:
            decoder = Decoder(np.empty)
            job = plan(self._fields(decoder, message))
            chunks.fill(decoder.deferred, iter(self._caller), chunk_class)
        if chunk_class and is_call and self._caller.read() is not None:
            raise InvalidArgument("a message follows the last chunk that the tensors need")

        begun = perf_counter()
        result: Fields = job.run(self._caller.context, self.grant)  # type: ignore[arg-type]
        ended = perf_counter()
        self._compute = ended - begun
        result["timing"] = self._queue, self._compute, ended - self._started
        return result

    @staticmethod
    def _fields(decoder: Decoder, message: Any) -> Fields:
        fields = decoder.decode(message)
        fields.pop("reply_limit", None)
        return fields

    def finish(self, bytes_sent: int, code: str = "OK") -> None:
        caller = self._caller
        if self.kernel:
            total = perf_counter() - self._started
            self._metrics.record(
                self.kernel,
                code,
                self._queue,
                self._compute,
                total,
                caller.bytes_received,
                bytes_sent,
            )
            caller.bytes_received = 0

    def fail(self, failure: Exception) -> tuple[str, str, str]:
        """Accounts for a failure, and gives its status."""
        if isinstance(failure, (Error, *NATIVE_FAILURES)):
            error = explain(failure)
        else:
            _log.error(
                "a call failed unexpectedly", exc_info=failure, extra={"kernel": self.kernel}
            )
            error = Error("the server has a fault; its log has the details")
        code, reason, details = to_status(error)
        if self._caller.has_ended():
            remaining = self._caller.rpc.time_remaining()
            code = (
                "DEADLINE_EXCEEDED" if remaining is not None and remaining < 0.05 else "CANCELLED"
            )
        # These two only redirect a call, which is counted when it comes back.
        if not isinstance(error, ModelMissing | ReplyTooLarge):
            self.finish(0, code)
            _log.debug(
                "refused a call", extra={"kernel": self.kernel, "code": code, "details": details}
            )
        return code, reason, details

    def release(self) -> None:
        if self.grant:
            self._budget.release(self.grant)
