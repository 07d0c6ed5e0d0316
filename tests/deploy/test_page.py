"""The live page in Chromium, under real traffic. Screenshots are left in build/."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver

from boards import fake_sysfs
from servers import Server, wait_for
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
    assert {"stream", "exp", "interpolate", "model", "add"} <= set(texts(browser, "td:first-child"))
    assert texts(browser, "#status") == ["Slowed down: under voltage, throttled"]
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


def test_it_leaves_out_missing_sensors_and_says_when_the_server_has_gone(browser, tmp_path):
    with Server("--sysfs", tmp_path) as server:
        open_page(browser, server, 1200, 900)
        wait_for(lambda: texts(browser, "#status") == ["Serving"])
        assert "Temperature" not in texts(browser, "h2")
        assert texts(browser, "#quiet:not([hidden])") == ["No calls in the last minute."]
    wait_for(lambda: texts(browser, "#status") == ["Not answering"])
