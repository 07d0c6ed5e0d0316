"""Nobody waits for what is not in their way, and nothing crosses the network twice."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import neonrpc
from neonrpc._contract.layers import Model
from neonrpc._contract.requests import Load
from neonrpc._wire import chunks
from neonrpc._wire.schema import TRANSFER
from neonrpc._wire.writer import Writer
from neonrpc_server.engine.budget import Budget, Grant
from neonrpc_server.limits import Limits
from raw import Upload, streamed
from relay import Relay
from servers import Server, wait_for

MIB = 1 << 20


def floats(size):
    return np.ones(size // 4, np.float32)


def wide_layer(random, size):
    return neonrpc.Sequential(
        random.gru(2, 1024), neonrpc.Dense(random(1024, (size - 12 * MIB) // 4096))
    )


def test_calls_pass_one_that_an_idle_stream_keeps_waiting(random):
    with (
        Server("--memory-budget", "256MiB") as server,
        server.connect() as device,
        ThreadPoolExecutor(1) as pool,
    ):
        with device.load(wide_layer(random, 72 * MIB)).stream():
            large = pool.submit(device.neg, floats(100 * MIB))
            wait_for(lambda: server.metric("calls_waiting") == 1)
            for _ in range(3):
                assert device.neg(floats(8 * MIB))[-1] == -1
            assert not large.done()
        assert large.result()[-1] == -1


def test_a_large_call_waits_for_one_round_of_those_that_pass_it():
    budget, stay = Budget(Limits(memory_budget_bytes=100 * MIB)), lambda: False
    before, large, passer, late = (Grant(size * MIB) for size in (30, 90, 30, 30))
    budget.admit(before, stay)
    with ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(budget.admit, large, stay)
        wait_for(lambda: budget.waiting == 1)
        budget.admit(passer, stay)
        budget.release(before)
        held_back = pool.submit(budget.admit, late, stay)
        wait_for(lambda: budget.waiting == 2)
        budget.admit(Grant(1000), stay)  # it leaves the room that is owed
        budget.release(passer)
        waiting.result()
        assert not held_back.done()
        budget.release(large)
    assert budget.granted == 30 * MIB + 1000


def test_slots_are_bounded_and_go_in_order():
    budget, stay, order = Budget(Limits(max_calls=1)), lambda: False, []
    grants = [Grant(0) for _ in range(4)]

    def compute(grant):
        budget.take_slot(grant, stay)
        order.append(grant)
        budget.return_slot(grant)

    budget.take_slot(grants[0], stay)
    with ThreadPoolExecutor(3) as pool:
        for count, grant in enumerate(grants[1:], 1):
            pool.submit(compute, grant)
            wait_for(lambda count=count: budget.waiting == count)
        budget.return_slot(grants[0])
    assert order == grants[1:]


def test_uploads_hold_no_compute_slot():
    with (
        Server() as server,
        server.channel() as channel,
        server.connect() as device,
        ExitStack() as stack,
    ):
        count = 2 * device.info().limits["max_calls"]
        for _ in range(count):
            stack.enter_context(Upload(channel, 1_200_000))
        wait_for(lambda: server.metric("calls_in_flight") == count)
        assert device.neg(np.ones(6))[0] == device.neg(floats(2 * MIB))[0] == -1
        assert (server.metric("calls_in_flight") >= count, server.metric("calls_waiting")) == (
            True,
            0,
        )


def test_loading_a_model_that_is_in_use_costs_nothing(random):
    layer = wide_layer(random, 44 * MIB)
    with (
        Server("--memory-budget", "128MiB") as server,
        server.connect() as first,
        first.load(layer).stream(),
    ):
        with Relay(server.port) as relay, neonrpc.connect(relay.address) as second:
            second.load(layer)
            assert relay.uploaded < 10_000
        # A client that sends it anyway is not made to wait for room for a second copy.
        writer = Writer(0)
        header = writer.write(TRANSFER, Load(Model(layer._parts)))
        with server.channel() as channel:
            assert streamed(channel, "Transfer", [header, *chunks.split(writer.deferred)])[
                0
            ].result.model_id
        assert (server.metric("models_resident"), server.metric("model_evictions_total")) == (1, 0)


def test_threads_that_share_a_missing_model_upload_it_once(random):
    weight, x, together = random(1024, 1024), random(1024), threading.Barrier(8)

    def at_once(call):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda _: (together.wait(), call())[1], range(8)))

    with (
        Server("--memory-budget", "32MiB") as server,
        Relay(server.port) as relay,
        neonrpc.connect(relay.address) as device,
    ):
        model, *_ = at_once(lambda: device.load(neonrpc.Dense(weight)))
        assert weight.nbytes < relay.uploaded < 1.1 * weight.nbytes
        device.neg(floats(16 * MIB))
        assert server.metric("models_resident") == 0
        relay.uploaded = 0
        np.testing.assert_array_equal(
            at_once(lambda: model(x)), [neonrpc.local().dense(x, weight)] * 8
        )
        assert weight.nbytes < relay.uploaded < 1.1 * weight.nbytes


@pytest.mark.parametrize(("side", "repeats"), [(200, 0), (20, 1)])
def test_a_small_input_with_a_large_output_is_uploaded_once(server, random, side, repeats):
    x = random(side, side)
    with Relay(server.port) as relay, neonrpc.connect(relay.address) as device:
        before = server.metric("transferred_bytes_total", direction="received") or 0
        for _ in range(5):
            assert device.interpolate(x, 1000, layout="HW").shape == (1000, 1000)
        counted = server.metric("transferred_bytes_total", direction="received") - before
        assert counted < 5.5 * x.nbytes
        # Only a request of a few kilobytes is tried as a unary call, and only the first time.
        assert relay.uploaded < (5 + repeats) * x.nbytes + 7000 + x.nbytes // 2


def test_closing_a_model_frees_it_once_its_streams_end(random):
    with Server() as server, server.connect() as device:
        with device.load(random.gru(3, 4)) as model:
            stream = model.stream()
        with pytest.raises(neonrpc.InvalidArgument, match="the model is closed"):
            model(random(2, 3))
        assert stream.step(random(3)).shape == (4,)
        stream.close()
        wait_for(
            lambda: server.metric("models_resident") == 0 == server.metric("memory_used_bytes")
        )


def test_a_convolution_keeps_only_the_forms_that_its_shapes_need(random):
    weight = random(96, 96, 3, 3)
    with Server() as server, server.connect() as device:
        model = device.load(neonrpc.Conv2d(weight, padding=1))
        model(random(1, 96, 2, 2))
        assert server.metric("models_resident_bytes") < 1.1 * weight.nbytes
        for side in (16, 15, 16):
            model(random(1, 96, side, side))
        wait_for(lambda: 5 < server.metric("models_resident_bytes") / weight.nbytes < 5.2)
