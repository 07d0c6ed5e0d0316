"""Slow links, outages and frozen peers. Each takes up to a minute, so they all run at once."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import neonrpc
from arrays import Random
from neonrpc._wire.methods import messages
from raw import Upload, tensor, unary
from relay import Relay
from servers import Server, free_port, wait_for


@contextmanager
def through(**link):
    with (
        Server() as server,
        Relay(server.port, **link) as relay,
        neonrpc.connect(relay.address, timeout=200) as device,
    ):
        yield server, relay, device


def upload(device, size):
    """With a small reply."""
    x = np.ones((1, size // 4), np.float32)
    assert device.interpolate(x, (1, 1), mode="nearest", layout="HW") == 1


def many_uploads_share_a_link():
    with through(rate=600e3) as (_, relay, device), ThreadPoolExecutor(16) as pool:
        list(pool.map(upload, [device] * 16, [2_200_000] * 16))
        assert relay.uploaded < 16 * 2_250_000  # none was repeated


def one_large_upload():
    with through(rate=400e3) as (_, relay, device):
        upload(device, 12_000_000)
        assert relay.uploaded < 12_100_000


def one_chunk_takes_longer_than_a_stall():
    with through(rate=25e3) as (_, relay, device):
        upload(device, 1_200_000)
        assert relay.uploaded < 1_250_000


def a_slow_download():
    with through(download_rate=300e3) as (server, _, device):
        assert (device.add(np.ones((3000, 1)), np.ones(1000)) == 2).all()
        assert server.metric("requests_total") == 1


def outage(seconds, relay):
    relay.flowing.clear()
    time.sleep(seconds)
    relay.flowing.set()


def streams_and_uploads_outlive_an_outage():
    random = Random(0)
    layer, x = random.gru(3, 4), random(2, 3)
    expected = neonrpc.local().load(layer)(x)[0][1]
    with through(rate=2e6) as (server, relay, device), ThreadPoolExecutor() as pool:
        idle, busy = device.load(layer).stream(), device.load(layer).stream()
        for stream in (idle, busy):
            stream.step(x[0])
        uploading = pool.submit(upload, device, 8_000_000)
        wait_for(lambda: relay.uploaded > 1_000_000)
        ended = pool.submit(outage, 30, relay)
        wait_for(lambda: not relay.flowing.is_set())
        np.testing.assert_array_equal(busy.step(x[1]), expected)
        ended.result()
        uploading.result()
        np.testing.assert_array_equal(idle.step(x[1]), expected)
        assert server.metric("requests_total", code="CANCELLED") is None


def a_longer_outage_than_the_setting_ends_a_stream():
    with (
        Server("--max-outage", "3s") as server,
        Relay(server.port) as relay,
        neonrpc.connect(relay.address) as device,
    ):
        stream = device.load(Random(0).gru(3, 4)).stream()
        relay.flowing.clear()
        wait_for(server.is_idle, 20)
        relay.flowing.set()
        with pytest.raises(neonrpc.StateLost):
            stream.step(np.zeros(3))


def a_frozen_server_is_dropped():
    with Server() as server, server.connect(timeout=None) as device, ThreadPoolExecutor() as pool:
        stream = device.load(Random(0).gru(3, 4)).stream()
        server.process.send_signal(signal.SIGSTOP)
        step = pool.submit(stream.step, np.zeros(3))
        with pytest.raises(neonrpc.Unavailable, match="has not answered for 40 s"):
            device.neg(1)
        assert isinstance(step.exception(), neonrpc.StateLost)
        server.process.send_signal(signal.SIGCONT)
        assert device.neg(1) == -1


def a_stalled_upload_is_dropped_beside_a_busy_one():
    request = messages.ElementwiseRequest(
        function="FUNCTION_NEG", operands=[tensor(np.ones(99999))]
    )
    with Server() as server, server.channel() as channel, Upload(channel, 8) as stalled:
        wait_for(lambda: unary(channel, "Elementwise", request) and stalled.call.done(), 60)


def a_board_that_was_away_for_long_is_not_taken_for_frozen():
    port = free_port()
    with neonrpc.connect(f"127.0.0.1:{port}") as device:
        with pytest.raises(neonrpc.Unavailable):
            device.info()
        time.sleep(43)
        with Server("--listen", port):
            assert device.load(Random(0).gru(3, 4)).bench(np.ones((2, 3)), seconds=0.5)


SCENES = [
    a_board_that_was_away_for_long_is_not_taken_for_frozen,
    many_uploads_share_a_link,
    one_large_upload,
    one_chunk_takes_longer_than_a_stall,
    a_slow_download,
    streams_and_uploads_outlive_an_outage,
    a_longer_outage_than_the_setting_ends_a_stream,
    a_frozen_server_is_dropped,
    a_stalled_upload_is_dropped_beside_a_busy_one,
]


@pytest.fixture(scope="module")
def started():
    with ThreadPoolExecutor(len(SCENES)) as pool:
        yield {scene: pool.submit(scene) for scene in SCENES}


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
def test(scene, started):
    started[scene].result()
