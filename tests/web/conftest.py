import importlib
import os
import shutil
from contextlib import ExitStack

import pytest

from tests.support import need
from tests.web.served import served


@pytest.fixture(scope="package")
def playwright():
    name = "playwright.sync_api"
    module = importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)
    module.expect.set_options(timeout=20_000)
    return module


@pytest.fixture(scope="module")
def browser(playwright):
    need("chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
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
    faults, requests = [], []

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
            page.goto(address)
            return page

        yield visit
    assert faults == []
    assert [url for url in requests if not url.startswith((f"{server.origin}/", "data:"))] == []
    assert [url for url in requests if server.token in url.partition("#")[0]] == []
