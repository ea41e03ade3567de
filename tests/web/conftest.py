import importlib
import os
import shutil
import socket
from contextlib import ExitStack

import pytest

from tests.support import need
from tests.web.actions import two_files
from tests.web.served import served


@pytest.fixture(scope="package")
def playwright():
    name = "playwright.sync_api"
    module = importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)
    module.expect.set_options(timeout=20_000)
    return module


# A diff that arrives between a button's press and its release moves the button, and the click is lost.
_AT_REST = """() => ![...document.querySelectorAll("p.loading, .asleep")].some((part) => {
    const {top, bottom} = part.getBoundingClientRect();
    return bottom > 0 && top < innerHeight + 1000;
})"""


def cut_off(port):
    """Firefox's settings: it resolves no name, and all but the loopback goes to a proxy at this port."""
    proxies = {f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")}
    return {
        **proxies,
        **{f"{name}_port": port for name in proxies},
        "network.proxy.type": 1,
        "network.proxy.allow_bypass": False,
        "network.proxy.failover_direct": False,
        "network.dns.disabled": True,
        "network.trr.mode": 5,
    }


@pytest.fixture(scope="module", params=["chromium", "firefox-esr"])
def browser(request, playwright):
    """The system's own, with a new profile. Firefox is driven through WebDriver BiDi."""
    need(request.param)
    program = shutil.which(request.param)
    with playwright.sync_playwright() as driver, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if request.param == "chromium":
            browser = driver.chromium.launch(executable_path=program)
        else:
            settings = cut_off(deaf.getsockname()[1])
            browser = driver.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=settings
            )
        yield browser
        browser.close()


@pytest.fixture
def expect(playwright):
    return playwright.expect


@pytest.fixture
def server(ws):
    with served(ws, "--no-open") as server:
        yield server


@pytest.fixture
def visit(browser, server):
    """Opens the page. It must raise no error, break no rule of its policy, and ask only its own server."""
    faults, requests, origins = [], [], ["data:"]

    def note(message):
        if not message.text.startswith("Failed to load resource"):  # a refusal, which the page explains
            faults.append(message.text)

    with ExitStack() as stack:

        def visit(address=server.address, **options):
            context = stack.enter_context(browser.new_context(**options))
            page = context.new_page()
            page.set_default_timeout(20_000)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", note)
            page.on("request", lambda request: requests.append(request.url))
            origins.append(address.partition("#")[0])
            page.goto(address)
            page.wait_for_function(_AT_REST)
            return page

        yield visit
    assert faults == []
    assert [url for url in requests if not url.startswith(tuple(origins))] == []
    assert [url for url in requests if server.token in url.partition("#")[0]] == []


@pytest.fixture
def page(guard, ws, visit, expect):
    two_files(guard, ws)
    page = visit()
    expect(page.locator(".hunk")).to_have_count(3)
    return page
