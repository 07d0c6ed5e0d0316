"""Lists of servers, and names whose addresses change."""

import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import neonrpc
from neonrpc._remote.endpoint import routes_to
from neonrpc._wire.address import Address, parse_address
from relay import Relay
from servers import Server, free_port, wait_for


@pytest.fixture
def names(monkeypatch):
    """The resolver's whole knowledge, beyond numbers: a list of addresses for each name."""
    known, real = {}, socket.getaddrinfo

    def look_up(host, port, *rest, **options):
        options["flags"] = socket.AI_NUMERICHOST
        ips = known.get(host, [host])
        return [
            entry
            for ip in (ips() if callable(ips) else ips)
            for entry in real(ip, port, *rest, **options)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return known


def calls(server):
    return server.metric("requests_total", code="OK") or 0


@pytest.mark.parametrize("form", ["list", "one name"])
def test_a_frozen_server_fails_no_call_and_returns_when_it_thaws(form, names, random):
    port = free_port()
    names["neonrpc.default.svc.cluster.local"] = hosts = ["127.0.0.2", "127.0.0.3"]
    addresses = [f"{host}:{port}" for host in hosts]
    target = addresses if form == "list" else f"neonrpc.default.svc.cluster.local:{port}"
    with (
        Server("--listen", addresses[0]) as frozen,
        Server("--listen", addresses[1]) as well,
        neonrpc.connect(target, timeout=8) as device,
    ):
        model = device.load(random.gru(3, 4))
        wait_for(lambda: device.neg(1) and calls(frozen) > 2 and calls(well) > 2)
        before = calls(frozen)
        frozen.process.send_signal(signal.SIGSTOP)
        actions = [lambda: device.neg(1), lambda: device.neg(random(600_000)), model.stream] * 4
        with ThreadPoolExecutor(len(actions)) as pool:
            list(pool.map(lambda action: action(), actions))
        frozen.process.send_signal(signal.SIGCONT)
        wait_for(lambda: device.neg(1) and calls(frozen) > before + 20)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["refuses", "silent"])
def test_a_board_is_found_at_its_new_address(fate, names):
    port = free_port()
    names["pi.local"] = ["127.0.0.2"]
    with (
        Server("--listen", f"127.0.0.2:{port}") as old,
        Server("--listen", f"127.0.0.3:{port}") as new,
        neonrpc.connect(f"pi.local:{port}") as device,
    ):
        assert device.neg(1) == -1
        names["pi.local"] = ["127.0.0.3"]
        old.process.send_signal(fate)
        assert device.neg(1) == -1
        assert calls(new) == 1


def test_a_board_that_was_off_joins_its_list(names, server):
    with Server() as late, neonrpc.connect([server.address, f"pi.local:{late.port}"]) as device:
        assert device.neg(1) == -1
        names["pi.local"] = ["127.0.0.1"]
        wait_for(lambda: device.neg(1) and calls(late))


def test_an_unknown_name_and_a_resolver_that_hangs(names, server):
    with neonrpc.connect("pi.local") as device, pytest.raises(ConnectionError, match="not known"):
        device.info()
    answered = threading.Event()
    names["pi.local"] = lambda: answered.wait() and []
    with neonrpc.connect("pi.local", 0.2) as device, pytest.raises(neonrpc.DeadlineExceeded):
        device.info()
    with neonrpc.connect(["pi.local", server.address]) as device:
        assert device.neg(1) == -1
    answered.set()


def test_a_scope_is_kept():
    address = parse_address("target", "[fe80::1%lo]:7", 0)
    assert routes_to(address) == [f"ipv6:[fe80::1%25{socket.if_nametoindex('lo')}]:7"]


def test_one_machines_addresses_are_one_server(names):
    names["pi"] = ["fd00::1", "fd00::2", "127.0.0.2"]
    assert len(routes_to(Address("pi", 7))) == 1


def test_each_break_in_a_long_call_gets_its_own_retries(server, random):
    x = random(1_000_000)
    with (
        Relay(server.port, rate=1e6) as relay,
        neonrpc.connect(relay.address) as device,
        ThreadPoolExecutor(1) as pool,
    ):
        call = pool.submit(device.neg, x)
        for _ in range(2):
            time.sleep(2)
            relay.cut()
        assert (call.result() == -x).all()


def test_a_port_in_place_of_the_timeout_is_pointed_out():
    with pytest.warns(UserWarning, match=r"connect\('board:50051'\)"):
        neonrpc.connect("board", 50051)
    neonrpc.connect("board", 3600)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["refuses", "silent"])
def test_a_first_call_reaches_the_board_whose_name_is_slow(fate, names, server):
    names["pi.local"] = lambda: time.sleep(2) or ["127.0.0.1"]
    with Server() as bad, neonrpc.connect([bad.address, f"pi.local:{server.port}"], 15) as device:
        bad.process.send_signal(fate)
        assert device.neg(1) == -1


def test_a_stream_outlives_a_change_to_its_boards_other_addresses(names, server, random):
    names["pi.local"] = ["127.0.0.1"]
    with (
        Relay(server.port) as relay,
        neonrpc.connect(relay.address.replace("127.0.0.1", "pi.local")) as device,
        device.load(random.gru(3, 4)).stream() as stream,
    ):
        names["pi.local"] = ["127.0.0.1", "::1"]
        relay.flowing.clear()
        threading.Timer(6, relay.flowing.set).start()
        assert stream.step(random(3)).shape == (4,)
