"""Chromium, and ways to read the live page in it."""

import os
import shutil

from selenium import webdriver

FLAGS = [
    "headless",
    "disable-gpu",
    "disable-background-networking",
    "disable-component-update",
    "no-proxy-server",
]


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def open_page(browser, address, width=1200, height=900):
    browser.get("about:blank")
    browser.get_log("browser")  # of the last page, whose server may have gone
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(f"http://{address}/")


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return browser.execute_script(script, selector)


def rows(browser, body):
    """Of a table, as they are shown: a note in a cell follows a line break."""
    script = """return [...document.getElementById(arguments[0]).rows].map(
        (row) => [...row.cells].map((cell) => cell.innerText.trim()))"""
    return browser.execute_script(script, body)


def status(browser):
    return texts(browser, "#status span")
