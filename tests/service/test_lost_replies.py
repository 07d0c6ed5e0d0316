"""What the books say of a reply that never arrives."""

import grpc
import numpy as np
import pytest
from tritonclient import grpc as triton

import neonrpc
from inference import infer
from neonrpc._wire.methods import SERVICE, messages
from raw import tensor, unary
from relay import Relay
from servers import Server, wait_for

X = np.zeros((1, 1, 2, 2), np.float32)
KILOBYTES = (900, 4000)  # one message, and chunks


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for size in KILOBYTES:
        neonrpc.Interpolate((size, 256)).save(folder / f"{size}.neonrpc")
    with Server("--models", folder) as server:
        yield server


@pytest.mark.parametrize("size", KILOBYTES)
@pytest.mark.parametrize("way", ["call", "step", "inference"])
def test_a_reply_that_times_out_on_its_way_is_an_error(board, size, way):
    def count(code):
        return board.metric("model_requests_total", model=str(size), code=code) or 0

    code = (
        "CANCELLED" if way == "step" else "DEADLINE_EXCEEDED"
    )  # a step's deadline is the client's
    before = count(code)
    with (
        Relay(board.port, download_rate=20e3) as relay,
        neonrpc.connect(relay.address, timeout=0.7) as device,
        triton.InferenceServerClient(relay.address) as client,
    ):
        calls = {
            "call": lambda: device.model(str(size))(X),
            "step": lambda: device.model(str(size)).stream().step(X),
            "inference": lambda: infer(client, str(size), {"x": X}, client_timeout=0.7),
        }
        with pytest.raises((neonrpc.DeadlineExceeded, triton.InferenceServerException)):
            calls[way]()
        wait_for(lambda: count(code) == before + 1)  # long before the link drains
    wait_for(board.is_idle)
    assert (count(code), count("OK")) == (before + 1, 0)


def test_a_large_reply_that_arrives_is_a_success_and_a_cancelled_one_is_not(board):
    def count(code):
        return board.metric("requests_total", kernel="interpolate", code=code)

    resize = {"size": [3000, 256]}
    request = messages.InterpolateRequest(x=tensor(X), resize=resize)
    with board.channel() as channel:
        unary(channel, "Interpolate", request)
    wait_for(lambda: count("OK") == 1)
    with (
        Relay(board.port, download_rate=100e3) as relay,
        grpc.insecure_channel(relay.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        call = channel.unary_unary(f"/{SERVICE}/Interpolate").future(request.SerializeToString())
        wait_for(lambda: board.metric("calls_in_flight"))
        call.cancel()
        wait_for(lambda: count("CANCELLED") == 1 or relay.cut())
    assert count("OK") == 1
