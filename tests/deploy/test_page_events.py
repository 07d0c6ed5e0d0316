"""What happens on one server, and what its live page then says. The page is never reloaded."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neonrpc
from arrays import Random
from boards import fake_sysfs, write_files
from browsers import open_page, rows, status, texts
from relay import Relay
from servers import Server, http_get, wait_for
from slow import slow_layer

POLICY = "devices/system/cpu/cpufreq/policy0"
ZONE = "class/thermal/thermal_zone0"
ALARM = "class/hwmon/hwmon1/in0_lcrit_alarm"
NOTHING = "\N{EN DASH}"
HEALTHY = {f"{POLICY}/scaling_max_freq": 1800000, f"{ZONE}/temp": 50000, ALARM: 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    Random(0).gru(3, 4).save(folder / "voice.neonrpc")
    neonrpc.Softmax().save(folder / "rare.neonrpc")
    return folder


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    root = fake_sysfs(tmp_path_factory.mktemp("sys"))
    write_files(root, HEALTHY)
    return root


@pytest.fixture(scope="module")
def server(folder, sysfs):
    with Server("--models", folder, "--sysfs", sysfs, "--memory-budget", "160MiB") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.connect() as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def page(browser, server):
    """The page itself comes through a slow link."""
    port = server.metrics_address.rpartition(":")[2]
    with Relay(port, delay=0.05, download_rate=100e3) as link:
        open_page(browser, link.address)
        wait_for(lambda: status(browser) == ["Serving"])
        yield
        assert browser.get_log("browser") == []
        browser.get("about:blank")


@pytest.fixture(scope="module", autouse=True)
def slow_calls(page, client):
    """When each was answered. They go on beside the other tests, which saves waiting for them."""
    stop, times, model = threading.Event(), [], client.model("rare")

    def call():
        start = time.monotonic()
        while not stop.wait(start + 5 * len(times) - time.monotonic()):
            model([1, 2])
            times.append(time.monotonic())

    caller = threading.Thread(target=call)
    caller.start()
    yield times
    stop.set()
    caller.join()


def named(browser, table, name):
    """The rows that begin with this name, without it."""
    return [row[1:] for row in rows(browser, table) if row[0].split("\n")[0] == name]


def test_files_and_their_versions(browser, server, client, folder, random):
    broken = folder / "<img src=x> & co.neonrpc"
    with client.model("voice").stream():
        random.gru(3, 5).save(folder / "voice.neonrpc")
        broken.write_bytes((folder / "voice.neonrpc").read_bytes()[:-9])
        wait_for(lambda: len(named(browser, "held", "voice")) == 2 and rows(browser, "problems"))
        assert [(row[0], row[1], row[3]) for row in named(browser, "held", "voice")] == [
            ("folder", "float32", "0"),
            ("folder, old version", "float32", "1"),
        ]
        ((file, reason),) = rows(browser, "problems")
        assert (file, status(browser)) == (broken.name, ["1 file failed to load"])
        assert "cut short" in reason
        for route in ("page.json", "metrics"):
            assert folder.name not in http_get(f"http://{server.metrics_address}/{route}")
        broken.unlink()
    wait_for(lambda: status(browser) == ["Serving"] and len(named(browser, "held", "voice")) == 1)
    assert not browser.find_element("id", "broken").is_displayed()


def test_each_precision_has_its_rows(browser, server, client, random):
    layer = neonrpc.Dense(random(1024, 1024))
    for precision in ("float32", "int8"):
        client.load(layer, name="dense", precision=precision)(random(1024))
    wait_for(lambda: named(browser, "rows", "dense int8"))
    assert named(browser, "rows", "dense float32")
    held = named(browser, "held", "dense")
    assert [row[:2] for row in held] == [["client", "float32"], ["client", "int8"]]
    for (_, precision, memory, *_), weights in zip(held, (4, 1), strict=True):
        size = server.metric("model_memory_bytes", model="dense", precision=precision) / 2**20
        assert memory == f"{size:.3g} MiB"
        assert weights <= size < 1.1 * weights


def test_a_nan_is_counted_and_a_reset_clears_the_status(browser, client):
    with client.model("voice").stream() as stream:
        stream.step([0, np.nan, 0])
        wait_for(lambda: status(browser) == ["NaN or infinity in voice"])
        assert len(texts(browser, "#rows .red, #figures .red")) == 2
        stream.reset()
        wait_for(lambda: status(browser) == ["Serving"])
        assert texts(browser, ".red:not(#charts *)") == []
        assert named(browser, "rows", "voice float32")[0][-1] == "1\n1 NaN or ∞"


def test_a_long_feed_is_in_flight(browser, server, random):
    layer, x = slow_layer(random)
    with ThreadPoolExecutor() as threads, server.connect() as client:
        stream = client.load(layer, name="long").stream()
        threads.submit(stream.feed, x)
        wait_for(lambda: "1 in flight, 0 waiting" in texts(browser, "dd small"))
        assert server.metric("calls_in_flight") >= 1
    wait_for(server.is_idle)


def test_a_reply_that_never_arrives_is_an_error(browser, server, client, random):
    wide = neonrpc.Dense(random(1, 1000))
    client.load(wide)

    def time_out(name, steps):
        with Relay(server.port, download_rate=50e3) as link, neonrpc.connect(link.address) as slow:
            slow.info()
            model = slow.with_options(timeout=1).load(wide, name=name)
            call = model.stream().feed if name == "fed" else model
            with pytest.raises(neonrpc.DeadlineExceeded):
                call(np.ones((steps, 1)))

    sizes = {"one message": 200, "chunks": 2000, "fed": 200}  # steps, of 4 KB each
    with ThreadPoolExecutor() as threads:
        list(threads.map(time_out, sizes, sizes.values()))
    for name in sizes:
        ((kind, count, _),) = wait_for(
            lambda name=name: named(browser, "faults", f"{name} float32")
        )
        assert ("timed out" in kind, count) == (True, "1")
        assert named(browser, "rows", f"{name} float32")[0][-1] == "1"
        assert server.metric("model_requests_total", model=name, code="OK") is None


def test_an_evicted_model_is_listed(browser, server, client):
    client.load(neonrpc.Dense(np.ones((4096, 4096), np.float32)), name="large")
    client.add(np.ones((5500, 1)), np.ones(5500))  # whose result leaves it no room
    wait_for(
        lambda: named(browser, "held", "large") == [["evicted", "float32", NOTHING, NOTHING, "1"]]
    )
    assert server.metric("model_evicted_total", model="large") == 1
    assert named(browser, "held", "voice")[0][0] == "folder"


def test_a_hot_and_throttled_board(browser, sysfs):
    def readings():
        return texts(browser, ".key")[-2:]

    assert readings() == ["hottest zone 50 °C", "fastest core 1.5 GHz"]
    write_files(sysfs, {f"{POLICY}/scaling_max_freq": 600000, f"{ZONE}/temp": 83400, ALARM: 1})
    wait_for(lambda: status(browser) == ["Slowed down: under voltage, too hot, frequency capped"])
    assert readings() == [
        "hottest zone 83.4 °C",
        f"fastest core {NOTHING}",
    ]  # the firmware hides it
    write_files(sysfs, HEALTHY)
    wait_for(lambda: status(browser) == ["Serving"])


def test_one_call_every_five_seconds(browser, slow_calls):
    wait_for(
        lambda: len(slow_calls) > 1 and named(browser, "rows", "rare float32")[0][0] != NOTHING
    )
    shown, gaps = float(named(browser, "rows", "rare float32")[0][0]), np.diff(slow_calls)
    assert 0.9 / max(gaps) <= shown <= 1.1 / min(gaps)
