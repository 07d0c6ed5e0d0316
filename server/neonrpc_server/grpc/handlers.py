"""The RPCs. They take and give raw bytes, so that a malformed message gets a clear status."""

import math
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import grpc

from neonrpc._contract.errors import InvalidArgument
from neonrpc._contract.requests import Feed, Open, ReadState, Reset
from neonrpc._contract.results import Refusal, Result
from neonrpc._wire import chunks
from neonrpc._wire.methods import CALLS, MAX_MESSAGE_BYTES, SERVICE, messages
from neonrpc._wire.patterns import Patterns
from neonrpc._wire.reader import Reader
from neonrpc._wire.schema import (
    DESCRIBE,
    DESCRIPTION,
    REPLY,
    RESULT,
    STREAM,
    TRANSFER,
    UNLOAD,
    Message,
)
from neonrpc._wire.status import to_status
from neonrpc._wire.writer import Writer

from ..engine.engine import explain
from ..engine.exchange import Arrival, Exchange
from ..engine.served_stream import ServedStream
from ..engine.service import Service
from .caller import Caller, Callers
from .replies import BUFFERED_BYTES, Delivery, account, end_unary, fail, set_status

_MAX_UNARY_REPLY = MAX_MESSAGE_BYTES - 4096  # leaves room for the small fields
_FEW_OBJECTS_BYTES = 64 << 10  # as any call has, outside the budget


def _reply(caller: Caller, exchange: Exchange | None, result: Result) -> Iterator[bytes]:
    """With the exchange, it enters the call in the books: a large reply once it has left."""
    writer = Writer()
    header = writer.write_result(REPLY, result)
    size = len(header) + sum([array.nbytes for array in writer.deferred])
    delivery, has_left = None, False
    if exchange and size <= BUFFERED_BYTES and not caller.ended:
        account(caller, exchange, size)
    elif exchange:
        delivery = Delivery(caller, exchange, size, is_unary=False)
    try:
        caller.expect_progress()
        yield header
        for chunk in chunks.split(writer.deferred):
            caller.expect_progress()
            yield chunk
        has_left = True
    finally:  # gRPC drops the generator of a call that has ended
        if delivery:
            delivery.end(has_left)


class Handlers:
    def __init__(self, service: Service, callers: Callers) -> None:
        self._service, self._callers, self._limits = service, callers, service.engine.limits
        self._patterns = Patterns(True, self._limits.check_tensor)
        self._about = asdict(service.engine.info())

    def generic_handler(self) -> grpc.GenericRpcHandler:
        # Unary RPCs are read as streams, which looks the same on the wire. That way the handler
        # starts before the message arrives, and a client that never sends it can be dropped.
        unary = grpc.stream_unary_rpc_method_handler
        methods: dict[str, Any] = {
            CALLS[part.name][0]: unary(partial(self._unary, part.message))
            for part in TRANSFER.members.values()
        }
        methods["Info"] = unary(self._info)
        methods["Describe"] = unary(self._describe)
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
        caller = Caller(requests, rpc, self._callers)
        exchange = Exchange(self._service, caller)
        try:
            result = exchange.serve(self._read_first(caller, exchange, message))
            reply = Writer(math.inf).write_result(RESULT, result)
        except Exception as failure:
            exchange.release()
            set_status(rpc, fail(caller, exchange, failure))
            return b""
        if result.missing:
            exchange.release()
        else:
            end_unary(caller, exchange, len(reply))
        return reply

    def _info(self, requests: Iterator[bytes], rpc: Any) -> Any:
        catalogue = self._service.catalogue
        catalogue.wait(lambda: not rpc.is_active())  # so that the list is whole
        return messages.InfoReply(**self._about | {"models": catalogue.names()}).SerializeToString()

    def _describe(self, requests: Iterator[bytes], rpc: Any) -> bytes:
        caller = Caller(requests, rpc, self._callers)
        try:
            with caller.first_message() as data:
                request = Reader(defers=False).read(DESCRIBE, data)
            version = self._service.catalogue.find(request.model_name, caller.has_ended)
            return Writer().write(DESCRIPTION, version.description)
        except Exception as failure:
            set_status(rpc, to_status(explain(failure)))
            return b""

    def _unload(self, requests: Iterator[bytes], rpc: Any) -> bytes:
        caller = Caller(requests, rpc, self._callers)
        try:
            with caller.first_message() as data:
                request = Reader(defers=False).read(UNLOAD, data)
            self._service.budget.unload(request.model_id, request.holder or caller.connection())
        except Exception as failure:
            set_status(rpc, to_status(explain(failure)))
        return b""

    def _transfer(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        caller = Caller(requests, rpc, self._callers)
        exchange = Exchange(self._service, caller)
        try:
            arrival = self._read_first(caller, exchange, TRANSFER)
            if type(arrival.header) not in TRANSFER.members:
                raise InvalidArgument("a transfer must begin with a call")
            result = exchange.serve(arrival)
            yield from _reply(caller, None if result.missing else exchange, result)
        except Exception as failure:
            set_status(rpc, fail(caller, exchange, failure))
        finally:
            exchange.release()

    def _stream(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        caller, stream = Caller(requests, rpc, self._callers), None
        opening = Exchange(self._service, caller, "stream")
        try:
            arrival = self._read_first(caller, opening, STREAM)
            if not isinstance(arrival.header, Open):
                raise InvalidArgument("a stream must begin with open")
            stream = ServedStream(self._service)
            result = opening.serve(arrival, stream)
            opening.release()
            del arrival
            yield from _reply(caller, None, result)  # a stream's metrics are those of its steps
            if not result.missing:
                yield from self._steps(caller, stream)
        except Exception as failure:
            set_status(rpc, fail(caller, opening, failure))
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
                    stream.report_idle()
                return
            # Handed over, so that an idle stream holds nothing of its last request.
            refused = yield from self._step(caller, stream, frames.pop() or b"", refused)
            listener.settle()
        set_status(caller.rpc, Refusal("ABORTED", "", "the server is stopping"))

    def _step(
        self, caller: Caller, stream: ServedStream, frame: bytes, after_refusal: bool
    ) -> Generator[bytes, None, bool]:
        """Answers one request on an open stream, and tells whether it was refused."""
        exchange = Exchange(self._service, caller)
        exchange.join(stream)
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
            status = fail(caller, exchange, failure)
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
