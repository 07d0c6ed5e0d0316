"""The Open Inference Protocol's RPCs, for the models of the folder."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import grpc
import numpy as np

from neonrpc._contract.errors import InvalidArgument, UnknownModel
from neonrpc._contract.parts import MAX_TEXT_BYTES
from neonrpc._contract.requests import MAX_NAME, Feed, Run
from neonrpc._contract.tensors import INT16, Array
from neonrpc._contract.version import __version__
from neonrpc._wire.status import to_status

from ..engine.catalogue import Version
from ..engine.engine import explain
from ..engine.exchange import Arrival, Exchange
from ..engine.listing import normal_name
from ..engine.sequences import Sequences
from ..engine.service import Service
from ..engine.signature import NamedType
from .caller import Caller, Callers
from .inference_messages import (
    BYTES,
    DATATYPE_OF,
    VERSION,
    Control,
    Inference,
    Input,
    messages,
    parse,
    read_inference,
    write_response,
)
from .replies import end_unary, fail, set_status
from .workers import in_own_pool

SERVICE = "inference.GRPCInferenceService"
_MAX_REPLY_BYTES = (2 << 30) - (16 << 20)  # protobuf's own limit, less room for the names


class InferenceHandlers:
    def __init__(self, service: Service, callers: Callers, sequences: Sequences) -> None:
        self._service, self._callers, self._sequences = service, callers, sequences
        self._catalogue, self._limits = service.catalogue, service.engine.limits

    def generic_handler(self) -> grpc.GenericRpcHandler:
        """Unary RPCs are read as streams, as on our own service."""
        live = messages.ServerLiveResponse(live=True).SerializeToString()
        about = messages.ServerMetadataResponse(
            name="neonrpc", version=__version__, extensions=["sequence"]
        ).SerializeToString()
        methods = {
            "ServerLive": in_own_pool(lambda requests, rpc: live, 4),
            "ServerReady": in_own_pool(self._server_ready, 4),
            "ServerMetadata": lambda requests, rpc: about,
            "ModelReady": partial(self._ask, messages.ModelReadyRequest, self._model_ready),
            "ModelMetadata": partial(self._ask, messages.ModelMetadataRequest, self._metadata),
            "ModelInfer": self._infer,
        }
        handlers = {
            name: grpc.stream_unary_rpc_method_handler(run) for name, run in methods.items()
        }
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    def _server_ready(self, requests: Iterator[bytes], rpc: Any) -> Any:
        is_ready = self._catalogue.is_ready and not self._service.budget.stopping
        return messages.ServerReadyResponse(ready=is_ready).SerializeToString()

    def _ask(
        self, kind: Any, answer: Callable[[Any, Caller], Any], requests: Iterator[bytes], rpc: Any
    ) -> Any:
        caller = Caller(requests, rpc, self._callers)
        try:
            with caller.first_message() as data:
                if len(data) > MAX_TEXT_BYTES:
                    raise InvalidArgument(f"a model's name has at most {MAX_NAME} characters")
                request = parse(kind, data)
            return answer(request, caller).SerializeToString()
        except Exception as failure:
            set_status(rpc, to_status(explain(failure)))
            return b""

    def _model_ready(self, request: Any, caller: Caller) -> Any:
        is_served = self._catalogue.peek(request.name) and request.version in ("", VERSION)
        return messages.ModelReadyResponse(
            ready=bool(is_served) and not self._service.budget.stopping
        )

    def _metadata(self, request: Any, caller: Caller) -> Any:
        version = self._catalogue.find(request.name, caller.has_ended)
        _check_version(request.name, request.version)
        response = messages.ModelMetadataResponse(
            name=version.name, versions=[VERSION], platform="neonrpc"
        )
        signature = version.signature
        for ports, listed in (
            (signature.inputs, response.inputs),
            (signature.outputs, response.outputs),
        ):
            for name, dtype, shape in ports:
                listed.add(name=name, datatype=DATATYPE_OF[dtype], shape=shape)
        if version.resident.model.chain.takes_jpeg:
            response.inputs[0].datatype, response.inputs[0].shape[:] = BYTES, [1]
        return response

    def _infer(self, requests: Iterator[bytes], rpc: Any) -> bytes:
        caller = Caller(requests, rpc, self._callers)
        exchange = Exchange(self._service, caller, "model")
        try:
            with caller.first_message() as data:
                exchange.start_clock()
                inference, size = read_inference(data, self._limits), len(data)
            del data
            _check_version(inference.model_name, inference.model_version)
            if inference.control:
                outputs = self._step(exchange, caller, inference, inference.control, size)
            else:
                version = exchange.take(inference.model_name)
                (x, *more), wanted = (
                    _inputs_for(version, inference),
                    _outputs_of(version, inference),
                )
                arrival = Arrival(Run(x, (), (), tuple(more)), 2 * size, None, _MAX_REPLY_BYTES)
                results = exchange.serve(arrival, None, version).outputs
                outputs = [(name, results[index]) for name, index in wanted]
            reply = write_response(inference, outputs)
        except Exception as failure:
            exchange.release()
            set_status(rpc, fail(caller, exchange, failure))
            return b""
        end_unary(caller, exchange, len(reply))
        return reply

    def _step(
        self, exchange: Exchange, caller: Caller, inference: Inference, control: Control, size: int
    ) -> list[tuple[str, Array]]:
        """A request that is refused leaves an open sequence as it was, unless it starts it anew."""
        key = normal_name(inference.model_name), control.sequence_id
        exchange.outcome.kernel = "stream"
        with self._sequences.turn(key, caller, size) as sequence:
            if control.starts:
                version = exchange.take(inference.model_name)
            elif sequence.opened:
                stream, version = sequence.opened
                exchange.join(stream)
            else:
                exchange.take(inference.model_name)  # a name that is not served is the first fault
                raise self._sequences.not_open(key)
            inputs, wanted = _inputs_for(version, inference), _outputs_of(version, inference)
            # A recurrent layer's x has its own axis of time. For the rest, a request is one frame.
            has_time = version.resident.model.chain.has_time
            x, *more = inputs if has_time else [each[None] for each in inputs]
            is_over = control.starts
            try:
                if control.starts:
                    exchange.join(stream := sequence.start(self._service, caller, version))
                arrival = Arrival(Feed(x, tuple(more)), 2 * size, None, _MAX_REPLY_BYTES)
                results = exchange.step(arrival, stream).outputs
                is_over = control.ends
            finally:
                if is_over or caller.has_ended():  # its client cannot tell if the step was taken
                    sequence.end()
                    exchange.outcome.stream = 0  # so a NaN in this step is no open stream's
        return [(name, results[i] if has_time else results[i][0, ...]) for name, i in wanted]


def _check_version(name: str, version: str) -> None:
    if version not in ("", VERSION):
        raise UnknownModel(
            f"the model {name!r:.80} has no version {version!r:.80}; its file is always {VERSION!r}"
        )


def _names(ports: Sequence[NamedType]) -> str:
    return ", ".join(repr(port.name) for port in ports)


def _inputs_for(version: Version, inference: Inference) -> list[Array]:
    ports, given = version.signature.inputs, inference.inputs
    if given.keys() != {port.name for port in ports}:
        found = ", ".join(map(repr, given)) or "none"
        raise InvalidArgument(
            f"the model {version.name!r} takes the inputs {_names(ports)}; "
            f"the request has {found:.400}"
        )
    return [_as_input(version, port, given[port.name]) for port in ports]


def _as_input(version: Version, port: NamedType, given: Input) -> Array:
    """As on our own service, an input may have a type whose every value the model's type holds."""
    chain, (datatype, array) = version.resident.model.chain, given
    if array is not None:
        if datatype == BYTES:
            fits = bool(chain.pixel_order)  # it begins with Decode
        elif array.dtype == INT16:
            fits = chain.takes_samples
        else:
            fits = array.dtype == port.dtype or np.can_cast(array.dtype, port.dtype)
        if fits:
            return array
    expected = BYTES if chain.takes_jpeg else DATATYPE_OF[port.dtype]
    raise InvalidArgument(
        f"input {port.name!r} has the datatype {datatype!r:.80}; expected {expected}"
    )


def _outputs_of(version: Version, inference: Inference) -> list[tuple[str, int]]:
    """Those that were asked for, each once, with its place among the model's."""
    ports = version.signature.outputs
    places = {port.name: index for index, port in enumerate(ports)}
    if not inference.outputs:
        return list(places.items())
    for name in inference.outputs:
        if name not in places:
            raise InvalidArgument(
                f"the model {version.name!r} has no output {name!r:.80}; it has {_names(ports)}"
            )
    return [(name, places[name]) for name in dict.fromkeys(inference.outputs)]
