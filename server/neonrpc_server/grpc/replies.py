"""How a call ends: its status, and its entry in the books."""

import logging
import threading
import time
from typing import Any

import grpc

from neonrpc._contract.errors import ModelMissing, OutlineChanged, ReplyTooLarge
from neonrpc._contract.results import Refusal
from neonrpc._wire.methods import INLINE_BYTES
from neonrpc._wire.status import REASON_KEY, to_status

from ..engine.engine import explain
from ..engine.exchange import Exchange
from .caller import Caller

_log = logging.getLogger("neonrpc")
# A reply this small is in the network's buffers at once, where nobody can tell if it arrives.
BUFFERED_BYTES = 64 << 10
_SKEW_SECONDS = 0.15  # by which our deadline, rounded up on its way, may follow the client's
_REDIRECTS = (ModelMissing, OutlineChanged, ReplyTooLarge)  # the call counts when it comes back


def set_status(rpc: Any, status: Refusal) -> None:
    rpc.set_trailing_metadata(((REASON_KEY, status.reason),))
    rpc.set_code(grpc.StatusCode[status.code])
    rpc.set_details(status.details)


def account(
    caller: Caller, exchange: Exchange, sent: int, code: str = "OK", reason: str = ""
) -> None:
    received, caller.bytes_received = caller.bytes_received, 0
    exchange.account(received, sent, code, reason)


class Delivery:
    """A result on its way. It enters the books once: when it has left, or its caller has gone."""

    def __init__(self, caller: Caller, exchange: Exchange, size: int, is_unary: bool) -> None:
        self._caller, self._exchange, self._size = caller, exchange, size
        self._is_unary, self._entered = is_unary, threading.Lock()
        caller.check_reply = self._check

    def _check(self) -> None:
        """gRPC says that a call has ended only after its last write, which may take minutes."""
        caller = self._caller
        # A unary call is never active once its handler has returned.
        if caller.rpc.time_remaining() == 0 or (not self._is_unary and caller.has_ended()):
            self.end(has_left=False)

    def end(self, has_left: bool) -> None:
        caller = self._caller
        if self._entered.acquire(blocking=False):
            caller.check_reply = None
            if has_left:
                account(caller, self._exchange, self._size)
            else:
                account(caller, self._exchange, 0, *_how_it_ended(caller))


def _how_it_ended(caller: Caller) -> tuple[str, str]:
    remaining = caller.rpc.time_remaining()
    is_late = remaining is not None and remaining < _SKEW_SECONDS
    return "DEADLINE_EXCEEDED" if is_late else "CANCELLED", "stalled" if caller.is_dropped else ""


def fail(caller: Caller, exchange: Exchange, failure: Exception) -> Refusal:
    status = to_status(explain(failure))
    if caller.has_ended():
        status = Refusal(*_how_it_ended(caller), status.details)
    if not isinstance(failure, _REDIRECTS):
        account(caller, exchange, 0, status.code, status.reason)
        kernel, model = exchange.outcome.kernel, exchange.outcome.model
        extra = {"kernel": kernel, "model": model, "code": status.code, "details": status.details}
        _log.debug("refused a call", extra=extra)
    return status


def end_unary(caller: Caller, exchange: Exchange, size: int) -> None:
    """A large reply stays on the budget, and out of the books, until it has left."""
    if size <= BUFFERED_BYTES and not caller.ended:
        account(caller, exchange, size)
        exchange.release()
        return
    delivery, began = Delivery(caller, exchange, size, is_unary=True), time.monotonic()

    def when_sent() -> None:
        # gRPC does not call it cancelled if the client leaves during its last write.
        remaining, sending = caller.rpc.time_remaining(), time.monotonic() - began
        is_late = remaining is not None and remaining <= min(sending / 10, _SKEW_SECONDS)
        delivery.end(has_left=not (is_late or caller.is_dropped or caller.was_cancelled()))
        exchange.release()

    if caller.rpc.add_callback(when_sent):
        caller.expect_progress(pieces=max(size / INLINE_BYTES, 1))
    else:
        delivery.end(has_left=False)
        exchange.release()
