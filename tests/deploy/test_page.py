"""The live page in Chromium, under real traffic. Screenshots are left in build/."""

import re
import shlex
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from selenium import webdriver
from selenium.webdriver import Keys

import neonrpc
from boards import fake_sysfs
from browsers import open_page, rows, status, texts
from servers import Server, run_cli, wait_for
from slow import slow_layer
from traffic import traffic

BUILD = Path(__file__).parents[2] / "build"


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with Server("--sysfs", fake_sysfs(tmp_path_factory.mktemp("sys"))) as server, traffic(server):
        yield server


@pytest.mark.parametrize(("width", "height"), [(1200, 900), (360, 1900)])
def test_it_tells_the_story_at_any_width(browser, loaded, width, height):
    open_page(browser, loaded.metrics_address, width, height)
    wait_for(lambda: len(texts(browser, 'path[d*="L"]')) == 11)
    assert {"wake_word float32", "exp", "interpolate", "features float32", "add"} <= set(
        texts(browser, "#rows td:first-child")
    )
    assert status(browser) == ["Slowed down: frequency capped"]
    assert {"hottest zone 71.5 °C", "fastest core 1.5 GHz"} <= set(texts(browser, ".legend span"))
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
    open_page(browser, loaded.metrics_address)

    def luminance(name):
        script = "return getComputedStyle(document.body).getPropertyValue(arguments[0])"
        red, green, blue = to_rgb(browser.execute_script(script, f"--{name}").strip())
        linear = ((np.array([red, green, blue]) + 0.055) / 1.055) ** 2.4
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    for ink, paper in product(["amber", "blue", "red", "green", "faint"], ["page", "card"]):
        assert abs(np.log(luminance(ink) / luminance(paper))) > np.log(4.5), (ink, paper)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def selected(browser):
    return browser.execute_script("return `${getSelection()}`")


def test_figures_go_on_updating_under_a_selection(browser, loaded):
    open_page(browser, loaded.metrics_address)
    wait_for(lambda: "wake_word float32" in texts(browser, "#rows td"))
    browser.execute_script("getSelection().selectAllChildren(document.body)")
    before = texts(browser, "dd small")[3]
    wait_for(lambda: texts(browser, "dd small")[3] != before)
    assert re.search(r"(?s)^neonrpc.*\nof [\d,]+ calls.*/metrics", selected(browser))

    # A drag that begins and ends in texts that change, held while they do.
    row = browser.find_element("xpath", "//tbody[@id='rows']/tr[starts-with(td, 'wake_word')]")
    cells = row.find_elements("tag name", "td")

    def mouse(action, cell, edge):
        script = """const range = new Range();
            range.selectNodeContents(arguments[0]);
            return range.getBoundingClientRect()"""
        box = browser.execute_script(script, cell)
        event = {"x": box[edge], "y": box["top"] + 8, "button": "left", "clickCount": 1}
        browser.execute_cdp_cmd("Input.dispatchMouseEvent", event | {"type": f"mouse{action}"})

    browser.execute_script("getSelection().empty()")
    mouse("Pressed", cells[1], "left")
    mouse("Moved", cells[3], "right")
    with loaded.connect() as device:  # a row comes in above it
        device.load(neonrpc.Softmax(), name="a newcomer")([1, 2])
        wait_for(lambda: rows(browser, "rows")[0][0] == "a newcomer float32")
    for action in ("Moved", "Released"):
        mouse(action, cells[5], "right")
    both = "return [`${getSelection()}`.trim(), arguments[0].map((cell) => cell.innerText)]"
    first, _ = browser.execute_script(both, cells[1:6])
    wait_for(lambda: selected(browser).strip() != first)
    selection, figures = browser.execute_script(both, cells[1:6])
    assert selection.split("\t") == figures


def spoken(browser):
    """Each chart's name and value, as the browser hands them to a screen reader."""
    nodes = browser.execute_cdp_cmd("Accessibility.getFullAXTree", {})["nodes"]
    sliders = [node for node in nodes if node.get("role", {}).get("value") == "slider"]
    return [node["name"]["value"] for node in sliders]


def test_every_chart_can_be_read_by_keyboard(browser, loaded):
    open_page(browser, loaded.metrics_address)
    wait_for(lambda: len(texts(browser, ".plot")) == 6)
    titles = texts(browser, "#charts h2")
    assert spoken(browser) == titles

    def press(key):
        """Gives the focused chart's point, which must be in its legend and spoken alike."""
        webdriver.ActionChains(browser).send_keys(key).perform()
        name, place, value, legend = browser.execute_script(
            """const chart = document.activeElement;
            return [chart.ariaLabel, +chart.ariaValueNow, chart.ariaValueText,
                [...chart.previousElementSibling.children].map((part) => part.textContent)]"""
        )
        assert value == f"{', '.join(legend[:-1])} {legend[-1]}"
        assert re.search(r"\d.* at \d\d:\d\d:\d\d", value)
        return name, place, value

    for title in titles:
        name, latest, _ = press(Keys.TAB)
        (_, first, value), (_, second, _) = press(Keys.HOME), press(Keys.RIGHT)
        assert (name, press(Keys.LEFT)[1]) == (title, first)
        assert first < second <= latest <= press(Keys.END)[1]
    assert value.startswith("fastest core 1.5 GHz at ")

    _, place, value = press(Keys.END)  # it stays chosen while newer points come
    chart = browser.switch_to.active_element
    wait_for(lambda: int(chart.get_attribute("aria-valuemax")) > place)
    assert chart.get_attribute("aria-valuetext") == value


def in_seconds(text):
    number, unit = text.split()[:2]
    return float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit]


def test_its_figures_are_a_clients_own(browser, random):
    names = ["<img src=x> & $fast$", "slow_face_detector_from_the_lab"]
    with Server() as server, server.connect() as device:
        open_page(browser, server.metrics_address)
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
        # The page's window lies within the run, so the client's own rates bracket it.
        shown = {row[0].removesuffix(" float32"): row for row in rows(browser, "rows")}
        rates = [(np.searchsorted(stamps, t + 2) - i) / 2 for i, t in enumerate(stamps[:200])]
        assert 0.9 * min(rates) <= float(shown[names[0]][1]) <= 1.1 * max(rates)

        wait_for(lambda: any("of 602 calls" in text for text in texts(browser, "dd")))
        shown = {row[0].removesuffix(" float32"): row for row in rows(browser, "rows")}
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
            [f"{names[0]} float32", "bad input", "1"],
            [f"{names[1]} float32", "NaN or infinity in a result", "1"],
        ]
        chart = browser.find_element("css selector", "svg")
        webdriver.ActionChains(browser).move_to_element(chart).perform()
        assert len(texts(browser, "line.chosen")) == 1
        assert re.search(r"^at \d\d:\d\d:\d\d, [\d.]+ \w+, .", texts(browser, ".time")[0])

        open_page(browser, server.metrics_address, 360, 900)
        wait_for(lambda: rows(browser, "rows"))
        lines = """const range = new Range();
            range.selectNode(document.querySelectorAll("#rows td:first-child")[1].firstChild);
            return range.getClientRects().length"""
        assert browser.execute_script(lines) == 1
        assert browser.get_log("browser") == []


def test_from_a_fresh_server_to_one_that_has_gone(browser, tmp_path, random):
    with Server("--sysfs", tmp_path) as server, server.connect() as device:
        open_page(browser, server.metrics_address)
        wait_for(lambda: status(browser) == ["Serving"])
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
            wait_for(lambda: status(browser) == ["Stopping"])
            server.stop()
    wait_for(lambda: re.fullmatch(r"Unreachable since [\d:]{8}", status(browser)[0]))
