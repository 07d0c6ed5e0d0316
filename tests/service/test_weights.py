"""Weights are sent once and stored once, and go with their last user."""

import gc
import weakref

import grpc
import numpy as np
import pytest

import neonrpc
from arrays import assert_same_bits
from graphs import layer, matmul, written
from neonrpc._contract import requests
from neonrpc._contract.contents import digest_of, stand_in
from neonrpc._contract.layers import Dense, Model
from neonrpc._layers.layer import GraphPart, Layer
from raw import unary
from relay import Relay
from samples import as_message
from servers import Server, wait_for

MIB = 1 << 20


@pytest.fixture
def fresh():
    with Server() as server, Relay(server.port) as relay:
        server.relay = relay
        yield server


def through_relay(server):
    return neonrpc.connect(server.relay.address)


def stored(server):
    return server.metric("models_resident_bytes") / MIB


class AnyRows(GraphPart, Layer):
    """A graph whose shape is left open."""

    def __init__(self, weight):
        self.name, self.fixed, self._parts = None, None, (self,)
        self.inputs, self.outputs, self.states, self._weight = ["x0"], ["y0"], [], weight

    def describe(self, shapes):
        return written(lambda b, x: matmul(b, x, self._weight), *shapes)


def test_shapes_lanes_chains_and_clients_share_one_weight(fresh, random):
    weight = random(1024, 1024)
    with through_relay(fresh) as device, through_relay(fresh) as other:
        model, dense = device.load(AnyRows(weight)), neonrpc.Dense(weight)
        for rows in range(1, 7):
            x = random(rows, 1024)
            assert_same_bits(model(x), neonrpc.local().dense(x, weight))
        model.stream(lanes=3).step(random(3, 1, 1024))
        other.load(neonrpc.Sequential(dense, neonrpc.Softmax(), dense))(x)
        other.load(neonrpc.Sequential(neonrpc.Reshape((1, -1)), dense, AnyRows(weight)))(x[0])
        assert fresh.metric("models_resident") == 9
        assert 4 < stored(fresh) < 4.3
        assert fresh.relay.uploaded < 4.3 * MIB


def test_tied_layers_store_and_send_their_weight_once(fresh, random):
    weight = random(512, 512, scale=512**-0.5)

    def write(b, x):
        for _ in range(200):
            x = b.apply("mul", matmul(b, x, weight.copy()), 1.01)
        return x

    with through_relay(fresh) as device:
        assert np.isfinite(device.load(layer(write, (1, 512)))(random(1, 512))).all()
    assert 1 < stored(fresh) < 2
    assert fresh.relay.uploaded < 1.2 * MIB


def test_another_form_of_a_weight_takes_its_data_again_and_no_others(fresh, random):
    narrowed, kept = random(512, 512), random(512, 31)
    chain = neonrpc.Sequential(neonrpc.Dense(narrowed), neonrpc.Dense(kept))
    with through_relay(fresh) as device:
        device.load(chain)
        fresh.relay.uploaded = 0
        model, x = device.load(chain, precision="int8"), random(512)
        assert narrowed.nbytes < fresh.relay.uploaded < narrowed.nbytes + kept.nbytes / 2
        assert_same_bits(model(x), neonrpc.local().load(chain, precision="int8")(x))


def test_a_weight_goes_with_its_last_user(fresh, random):
    shared, own = neonrpc.Dense(random(1024, 1024)), neonrpc.Dense(random(1024, 512))
    with fresh.connect() as device:
        first, second = device.load(neonrpc.Sequential(shared, own)), device.load(shared)
        assert stored(fresh) == pytest.approx(6, abs=0.1)
        first.close()
        assert stored(fresh) == pytest.approx(4, abs=0.1)
        second.close()
        assert (stored(fresh), fresh.metric("memory_used_bytes")) == (0, 0)


def test_evicting_a_model_counts_only_what_it_alone_held(random):
    shared, x = neonrpc.Dense(random(1024, 2048)), random(1024)
    with Server("--memory-budget", "32MiB") as server, server.connect() as device:
        idle = device.load(neonrpc.Sequential(shared, neonrpc.Softmax()))
        with device.load(shared).stream():
            with pytest.raises(neonrpc.DeadlineExceeded):
                device.with_options(timeout=0.5).neg(np.ones(13 * MIB // 4))
            assert server.metric("model_evictions_total") == 0
        assert device.neg(np.ones(13 * MIB // 4))[0] == -1
        assert idle(x).shape == (2048,)


def test_one_clients_close_costs_no_other_an_upload(fresh, random):
    dense, x = neonrpc.Dense(random(512, 512)), random(512)
    with through_relay(fresh) as device, fresh.connect() as other:
        model = device.load(dense)
        for each in (other, device):
            with each.load(dense) as same:
                same(x)
        fresh.relay.uploaded = 0
        model(x)
        assert (fresh.relay.uploaded < 10_000, fresh.metric("model_misses_total")) == (True, 0)
        model.close()
        assert fresh.metric("models_resident") == 0


def test_a_stock_client_holds_a_model_by_its_connection(fresh, random):
    load = as_message(requests.Load(Model((Dense(random(4, 4)),))))
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    first, second, third = (grpc.insecure_channel(fresh.address, options) for _ in range(3))
    with first, second, third:
        (model_id,) = {unary(channel, "Load", load).model_id for channel in (first, second)}
        unload = b"\x0a\x40" + model_id.encode()
        unary(first, "Unload", unload)
        assert fresh.metric("models_resident") == 1
        unary(third, "Unload", unload)  # as from the second, once it has connected anew
        assert fresh.metric("models_resident") == 0


def test_a_digest_cannot_change_anothers_weight(fresh, random):
    weight, x = random(64, 64), random(64)
    with fresh.connect() as device, fresh.channel() as channel:
        model = device.load(neonrpc.Dense(weight))
        expected, digest = model(x), digest_of(weight)
        claim = as_message(
            requests.Load(Model((Dense(stand_in(weight.dtype, (32, 128), digest)),)))
        )
        assert list(unary(channel, "Load", claim).missing) == [digest]
        claim.model.layers[0].dense.weight.data = bytes(weight.nbytes)
        softmax = as_message(requests.Softmax(stand_in(weight.dtype, weight.shape, digest)))
        for rpc, request in (("Load", claim), ("Softmax", softmax)):
            with pytest.raises(grpc.RpcError, match="has a digest"):
                unary(channel, rpc, request)
        assert_same_bits(
            device.load(neonrpc.Dense(weight, activation="relu"))(x), np.maximum(expected, 0)
        )
        assert fresh.metric("models_resident") == 2


def test_a_stream_reopens_with_only_the_missing_data(random):
    gru, x = random.gru(200, 200), random(2, 200)
    with Server("--memory-budget", "32MiB") as server, server.connect() as device:
        model = device.load(gru)
        device.neg(np.ones(4 * MIB - 64))
        assert server.metric("models_resident") == 0
        with model.stream() as stream:
            assert_same_bits(stream.feed(x), neonrpc.local().load(gru)(x)[0])
        wait_for(server.is_idle)


def test_local_shares_weights_and_frees_them_without_the_collector(random):
    device, dense = neonrpc.local(), neonrpc.Dense(random(64, 64))
    gc.disable()
    try:
        models = [device.load(dense), device.load(neonrpc.Sequential(dense, random.gru(64, 2)))]
        with models[1].stream() as stream:
            stream.step(random(64))
        first, second = (model._residents.only.model.footprint.constants for model in models)
        (shared,) = map(weakref.ref, first & second)
        del first, second
        models[0].close()
        assert shared()
        models[1].close()
        assert shared() is None
    finally:
        gc.enable()


def test_a_resident_models_calls_reuse_one_arena(random):
    device, x = neonrpc.local(1), random(512, 512)
    arenas = device._transport.engine.shared.arenas
    with device.load(neonrpc.Sequential(*[neonrpc.Dense(x)] * 2)) as model:
        for rows in (256, 512, 100, 512):
            model(x[:rows])
        assert arenas.trim(1 << 40) == pytest.approx(x.nbytes, rel=0.01)
    assert arenas.trim(1 << 40) == 0
