"""The live page in Chromium, under real traffic. Screenshots are left in build/."""

import os
import re
import shlex
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from selenium import webdriver

import neonrpc
from boards import fake_sysfs
from servers import Server, run_cli, wait_for
from slow import slow_layer
from traffic import traffic

BUILD = Path(__file__).parents[2] / "build"
FLAGS = [
    "headless",
    "disable-gpu",
    "disable-background-networking",
    "disable-component-update",
    "no-proxy-server",
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def open_page(browser, server, width, height):
    browser.get("about:blank")
    browser.get_log("browser")  # of the last page, whose server may have gone
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(f"http://{server.metrics_address}/")


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return browser.execute_script(script, selector)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with Server("--sysfs", fake_sysfs(tmp_path_factory.mktemp("sys"))) as server, traffic(server):
        yield server


@pytest.mark.parametrize(("width", "height"), [(1200, 900), (360, 1900)])
def test_it_tells_the_story_at_any_width(browser, loaded, width, height):
    open_page(browser, loaded, width, height)
    wait_for(lambda: len(texts(browser, 'path[d*="L"]')) == 11)
    assert {"wake_word", "exp", "interpolate", "features", "add"} <= set(
        texts(browser, "td:first-child")
    )
    assert texts(browser, "#status") == ["Slowed down: frequency capped"]
    assert {"● hottest zone 71.5 °C", "● fastest core 1.5 GHz"} <= set(
        texts(browser, ".legend span")
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map((r) => r.name)"
    )
    assert all(url.startswith(browser.current_url) for url in fetched)
    assert browser.get_log("browser") == []
    browser.save_screenshot(BUILD / f"page-{width}.png")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_its_colours_can_be_read(browser, loaded, scheme):
    preference = {"name": "prefers-color-scheme", "value": scheme}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [preference]})
    open_page(browser, loaded, 1200, 900)

    def luminance(name):
        script = "return getComputedStyle(document.body).getPropertyValue(arguments[0])"
        red, green, blue = to_rgb(browser.execute_script(script, f"--{name}").strip())
        linear = ((np.array([red, green, blue]) + 0.055) / 1.055) ** 2.4
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    for ink, paper in product(["amber", "blue", "red", "green", "faint"], ["page", "card"]):
        assert abs(np.log(luminance(ink) / luminance(paper))) > np.log(4.5), (ink, paper)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def test_a_selection_outlasts_refreshes(browser, loaded):
    open_page(browser, loaded, 1200, 900)
    wait_for(lambda: "wake_word" in texts(browser, "#rows td"))
    browser.execute_script("getSelection().selectAllChildren(document.querySelector('#rows tr'))")
    selected, tiles = browser.execute_script("return `${getSelection()}`"), texts(browser, "dd")
    for _ in range(2):
        wait_for(lambda old=tiles: texts(browser, "dd") != old)
        tiles = texts(browser, "dd")
    assert browser.execute_script("return `${getSelection()}`") == selected != ""


def rows(browser, body):
    script = """return [...document.getElementById(arguments[0]).rows].map(
        (row) => [...row.cells].map((cell) => cell.innerText))"""
    return browser.execute_script(script, body)


def in_seconds(text):
    number, unit = text.split()[:2]
    return float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit]


def test_its_figures_are_a_clients_own(browser, random):
    names = ["<img src=x> & $fast$", "slow_face_detector_from_the_lab"]
    with Server() as server, server.connect() as device:
        open_page(browser, server, 1200, 900)
        layers = [neonrpc.Dense(random(size, size)) for size in (8, 960)]
        fast, slow = (device.load(e, name=name) for e, name in zip(layers, names, strict=True))
        calls = list(zip(names, (fast, slow), (random(8), random(960)), strict=True))
        times, stamps, start = {name: [] for name in names}, [], time.monotonic()
        for tick in range(300):
            time.sleep(max(start + tick / 50 - time.monotonic(), 0))
            stamps.append(time.monotonic())
            for name, model, x in calls:
                model(x)
                times[name].append(device.last_timing.server)
        # The page's two seconds ended within the last few, so the client's own rate brackets it.
        shown = {row[0]: row for row in rows(browser, "rows")}
        rates = [(np.searchsorted(stamps, t + 2) - i) / 2 for i, t in enumerate(stamps[:200])]
        assert 0.9 * min(rates) <= float(shown[names[0]][1]) <= 1.1 * max(rates)

        wait_for(lambda: any("of 602 calls" in text for text in texts(browser, "dd")))
        shown = {row[0]: row for row in rows(browser, "rows")}
        for name, own in times.items():
            p50, p99, worst = (in_seconds(shown[name][column]) for column in (2, 3, 6))
            expected = np.percentile(own, [50, 99, 100], method="inverted_cdf")
            assert [p50, p99, worst] == pytest.approx(expected, rel=0.02)
            assert p99 <= worst

        slow(random(960) * np.nan)
        with pytest.raises(neonrpc.InvalidArgument):
            fast(random(9))
        wait_for(lambda: len(rows(browser, "faults")) == 2)
        assert [row[:3] for row in rows(browser, "faults")] == [
            [names[0], "bad input", "1"],
            [names[1], "NaN or infinity in a result", "1"],
        ]
        chart = browser.find_element("css selector", "svg")
        webdriver.ActionChains(browser).move_to_element(chart).perform()
        assert re.search(r" at \d\d:\d\d:\d\d, [\d.]+ \w+$", texts(browser, ".legend")[0])

        open_page(browser, server, 360, 900)
        wait_for(lambda: rows(browser, "rows"))
        lines = """const range = new Range();
            range.selectNodeContents(document.querySelectorAll("#rows td:first-child")[1]);
            return range.getClientRects().length"""
        assert browser.execute_script(lines) == 1
        assert browser.get_log("browser") == []


def test_from_a_fresh_server_to_one_that_has_gone(browser, tmp_path, random):
    with Server("--sysfs", tmp_path) as server, server.connect() as device:
        open_page(browser, server, 1200, 900)
        wait_for(lambda: texts(browser, "#status") == ["Serving"])
        assert "Temperature" not in texts(browser, "h2")
        assert re.match(
            rf"{re.escape(socket.gethostname())} · up \d+ s", texts(browser, "#device")[0]
        )
        (hint,) = texts(browser, "#quiet:not([hidden]) code")
        assert run_cli(*shlex.split(hint)[1:]).stdout.startswith("2.71828")

        layer, x = slow_layer(random)
        with ThreadPoolExecutor() as threads:
            threads.submit(device.load(layer), x)
            wait_for(lambda: server.metric("calls_in_flight"))
            server.process.terminate()
            wait_for(lambda: texts(browser, "#status") == ["Stopping"])
            server.stop()
    wait_for(lambda: re.fullmatch(r"Unreachable since [\d:]{8}", texts(browser, "#status")[0]))
