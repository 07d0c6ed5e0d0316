"""No request gets round the memory budget or its deadline."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
import pytest

import neonrpc
from graphs import layer
from neonrpc._contract import operators
from neonrpc._graph.builder import GraphBuilder
from neonrpc._verify.random_graphs import WrittenGraph
from neonrpc._wire.methods import SERVICE, SMALL_KEY, messages
from raw import tensor, wire
from servers import Server, wait_for

KIB_OF_BUDGET = 128 << 10
WITHOUT_THE_COLLECTOR = "import gc; gc.disable(); from neonrpc._cli import main; main()"


def growth(server, before):
    return (server.status("VmHWM") - before) / KIB_OF_BUDGET


def test_a_closed_stream_frees_its_state_at_once(random):
    command = [sys.executable, "-c", WITHOUT_THE_COLLECTOR, "serve"]

    def write(b):
        x, state = b.new((1,)), b.new((4 << 20,))
        following = b.apply("add", state, x)
        return b.finish(
            {"x": x}, {"s": (state, following, None)}, {"y": b.slice(following, 0, range(1))}
        )

    with Server("--memory-budget", "128MiB", command=command) as server, server.connect() as device:
        before = server.status("VmRSS")
        for _ in range(20):
            with (
                device.load(WrittenGraph(write(GraphBuilder()))) as model,
                model.stream() as stream,
            ):
                assert stream.step([1]) == 1
                with pytest.raises(neonrpc.InvalidArgument):
                    stream.step([1, 2])
            with device.load(neonrpc.Dense(random(1024, 2048))) as model:
                model.stream().step(random(1024))
        assert growth(server, before) < 1.2


def vast_pool(averages, b, x):
    side = 200_000
    pool = operators.Pool(averages, (side, side), (1, 1), (1, 1), (0, 0, 0, 0))
    return b.emit(pool, b.expand(x, (1, 1, side, side)))


def vast_kernel(groups, b, x):
    """A thousand pixels of millions of taps each, from a few megabytes."""
    rule = operators.Convolve((1, 1), (1, 1), (0, 0, 0, 0), groups)
    weight = b.expand(np.ones((), np.float32), (2, 2 // groups, 1, 1 << 21))
    return b.emit(rule, b.expand(x, (1, 2, 1, (1 << 21) + 40_000)), weight)


@pytest.mark.parametrize(
    "write",
    [
        partial(vast_pool, True),
        partial(vast_pool, False),
        partial(vast_kernel, 1),
        partial(vast_kernel, 2),
    ],
)
def test_a_step_that_would_take_minutes_stops_at_its_deadline(server, remote, write):
    graph, x = layer(write, (1, 1, 1, 1)), np.ones((1, 1, 1, 1))
    for device in (remote, neonrpc.local()):
        model = device.load(graph)
        model._settings = device.with_options(timeout=0.3)._settings
        with model, pytest.raises(neonrpc.DeadlineExceeded):
            model(x)
    wait_for(lambda: server.metric("calls_in_flight") == 0, 5)


def many_concats(count, b, x):
    joined = [b.concat([x] * 1000, 0) for _ in range(count)]
    return b.reduce("sum", b.concat(joined, 0), [0])


def test_a_vast_graph_compiles_within_the_budget():
    with Server("--memory-budget", "128MiB") as server, server.connect(timeout=100) as device:
        before = server.status("VmRSS")
        assert device.load(layer(partial(many_concats, 400), (1,)))([1]) == 400_000
        assert growth(server, before) < 1.2


def lane_by_lane(b, x):
    """With 1,024 lanes, each of these becomes thousands of nodes."""
    for _ in range(12):
        x = b.emit(operators.Convolve((1, 1), (1, 1), (0, 0, 0, 0), 1), x, x)
    return x


def test_compiling_is_refused_beyond_the_budget_and_leaves_nothing_reserved(monkeypatch):
    monkeypatch.setenv("NEONRPC_MEMORY_BUDGET", "16MiB")
    with Server() as server, server.connect() as remote:
        for device in (remote, neonrpc.local()):
            with pytest.raises(neonrpc.LimitExceeded, match=r"compiling .* \(--memory-budget"):
                device.load(layer(lane_by_lane, (1, 1, 1, 1))).stream(lanes=1024)
        wait_for(server.is_idle)


def test_a_vast_integer_convolution_is_refused(monkeypatch):
    def write(b, x):
        levels = b.expand(b.cast(x, np.dtype(np.uint8)), (1, 2**30, 16, 16))
        rule, zero = operators.Convolve((1, 1), (1, 1), (0,) * 4, 1), np.zeros((), np.uint8)
        return b.emit(operators.IntegerConvolve(rule), levels, levels, zero, zero)

    monkeypatch.setenv("NEONRPC_MEMORY_BUDGET", "8MiB")
    with pytest.raises(neonrpc.LimitExceeded, match="budget"):
        neonrpc.local().load(layer(write, (1, 1, 1, 1)))(np.ones((1, 1, 1, 1)))


def test_many_tiny_models_stay_within_the_budget():
    with Server("--memory-budget", "1MiB") as server, server.connect() as remote:
        held = []
        for index in range(80):
            held.append(remote.load(layer(lambda b, x, n=index: b.apply("add", x, n), (1,))))
            wait_for(lambda: server.metric("memory_used_bytes") <= 1 << 20)
        assert held[0]([1.0]) == 1


def test_compiling_stops_at_its_deadline():
    graph = layer(lane_by_lane, (1, 1, 1, 1))
    with Server() as server, server.connect() as remote:
        for device in (remote, neonrpc.local()):
            with (
                device.with_options(timeout=0.25).load(graph) as model,
                pytest.raises(neonrpc.DeadlineExceeded),
            ):
                model.stream(lanes=1024)
        wait_for(lambda: server.metric("memory_used_bytes") == 0)
        assert server.metric("requests_total", kernel="load", code="DEADLINE_EXCEEDED") == 1


def test_loads_that_fit_only_in_turn_all_succeed(random):
    layers = [neonrpc.Dense(random(1024, 2560)) for _ in range(6)]
    with (
        Server("--memory-budget", "32MiB") as server,
        server.connect() as device,
        ThreadPoolExecutor(6) as pool,
    ):
        assert len(list(pool.map(device.load, layers))) == 6
        assert server.metric("memory_used_bytes") <= 32 << 20


@pytest.mark.parametrize("claim", [(), ((SMALL_KEY, "1"),)])
def test_no_header_lets_large_messages_arrive_all_at_once(claim):
    request = wire(messages.RunRequest(x=tensor(np.ones(3_900_000)), model_id="none"))
    options = [("grpc.primary_user_agent", "neonrpc-python"), ("grpc.use_local_subchannel_pool", 1)]

    def send(_):
        with grpc.insecure_channel(
            server.address, [*options, ("grpc.enable_http_proxy", 0)]
        ) as channel:
            call = channel.unary_unary(f"/{SERVICE}/Run").future(request, metadata=claim)
            return call.code().name

    with Server("--memory-budget", "128MiB") as server, ThreadPoolExecutor(32) as pool:
        before = server.status("VmRSS")
        assert set(pool.map(send, range(32))) <= {"NOT_FOUND", "INVALID_ARGUMENT"}
        assert growth(server, before) < 1.5
