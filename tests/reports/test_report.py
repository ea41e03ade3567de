import shutil
from pathlib import Path

import pytest

from tests.support import need

MARKUP = "</script><!--<img src=x onerror=window.ran=1><script>window.ran=1</script>{{data}}\u202e.txt"
DIFF = "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-return a - b\n+return a + b\n"


@pytest.fixture(scope="module")
def browser(optional):
    need("chromium")
    with optional("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def open_report(browser, audit, tmp_path):
    """The page must raise no error and ask for nothing but itself."""
    context = browser.new_context(offline=True)
    page, errors, requests = context.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "report.html"

    def open_report():
        assert audit("report", "-o", path).exit_code == 0
        page.goto(path.as_uri())
        return page

    yield open_report
    context.close()
    assert (errors, set(requests)) == ([], {path.as_uri()})


@pytest.fixture
def story(log, call):
    changes = [{"path": "calc.py", "kind": "modify", "before": "a" * 64, "after": "b" * 64}]
    call("read_file", {"path": ".env"}, "denied", error={"code": "hidden_path", "message": ".env is hidden"})
    call("edit_file", {"path": "calc.py"}, "pending", changes=changes, diff=DIFF)
    call("run_command", {"command": "pytest"}, plan="other", exit_code=0, output="1 passed")
    log.append("plan_approved", plan="default", by="cli:me", digest="d" * 64)
    log.append("plan_applied", plan="default", by="cli:me", digest="d" * 64, changes=changes)


def names(page, section):
    return page.locator(f"#{section} > div > details > summary .name").all_inner_texts()


def test_totals_verdict_and_refusals_come_first(story, open_report):
    page = open_report()
    assert "ok: 11 events" in page.inner_text("#verdict")
    assert page.locator("#totals dd").all_inner_texts() == ["3", "1", "1", "1", "1", "0"]
    assert ".env is hidden" in page.locator("section").first.inner_text()


def test_filters_and_search_narrow_every_section(story, open_report):
    page = open_report()
    assert len(names(page, "timeline")) == 5
    page.select_option("#status", "denied")
    assert (names(page, "timeline"), names(page, "plans")) == (["read_file"], [])
    page.select_option("#status", "")
    page.fill("#search", "RETURN a + b")
    assert (names(page, "timeline"), names(page, "refusals")) == (["edit_file"], [])
    page.fill("#search", "")
    page.select_option("#plan", "other")
    assert names(page, "timeline") == ["run_command"]


def test_a_plan_opens_to_its_diff_and_approval(story, open_report):
    page = open_report()
    assert page.locator(".diff").count() == 0
    page.click("#plans summary")
    assert page.inner_text("#plans .diff .add") == "+return a + b"
    assert page.inner_text("#plans .diff .remove") == "-return a - b"
    assert "dddddddddddd by cli:me" in page.inner_text("#plans .steps")


def test_markup_in_a_name_stays_text(call, open_report):
    changes = [{"path": MARKUP, "kind": "add", "before": None, "after": "b" * 64}]
    error = {"code": MARKUP, "message": MARKUP}
    call(MARKUP, {"path": MARKUP}, "failed", plan=MARKUP, changes=changes, diff=MARKUP, error=error)
    page = open_report()
    for section in ("refusals", "plans", "timeline"):
        page.click(f"#{section} summary")
        assert page.inner_text(f"#{section} .diff") == MARKUP.replace("\u202e", "\\u202e")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.evaluate("window.ran") is None


def test_a_broken_chain_is_announced(story, log, open_report):
    Path(log.path).write_bytes(Path(log.path).read_bytes().replace(b"pytest", b"mytest"))
    assert "broken: audit.jsonl, line 7" in open_report().inner_text("#verdict.failed")


def test_the_theme_follows_the_system_and_the_button(open_report):
    page = open_report()

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_fifty_thousand_events_are_paged_and_searchable(call, open_report):
    for n in range(16_667):
        call("read_file", {"path": f"file-{n}.py"})
    page = open_report()
    assert len(names(page, "timeline")) == 200
    page.click("#timeline .more")
    assert len(names(page, "timeline")) == 400
    page.fill("#search", "file-16666.py")
    assert page.locator("#timeline .gist").all_inner_texts() == ["file-16666.py"]
