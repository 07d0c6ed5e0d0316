"""The RPCs. They take and give raw bytes, so that a malformed message gets a clear status."""

import logging
import math
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import grpc

from neonrpc._contract.errors import InvalidArgument, ModelMissing, ReplyTooLarge
from neonrpc._contract.requests import Feed, Open, ReadState, Reset
from neonrpc._contract.results import Refusal, Result
from neonrpc._wire import chunks
from neonrpc._wire.methods import CALLS, INLINE_BYTES, MAX_MESSAGE_BYTES, SERVICE, messages
from neonrpc._wire.patterns import Patterns
from neonrpc._wire.reader import Reader
from neonrpc._wire.schema import REPLY, RESULT, STREAM, TRANSFER, UNLOAD, Message
from neonrpc._wire.status import REASON_KEY, to_status
from neonrpc._wire.writer import Writer

from ..engine.engine import explain
from ..engine.exchange import Arrival, Exchange, ServedStream, Service
from ..engine.outcome import Outcome
from .caller import Caller, Callers

_log = logging.getLogger("neonrpc")
_MAX_UNARY_REPLY = MAX_MESSAGE_BYTES - 4096  # leaves room for the small fields
_FEW_OBJECTS_BYTES = 64 << 10  # as any call has, outside the budget


def _set_status(rpc: Any, status: Refusal) -> None:
    rpc.set_trailing_metadata(((REASON_KEY, status.reason),))
    rpc.set_code(grpc.StatusCode[status.code])
    rpc.set_details(status.details)


def _account(
    caller: Caller, exchange: Exchange, sent: int, code: str = "OK", reason: str = ""
) -> None:
    received, caller.bytes_received = caller.bytes_received, 0
    exchange.account(received, sent, code, reason)


def _fail(caller: Caller, exchange: Exchange, failure: Exception) -> Refusal:
    status = to_status(explain(failure))
    if caller.has_ended():
        remaining = caller.rpc.time_remaining()
        late = remaining is not None and remaining < 0.05
        code = "DEADLINE_EXCEEDED" if late else "CANCELLED"
        status = Refusal(code, "stalled" if caller.is_dropped else "", status.details)
    # These two only redirect a call, which is counted when it comes back.
    if not isinstance(failure, ModelMissing | ReplyTooLarge):
        _account(caller, exchange, 0, status.code, status.reason)
        kernel, model = exchange.outcome.kernel, exchange.outcome.model
        extra = {"kernel": kernel, "model": model, "code": status.code, "details": status.details}
        _log.debug("refused a call", extra=extra)
    return status


def _reply(caller: Caller, exchange: Exchange | None, result: Result) -> Iterator[bytes]:
    writer = Writer()
    header = writer.write_result(REPLY, result)
    if exchange and not result.missing:
        _account(caller, exchange, len(header) + sum([array.nbytes for array in writer.deferred]))
    caller.expect_progress()
    yield header
    for chunk in chunks.split(writer.deferred):
        caller.expect_progress()
        yield chunk


class Handlers:
    def __init__(self, service: Service, callers: Callers) -> None:
        self._service, self._callers, self._limits = service, callers, service.engine.limits
        self._patterns = Patterns(True, self._limits.check_tensor)
        self._info = messages.InfoReply(**asdict(service.engine.info())).SerializeToString()

    def generic_handler(self) -> grpc.GenericRpcHandler:
        # Unary RPCs are read as streams, which looks the same on the wire. That way the handler
        # starts before the message arrives, and a client that never sends it can be dropped.
        unary = grpc.stream_unary_rpc_method_handler
        methods: dict[str, Any] = {
            CALLS[part.name][0]: unary(partial(self._unary, part.message))
            for part in TRANSFER.members.values()
        }
        methods["Info"] = unary(lambda requests, rpc: self._info)
        methods["Unload"] = unary(self._unload)
        methods["Transfer"] = grpc.stream_stream_rpc_method_handler(self._transfer)
        methods["Stream"] = grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def _read(self, caller: Caller, message: Message, data: bytes) -> Arrival:
        is_streamed = message.make is None
        header, reader = self._patterns.read(message, data)
        objects = reader.object_bytes
        arrival = Arrival(
            header, 2 * reader.inline_bytes + objects * (objects > _FEW_OBJECTS_BYTES)
        )
        if not is_streamed:
            arrival.reply_limit = _MAX_UNARY_REPLY
            if 0 < reader.reply_limit < _MAX_UNARY_REPLY:
                arrival.reply_limit = reader.reply_limit
        elif reader.deferred or message is TRANSFER:
            arrival.receive = partial(_receive, caller, message, header, reader)
        return arrival

    def _read_first(self, caller: Caller, exchange: Exchange, message: Message) -> Arrival:
        with caller.first_message() as data:
            exchange.start_clock()
            return self._read(caller, message, data)

    def _unary(self, message: Message, requests: Iterator[bytes], rpc: Any) -> bytes:
        caller, reply = Caller(requests, rpc, self._callers), b""
        exchange = Exchange(self._service, caller)
        try:
            result = exchange.serve(self._read_first(caller, exchange, message))
            reply = Writer(math.inf).write_result(RESULT, result)
            if not result.missing:
                _account(caller, exchange, len(reply))
        except Exception as failure:
            _set_status(rpc, _fail(caller, exchange, failure))
        finally:
            # A large reply stays on the budget until the client has taken it.
            if len(reply) > INLINE_BYTES and rpc.add_callback(exchange.release):
                caller.expect_progress(self._callers.stall_seconds * len(reply) / INLINE_BYTES)
            else:
                exchange.release()
        return reply

    def _unload(self, requests: Iterator[bytes], rpc: Any) -> bytes:
        caller = Caller(requests, rpc, self._callers)
        try:
            with caller.first_message() as data:
                request = Reader(defers=False).read(UNLOAD, data)
            self._service.budget.unload(request.model_id, request.holder or caller.connection())
        except Exception as failure:
            _set_status(rpc, to_status(explain(failure)))
        return b""

    def _transfer(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        caller = Caller(requests, rpc, self._callers)
        exchange = Exchange(self._service, caller)
        try:
            arrival = self._read_first(caller, exchange, TRANSFER)
            if type(arrival.header) not in TRANSFER.members:
                raise InvalidArgument("a transfer must begin with a call")
            yield from _reply(caller, exchange, exchange.serve(arrival))
        except Exception as failure:
            _set_status(rpc, _fail(caller, exchange, failure))
        finally:
            exchange.release()

    def _stream(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        caller, stream = Caller(requests, rpc, self._callers), None
        opening = Exchange(self._service, caller, "stream")
        try:
            arrival = self._read_first(caller, opening, STREAM)
            if not isinstance(arrival.header, Open):
                raise InvalidArgument("a stream must begin with open")
            stream = ServedStream(self._service.budget)
            result = opening.serve(arrival, stream)
            opening.release()
            del arrival
            yield from _reply(caller, None, result)  # a stream's metrics are those of its steps
            if not result.missing:
                yield from self._steps(caller, stream)
        except Exception as failure:
            _set_status(rpc, _fail(caller, opening, failure))
        finally:
            opening.release()
            if stream:
                stream.close()

    def _steps(self, caller: Caller, stream: ServedStream) -> Iterator[bytes]:
        refused, listener = False, self._service.listener
        while not self._service.budget.stopping:
            caller.is_idle_stream = True
            frames = [caller.read(self._limits.stream_idle_seconds)]
            caller.is_idle_stream = False
            if frames[0] is None:
                if caller.is_dropped:
                    listener.record(Outcome("stream", stream.name, "ABORTED", "idle"))
                return
            # Handed over, so that an idle stream holds nothing of its last request.
            refused = yield from self._step(caller, stream, frames.pop() or b"", refused)
            listener.settle()
        _set_status(caller.rpc, Refusal("ABORTED", "", "the server is stopping"))

    def _step(
        self, caller: Caller, stream: ServedStream, frame: bytes, after_refusal: bool
    ) -> Generator[bytes, None, bool]:
        """Answers one request on an open stream, and tells whether it was refused."""
        exchange = Exchange(self._service, caller, "stream", stream.name)
        try:
            arrival = self._read(caller, STREAM, frame)
            if isinstance(arrival.header, memoryview) and after_refusal:
                return True  # the rest of a request that has had its answer
            if not isinstance(arrival.header, Feed | ReadState | Reset):
                raise InvalidArgument("an open stream takes feed, read_state or reset")
            result = exchange.step(arrival, stream)
            yield from _reply(caller, exchange if type(arrival.header) is Feed else None, result)
            return False
        except Exception as failure:
            status = _fail(caller, exchange, failure)
        finally:
            exchange.release()
        caller.expect_progress()
        yield Writer().write(
            REPLY, replace(status, code="ABORTED") if status.code == "UNAVAILABLE" else status
        )
        return True


def _receive(caller: Caller, message: Message, header: Any, reader: Reader) -> Any:
    request = chunks.complete(header, reader.deferred, iter(caller), message)
    if message is TRANSFER and caller.read() is not None:
        raise InvalidArgument("a message follows the last chunk that the tensors need")
    return request
