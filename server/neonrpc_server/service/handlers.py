"""The RPCs. They take and give raw bytes, so that a malformed message gets a clear status."""

import math
from collections.abc import Generator, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import grpc

from neonrpc import InvalidArgument, Overloaded
from neonrpc._transport import Fields
from neonrpc._wire import chunks
from neonrpc._wire.codec import Encoder, parse
from neonrpc._wire.methods import CALLS, INLINE_BYTES, MAX_MESSAGE_BYTES, SERVICE, messages
from neonrpc._wire.status import REASON_KEY

from ..engine import Engine
from ..monitoring.metrics import Metrics
from ..session import Session
from .budget import Budget, Grant
from .caller import Caller, Callers
from .exchange import Exchange
from .jobs import STEP_ALLOWANCE, Jobs, as_job

_MAX_UNARY_REPLY = MAX_MESSAGE_BYTES - 4096  # leaves room for the small fields
_FUNCTIONS: dict[int, str] = {
    number: name.removeprefix("FUNCTION_").lower()
    for name, number in messages.Function.items()
    if number
}


def _label(name: str, message: Any) -> str:
    """The client method behind a call. It never comes from a client's text."""
    if name == "elementwise":
        return _FUNCTIONS.get(message.function, "unknown")
    return "model" if name == "run" else name


def _set_status(rpc: Any, code: str, reason: str, details: str) -> None:
    rpc.set_trailing_metadata(((REASON_KEY, reason),))
    rpc.set_code(grpc.StatusCode[code])
    rpc.set_details(details)


class Handlers:
    def __init__(self, engine: Engine, budget: Budget, metrics: Metrics, callers: Callers) -> None:
        self._engine, self._budget, self._callers = engine, budget, callers
        self._jobs = Jobs(engine, budget)
        self._exchange = partial(Exchange, engine, budget, metrics)
        self._info = messages.InfoReply(**asdict(engine.info())).SerializeToString()

    def generic_handler(self) -> grpc.GenericRpcHandler:
        # Unary RPCs are read as streams, which looks the same on the wire. That way the handler
        # starts before the message arrives, and a client that never sends it can be dropped.
        methods: dict[str, Any] = {
            rpc: grpc.stream_unary_rpc_method_handler(partial(self._unary, name, message_class))
            for name, (rpc, message_class) in CALLS.items()
        }
        methods["Info"] = grpc.stream_unary_rpc_method_handler(lambda requests, rpc: self._info)
        methods["Transfer"] = grpc.stream_stream_rpc_method_handler(self._transfer)
        methods["Stream"] = grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def _unary(self, name: str, message_class: Any, requests: Iterator[bytes], rpc: Any) -> bytes:
        caller = Caller(requests, rpc, self._callers)
        try:
            request = caller.read_unary()
        except Overloaded as error:
            _set_status(rpc, *self._exchange(caller, "unknown").fail(error))
            return b""
        exchange = self._exchange(caller, "unknown")
        reply = b""
        try:
            message = parse(message_class, request or b"")
            del request
            exchange.kernel = _label(name, message)
            limit = min(message.reply_limit or _MAX_UNARY_REPLY, _MAX_UNARY_REPLY)
            result = exchange.run(message, partial(self._jobs.plan, name), reply_limit=limit)
            reply = Encoder(math.inf).encode(messages.Result, result)
            exchange.finish(len(reply))
        except Exception as failure:
            _set_status(rpc, *exchange.fail(failure))
        finally:
            # A large reply stays on the budget until the client has taken it.
            if len(reply) > INLINE_BYTES and rpc.add_callback(exchange.release):
                caller.expect_progress(self._callers.stall_seconds * len(reply) / INLINE_BYTES)
            else:
                exchange.release()
        return reply

    def _transfer(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        caller = Caller(requests, rpc, self._callers)
        header = caller.read()
        exchange = self._exchange(caller, "unknown")
        try:
            request = parse(messages.TransferRequest, header or b"")
            name = request.WhichOneof("part")
            if name not in CALLS:
                raise InvalidArgument("a transfer must begin with a call")
            message = getattr(request, name)
            exchange.kernel = _label(name, message)
            result = exchange.run(
                message, partial(self._jobs.plan, name), chunk_class=messages.TransferRequest
            )
            yield from self._reply(caller, exchange, result)
        except Exception as failure:
            _set_status(rpc, *exchange.fail(failure))
        finally:
            exchange.release()

    def _reply(self, caller: Caller, exchange: Exchange, result: Fields) -> Iterator[bytes]:
        encoder = Encoder()
        header = encoder.encode(messages.Reply, {"result": result})
        result.clear()
        exchange.finish(len(header) + sum(array.nbytes for array in encoder.deferred))
        caller.expect_progress()
        yield header
        for chunk in chunks.split(encoder.deferred):
            caller.expect_progress()
            yield chunk

    def _stream(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        caller = Caller(requests, rpc, self._callers)
        header = caller.read()
        opening = self._exchange(caller, "stream")
        counted = False
        try:
            request = parse(messages.StreamRequest, header or b"")
            if not request.HasField("open"):
                raise InvalidArgument("a stream must begin with open")
            self._budget.open_stream()
            counted = True
            result = opening.run(
                request.open,
                partial(self._jobs.plan, "open"),
                chunk_class=messages.StreamRequest,
                is_call=False,
            )
            del header, request
            session, grant = result["session"], opening.grant
            assert grant
            self._budget.resize(grant, STEP_ALLOWANCE + session.state_bytes)
            opening.kernel = None  # a stream's metrics are those of its steps
            yield from self._reply(caller, opening, result)
            yield from self._steps(caller, session, grant)
        except Exception as failure:
            _set_status(rpc, *opening.fail(failure))
        finally:
            opening.release()
            if counted:
                self._budget.close_stream()

    def _steps(self, caller: Caller, session: Session, grant: Grant) -> Iterator[bytes]:
        refused = False
        while not self._budget.stopping:
            caller.is_idle_stream = True
            frame = caller.read(self._engine.limits.stream_idle_seconds)
            caller.is_idle_stream = False
            if frame is None:
                return
            exchange = self._exchange(caller, "stream")
            request = parse(messages.StreamRequest, frame)
            action = request.WhichOneof("part")
            if action == "chunk" and refused:
                continue  # the rest of a request that has had its answer
            if action in (None, "open", "chunk"):
                raise InvalidArgument(
                    f"an open stream takes feed, read_state or reset, but got {action}"
                )
            refused = yield from self._step(
                caller, exchange, session, grant, action, getattr(request, action)
            )
            del frame, request
        _set_status(caller.rpc, "ABORTED", "", "the server is stopping")

    def _step(
        self,
        caller: Caller,
        exchange: Exchange,
        session: Session,
        grant: Grant,
        action: str,
        message: Any,
    ) -> Generator[bytes, None, bool]:
        """Answers one request on an open stream, and tells whether it was refused."""
        plan = getattr(session, action)
        try:
            result = exchange.run(
                message,
                lambda fields: as_job(plan(**fields)),
                chunk_class=messages.StreamRequest,
                stream=grant,
                is_call=False,
            )
            if grant.size != STEP_ALLOWANCE + session.state_bytes:
                self._budget.resize(grant, STEP_ALLOWANCE + session.state_bytes)
            if action != "feed":
                exchange.kernel = None
            yield from self._reply(caller, exchange, result)
            return False
        except Exception as failure:
            code, reason, details = exchange.fail(failure)
        finally:
            exchange.release()
        caller.expect_progress()
        refusal = {
            "code": "ABORTED" if code == "UNAVAILABLE" else code,
            "reason": reason,
            "details": details,
        }
        yield messages.Reply(refusal=refusal).SerializeToString()
        return True
