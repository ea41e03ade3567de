"""How the page shows a change, in a real browser."""

import base64
import io
import json
import os
from pathlib import Path

import pytest
from PIL import Image

from tests.support import PYTHON, populate, repository, run, script, write
from tests.web.actions import LINES, approve, confirm, edit, file, press, two_files

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
MARKUP = "<img src=x onerror=window.ran=1><script>window.ran=1<\\script>\u202e"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>top.ran=1</script></svg>'


def png(width):
    Image.new("RGB", (width, 4)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def notebook(source, picture):
    output = {"output_type": "display_data", "data": {"image/png": base64.b64encode(picture).decode()}}
    cells = [{"cell_type": "code", "source": ["import plot\n", source], "outputs": [output]}]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1) + "\n"


def test_colour_changed_words_context_and_two_columns(guard, ws, visit, expect):
    two_files(guard, ws)
    page = visit()
    card = file(page, "a.py")
    expect(card.locator("ins.t-string")).to_have_text(["'ten'", "'ninety'"])
    expect(card.locator("del")).to_have_text(["10", "90"])
    press(card, "↑ Previous 20")
    press(card, "Show 53 unchanged lines")
    press(card, "Show 6 unchanged lines")
    press(card, "Show 7 unchanged lines")
    expect(card.locator(".line:not(.add) .code")).to_have_text(LINES.splitlines())
    numbers = card.locator(".line:not(.add) .gutter span:first-child")
    assert numbers.evaluate_all("all => all.map(it => +it.dataset.number)") == list(range(1, 101))
    press(page, "Side by side")
    expect(card.locator(".row:has(.add) .code").first).to_have_text("value_10 = 10")
    expect(card.locator(".row:has(.add):has(.remove)")).to_have_count(2)


def test_a_long_diff_and_a_long_plan_load_as_they_are_reached(make_guard, visit, expect):
    code = "for n in range(300): open(f'f{n:03}', 'w').write(f'file {n}')\n"
    script(make_guard(PYTHON), code + "open('a', 'w').writelines(f'line {n}\\n' for n in range(5000))")
    page = visit()
    expect(file(page, "a")).to_contain_text("line 0")
    assert page.locator(".row").count() < 500
    file(page, "a").locator(".page").last.scroll_into_view_if_needed()
    expect(file(page, "a")).to_contain_text("line 4999")
    page.get_by_label("Go to a file").fill("f250")
    page.keyboard.press("Enter")
    expect(page.get_by_text("file 250")).to_be_in_viewport()


def test_a_plan_opens_at_its_top_wherever_the_last_one_was_left(make_guard, server, visit, expect):
    for name in ("one", "two"):
        write(make_guard(plan=name), f"{name}.py", LINES)
    page = visit(f"{server.address}&plan=one")
    page.get_by_text("value_9 = 9").wait_for()
    page.locator("#main").evaluate("main => main.scrollTo(0, 900)")
    page.goto(f"{server.origin}/#plan=two")
    expect(file(page, "two.py")).to_contain_text("value_100")
    assert page.evaluate("main.scrollTop") == 0


def test_a_rename_is_one_change_and_is_rejected_as_a_pair(guard, ws, visit, expect):
    populate(ws, {"old.py": LINES})
    guard.call("move_file", {"source": "old.py", "destination": "new.py"})
    edit(guard, "new.py", "= 50", "= 'fifty'")
    write(guard, "other.txt", "x\n")
    page = visit()
    expect(file(page, "new.py").get_by_role("heading")).to_have_text("old.py → new.py")
    expect(file(page, "new.py").locator(".line.add, .line.remove")).to_have_count(2)
    expect(page.get_by_role("button", name="Reject hunk")).to_have_count(0)
    press(page, "Reject new.py")
    confirm(page, "Reject")
    expect(page.get_by_role("article")).to_have_count(1)
    assert [change.path for change in guard.status().changes] == ["other.txt"]


def test_a_file_that_only_moved_or_changed_its_mode_can_be_read(make_guard, ws, visit, expect):
    populate(ws, {"sample.txt": "import os\n", "tool": "echo hello\n"})
    script(make_guard(PYTHON), "import os; os.rename('sample.txt', 'conftest.py'); os.chmod('tool', 0o755)")
    page = visit()
    expect(file(page, "conftest.py")).to_contain_text("The content is the same.")
    for name, content in (("conftest.py", "import os"), ("tool", "echo hello")):
        press(file(page, name), "Show 1 unchanged line")
        expect(file(page, name).locator(".code")).to_have_text(content)


def test_a_rename_that_now_deletes_another_file_is_no_longer_viewed(guard, ws, visit, expect):
    populate(ws, {"keep.py": LINES, "junk.py": LINES})
    guard.call("move_file", {"source": "junk.py", "destination": "new.py"})
    page = visit()
    file(page, "new.py").get_by_label("Viewed").check()
    write(guard, "junk.py", LINES)
    guard.call("delete_file", {"path": "keep.py"})
    press(page, "Show the new version")
    expect(file(page, "new.py").get_by_role("heading")).to_have_text("keep.py → new.py")
    assert not file(page, "new.py").get_by_label("Viewed").is_checked()


def test_pictures_old_and_new_and_a_notebook_by_cell(make_guard, ws, visit, expect):
    populate(ws, {"plot.png": png(5), "book.ipynb": notebook("plot.bar()", png(5))})
    guard = make_guard(PYTHON)
    script(guard, f"open('plot.png', 'wb').write({png(7)!r})")
    script(guard, f"open('book.ipynb', 'w').write({notebook('plot.pie()', png(9))!r})")
    page = visit()
    expect(file(page, "plot.png").locator("figcaption")).to_have_text(["Before 5 \xd7 4", "After 7 \xd7 4"])
    expect(file(page, "plot.png")).to_contain_text("new content: binary")
    book = file(page, "book.ipynb")
    expect(book.locator(".line.add .code").first).to_have_text("plot.pie()")
    expect(book.get_by_role("img")).to_have_count(2)
    expect(book).not_to_contain_text("iVBOR")
    press(book, "Raw diff")
    expect(book).to_contain_text(base64.b64encode(png(9)).decode())


def test_markup_stays_text_and_an_svg_never_runs(make_guard, ws, visit, expect):
    guard = make_guard(PYTHON)
    names = [MARKUP, "page.html", "constructor", "__proto__", "not-utf8-\udcff", "line\nfeed"]
    script(guard, f"for name in {names!a}: open(name, 'w').write({MARKUP!a})")
    write(guard, "logo.svg", SVG)
    guard.call("submit_plan", {"summary": MARKUP})
    page = visit()
    shown = MARKUP.replace("\u202e", "\\u202e")
    expect(page.locator("blockquote")).to_have_text(shown)
    markup_name = shown.replace("\\script", "\\\\script")
    for name in (markup_name, "page.html", "constructor", "__proto__", "not-utf8-\\xff", "line\\nfeed"):
        expect(file(page, name).locator(".line.add .code")).to_have_text(shown)
    expect(file(page, "logo.svg").locator("canvas")).to_have_count(1)
    expect(file(page, "logo.svg").locator(".line.add .code")).to_have_text(SVG)
    assert page.locator("body :is(img, script, iframe, object)").count() == 0 and len(page.frames) == 1
    assert page.evaluate("window.ran") is None
    press(page, "Reject not-utf8-\\xff")
    confirm(page, "Reject")
    expect(page.get_by_role("article")).to_have_count(6)
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert {path.name for path in ws.iterdir()} == {*names, "logo.svg"} - {"not-utf8-\udcff"}


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 420)])
def test_every_screen_is_accessible_and_fits(make_guard, ws, visit, expect, scheme, width):
    if not AXE.exists() and not os.environ.get("CI"):
        pytest.skip("needs axe-core, which scripts/lint installs")
    repository(ws, {"a.py": LINES, "clash": "one\n"})
    guard = make_guard(policy="dev")
    two_files(guard, ws)
    write(guard, "setup.py", f"def main():  # {'long ' * 60}\n    return len('text') + 1\n")
    run(guard, "git commit -qam 'Spell numbers'; echo two > clash; python3 -c 'import absent'")
    guard.reject(only="b.txt")
    populate(ws, {"clash": "mine\n"})
    guard.refresh()
    page = visit(viewport={"width": width, "height": 900})
    if scheme == "dark":
        press(page, "Light or dark")
    page.evaluate(AXE.read_text())

    def check(shown):
        expect(page.locator(shown).first).to_be_visible()
        found = page.evaluate("axe.run()")["violations"]
        assert [(it["id"], [node["html"] for node in it["nodes"]]) for it in found] == []
        assert page.evaluate("[document.body, main].every(it => it.scrollWidth <= it.clientWidth)")

    for shown in (".clash", ".output", "#rejected li"):
        expect(page.locator(shown)).to_be_visible()
    press(page, "Comment on line 10")
    page.keyboard.type("why?")
    press(page, "Why old line 10?")
    expect(page.locator(".why")).to_be_visible()
    press(page, "Edit hunk 2")
    check(".editor")
    press(page, "Approve")
    page.get_by_label("on a new branch").check()
    check("dialog")
    confirm(page, "Cancel")
    press(page, "Search")
    page.keyboard.type("value_10 ")
    check(".hit")
    page.keyboard.press("Escape")
    for key, shown in (
        ("t", ".about .digest"),
        ("t", "h1:text('Step')"),
        ("h", "h1:text('History')"),
        ("i", "a.plan"),
    ):
        page.keyboard.press(key)
        check(shown)
