"""What a request can make the server hold outside its budget, and whose fault a failure is."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import neonrpc
from neonrpc._contract.contents import content_id
from neonrpc._contract.layers import Dense, Model
from neonrpc._wire.methods import CALLS, messages
from neonrpc._wire.writer import field_head
from raw import streamed, tensor, unary, wire
from samples import as_message, nested, valid_requests
from servers import Server

MIB = 1 << 20


def within(number, body):
    return field_head(number, len(body)) + body


CONSTANTS = within(2, b"\x0a\x01a" + within(2, within(3, bytes(4)))) * 4000
# Each is the body of a RunRequest that protobuf's own parser would make many times larger.
SWOLLEN = {
    "lengths": within(5, bytes(15_000_000)),
    "unpacked lengths": b"\x28\x01" * 7_000_000,
    "states": b"\x22\x00" * 7_000_000,
    "extents": within(3, within(2, b"\x01" * 15_000_000)),
    "layers": within(2, b"\x0a\x02\x3a\x00" * 3_500_000),
    "constants": within(2, within(1, within(8, CONSTANTS)) * 250),
    "text": within(1, b"a" * 15_000_000),
    "inline data": within(3, wire(tensor(np.ones(3_900_000)))) + b"\x0a\x01a",
}


@pytest.mark.parametrize("rpc", ["Run", "Transfer", "Stream"])
def test_large_messages_are_refused_within_the_budget(rpc):
    def send(body):
        call, request = (
            (unary, body)
            if rpc == "Run"
            else (streamed, [within(11 if rpc == "Transfer" else 1, body)])
        )
        with server.channel() as channel, pytest.raises(grpc.RpcError) as failure:
            call(channel, rpc, request)
        assert failure.value.code().name in ("RESOURCE_EXHAUSTED", "INVALID_ARGUMENT", "NOT_FOUND")

    with Server("--memory-budget", "128MiB") as server, ThreadPoolExecutor(16) as pool:
        before = server.status("VmRSS")
        list(pool.map(send, [*SWOLLEN.values(), *[SWOLLEN["inline data"]] * 16]))
        assert server.status("VmHWM") - before < 192 << 10


def test_too_many_lengths_are_refused_before_they_travel(device, random):
    with pytest.raises(neonrpc.LimitExceeded, match="lengths has 5000000 entries"):
        device.load(random.gru(1, 1))(random(2, 1), lengths=np.ones(5_000_000, int))


@pytest.mark.parametrize("name", CALLS)
def test_an_unknown_field_is_refused_by_number_wherever_it_is(server, random, name):
    request = as_message(valid_requests(random)[name])
    with server.channel() as channel:
        for part in nested(request):
            part.MergeFromString(b"\xe8\x04\x01")
            with pytest.raises(grpc.RpcError, match=f"{part.DESCRIPTOR.name} has field 77"):
                unary(channel, CALLS[name][0], request)
            part.DiscardUnknownFields()


def test_fields_may_come_in_any_order_and_lists_unpacked(server):
    x = b"\x1a\x08" + np.float32([0, 0]).tobytes() + b"\x10\x01\x10\x02"
    with server.channel() as channel:
        assert unary(channel, "Softmax", b"\x10\x01" + within(1, x)).outputs[0] == tensor(
            [[0.5, 0.5]]
        )
        weight, x = (wire(messages.Tensor(shape=shape)) for shape in ([1, 2], [1, 1]))
        data = [
            messages.TransferRequest(chunk=np.float32(part).tobytes()) for part in ([3], [1, 2])
        ]
        (reply,) = streamed(
            channel, "Transfer", [within(4, within(2, weight) + within(1, x)), *data]
        )
        assert reply.result.outputs[0] == tensor([[3, 6]])


FAULTY_SERVER = """
from neonrpc._cli import main
from neonrpc_server.compiler.passes import layouts
layouts._laid_out = lambda *arguments: int("a bug")
main(["serve"])
"""


def test_a_bug_is_not_the_callers_fault(monkeypatch, caplog):
    monkeypatch.setattr("neonrpc_server.compiler.passes.layouts._laid_out", lambda *_: int("a bug"))
    with (
        Server(command=[sys.executable, "-c", FAULTY_SERVER]) as server,
        server.connect() as remote,
    ):
        for device in (remote, neonrpc.local()):
            with pytest.raises(neonrpc.Error, match="has a fault") as failure:
                device.softmax([1, 2])
            assert not isinstance(failure.value, ValueError)
        assert "a bug" in server.log
        assert "a bug" in caplog.text


def test_a_scale_that_float32_rounds_is_no_fault():
    resized = neonrpc.local().interpolate(
        np.ones((1, 3), np.uint8), scale=(1, 20000001.0), layout="HW", like="onnx", mode="nearest"
    )
    assert (resized.shape, resized.min()) == ((1, 60_000_000), 1)


def test_a_tensors_type_is_in_a_models_id():
    ids = {content_id(Model((Dense(np.zeros((2, 2), dtype)),))) for dtype in ("f4", "i4")}
    assert len(ids) == 2
