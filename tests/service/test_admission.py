"""The memory budget, the queue, resident models and streams."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import neonrpc
from neonrpc._wire.methods import SERVICE, messages
from raw import Upload, neg_header, tensor, wire
from servers import SERVING, Server, wait_for
from slow import slow_layer

MIB = 1 << 20


@pytest.fixture
def small():
    with Server("--memory-budget", "32MiB", "--max-streams", 6, "--threads", 1) as server:
        yield server
        wait_for(server.is_idle)


def floats(size):
    return np.ones(size // 4, np.float32)


def test_what_can_never_fit_is_refused_at_once(small):
    with small.connect() as device:
        with pytest.raises(
            neonrpc.LimitExceeded, match=r"needs 34 MiB.*32 MiB \(--memory-budget\)"
        ):
            device.neg(floats(17 * MIB))
        assert device.neg(floats(16 * MIB))[-1] == -1


def test_a_call_waits_for_room_while_small_ones_pass(small):
    with small.channel() as channel, small.connect() as device, ThreadPoolExecutor(1) as pool:
        with Upload(channel, 12 * MIB):
            wait_for(lambda: small.metric("memory_used_bytes") == 24 * MIB)
            waiting = pool.submit(lambda: (device.neg(floats(8 * MIB)), device.last_timing))
            wait_for(lambda: small.metric("calls_waiting") == 1)
            assert device.neg(1) == -1
            with pytest.raises(neonrpc.DeadlineExceeded):
                device.with_options(timeout=0.3).neg(floats(8 * MIB))
            wait_for(lambda: small.metric("calls_waiting") == 1)
        result, timing = waiting.result()
        assert (result == -1).all()
        assert timing.queue > timing.compute


def test_a_waiting_upload_is_not_buffered(small):
    sent = []

    def upload():
        yield wire(neg_header(15 * MIB // 4))
        for _ in range(15):
            sent.append(MIB)
            yield wire(messages.TransferRequest(chunk=bytes(MIB)))

    with small.channel() as channel:
        transfer = channel.stream_stream(f"/{SERVICE}/Transfer")
        for _ in range(8):  # gRPC would learn from these to widen its window
            list(transfer(upload()))
        sent.clear()
        with Upload(channel, 12 * MIB):
            wait_for(lambda: small.metric("memory_used_bytes") == 24 * MIB)
            with pytest.raises(grpc.RpcError):
                list(transfer(upload(), timeout=1))
        assert sum(sent) <= 3 * MIB


def test_stock_stubs_take_turns_to_send(small):
    request = wire(messages.ElementwiseRequest(function="FUNCTION_NEG", operands=[tensor(1)]))
    with small.channel() as channel, small.connect() as device:
        call, outbox = channel.stream_unary(f"/{SERVICE}/Elementwise"), queue.SimpleQueue()
        unsent = [call.future(iter(outbox.get, None)) for _ in range(2)]

        def has_to_wait():
            return call.future(iter([request]), timeout=0.3).exception()

        wait_for(has_to_wait)
        assert device.neg(1) == -1
        for future in unsent:
            future.cancel()
            outbox.put(None)
        wait_for(lambda: not has_to_wait())


def test_a_full_queue_is_overloaded_but_streams_and_health_go_on(small, random):
    with small.channel() as channel, small.connect() as device, ExitStack() as stack:
        limits = device.info().limits
        stream = stack.enter_context(device.load(random.gru(3, 4)).stream())
        for _ in range(limits["max_transfers"] + limits["max_waiting"]):
            stack.enter_context(Upload(channel, 1024))
        wait_for(lambda: small.metric("calls_waiting") == limits["max_waiting"])
        with pytest.raises(neonrpc.Overloaded, match="queue is full"):
            device.neg(floats(2 * MIB))
        assert device.neg(1) == -1
        assert stream.step(random(3)).shape == (4,)
        assert small.health() == SERVING


def test_waiting_and_stalling_both_end(small):
    with (
        small.channel() as channel,
        small.connect() as device,
        Upload(channel, 15 * MIB) as stalled,
    ):
        wait_for(lambda: small.metric("calls_in_flight") == 1)
        with pytest.raises(neonrpc.Overloaded, match="has waited"):
            device.neg(floats(8 * MIB))
        assert stalled.call.code().name == "CANCELLED"
        assert device.neg(floats(8 * MIB))[0] == -1


def test_an_evicted_model_is_sent_again_and_one_in_use_stays(small, random):
    weights, x = random(6, 1024, 1500), random(1024)
    with small.connect() as device, device.load(random.gru(3, 4)).stream() as stream:
        models = [device.load(neonrpc.Dense(weight)) for weight in weights]
        expected = [neonrpc.local().dense(x, weight) for weight in weights]
        weights[:] = 0
        assert small.metric("model_evictions_total") >= 2
        np.testing.assert_array_equal([model(x) for model in models], expected)
        assert small.metric("model_misses_total") >= 2
        assert stream.step(random(3)).shape == (4,)
        assert small.metric("memory_used_bytes") <= 32 * MIB


def test_a_call_that_only_just_fits_survives_an_eviction(small):
    with small.connect() as device:
        model, x = device.load(neonrpc.Dense(np.eye(1440))), np.ones((1800, 1440), np.float32)
        device.neg(np.ones(30 * MIB // 8, np.float32))
        assert small.metric("models_resident") == 0
        np.testing.assert_array_equal(model(x), x)


def test_equal_models_are_kept_once(small):
    with small.connect() as first, small.connect() as second:
        for device, activation in [(first, "relu"), (second, "ReLU"), (second, "tanh")]:
            device.load(neonrpc.Dense(np.eye(3), activation=activation))
    assert small.metric("models_resident") == 2


def test_streams_are_capped_and_idle_ones_starve_nobody(small, random):
    with small.connect() as device, ExitStack() as stack:
        model = device.load(random.gru(3, 4))
        streams = [stack.enter_context(model.stream()) for _ in range(6)]
        with pytest.raises(neonrpc.Overloaded, match="--max-streams"):
            model.stream()
        assert (device.neg(1), small.health()) == (-1, SERVING)
        streams[0].close()
        wait_for(lambda: small.metric("streams_open") == 5)
        model.stream()  # dropped without being closed
        wait_for(lambda: small.metric("streams_open") == 5)


def test_a_streams_state_is_on_the_budget(small, random):
    with small.connect() as device, device.load(random.gru(1, 8)).stream() as stream:
        wait_for(lambda: small.metric("streams_open"))
        before = small.metric("memory_used_bytes")
        stream.step(random(65536, 1))
        wait_for(lambda: small.metric("memory_used_bytes") == before + 2 * MIB)
        with pytest.raises(neonrpc.LimitExceeded):
            stream.feed(random(16, 65536, 1))
        assert stream.state.shape == (1, 65536, 8)


def test_an_idle_stream_expires(random):
    with (
        Server("--stream-idle", 1) as server,
        server.connect() as device,
        device.load(random.gru(3, 4)).stream() as stream,
    ):
        wait_for(server.is_idle)
        with pytest.raises(neonrpc.StateLost, match="idle"):
            stream.step(random(3))


def test_long_work_holds_up_nobody_and_stops_at_its_deadline(random):
    layer, x = slow_layer(random)
    with Server() as server, server.connect() as device, ThreadPoolExecutor(1) as pool:
        model = device.with_options(timeout=3).load(layer)
        long_call = pool.submit(model, x)
        wait_for(lambda: server.metric("calls_in_flight") == 1)
        with device.load(random.gru(3, 4)).stream() as stream:
            assert stream.step(random(3)).shape == (4,)
        assert server.health() == SERVING
        assert not long_call.done()
        with pytest.raises(neonrpc.DeadlineExceeded):
            long_call.result()
        with model.stream() as stream:
            with pytest.raises(neonrpc.DeadlineExceeded):
                stream.feed(x)
            with pytest.raises(neonrpc.StateLost, match="timed out"):
                stream.step(x[0])
        wait_for(server.is_idle, 5)


def test_each_precision_is_a_resident_of_its_own_size(random):
    layer, sizes = neonrpc.Dense(random(1024, 1024)), [0]
    with Server() as server, server.connect() as device:
        for precision in ("float32", "float16", "int8", "int8"):
            device.load(layer, precision=precision)
            sizes.append(server.metric("models_resident_bytes"))
        assert server.metric("models_resident") == 3
    assert np.diff(sizes) / sizes[1] == pytest.approx([1, 0.5, 0.25, 0], abs=0.01)
