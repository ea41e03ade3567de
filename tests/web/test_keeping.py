"""Nothing that the person types, marks or rejects is lost, and no stray key decides."""

import re

from tests.support import approve as approve_at_terminal
from tests.support import logged, populate, write
from tests.web.actions import (
    LINES,
    approve,
    confirm,
    edit,
    file,
    line,
    press,
    reject,
    saved,
    send_back,
    told,
    two_files,
)
from tests.web.served import served


def test_typing_goes_on_through_a_redraw_and_no_stray_key_decides(page, guard, ws, expect):
    press(page, "Side by side")
    expect(page.locator(".row:has(.add):has(.remove)")).to_have_count(2)
    press(page, "Comment on line 10")
    page.keyboard.type("no words")
    held = []  # so the line is off the page for as long as the person types
    page.route("**/api/file", lambda route: held.append(route))
    page.set_viewport_size({"width": 700, "height": 800})
    expect(page.locator("#dock textarea")).to_be_focused()
    page.keyboard.type(" at")
    page.unroute("**/api/file")
    field = file(page, "a.py").get_by_role("textbox")
    expect(field).to_be_focused()
    populate(ws, {"a.py": LINES.replace("= 50", "= 'mine'")})
    expect(file(page, "a.py").locator(".flag")).to_contain_text("in conflict")
    page.keyboard.type(" all")
    expect(field).to_be_focused()
    page.keyboard.press("Control+Enter")
    expect(field).to_have_value("no words at all")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for letter in "abRxX":
        line(file(page, "a.py"), 10).focus()
        page.keyboard.press(letter)
        expect(page.locator("dialog")).to_be_visible()
        page.keyboard.press("Control+Enter")
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_have_count(0)
    send_back(page)
    assert sum(url.endswith("/decide") for url in asked) == 1


def test_a_decision_that_fails_sends_nothing_and_its_toast_goes_with_its_cause(page, guard, ws, expect):
    press(page, "Comment on line 10")
    page.keyboard.type("why a word?")
    populate(ws, {"a.py": LINES.replace("= 50", "= 'mine'")})
    expect(file(page, "a.py").locator(".flag")).to_contain_text("in conflict")
    approve(page)
    expect(page.locator("#toast .bad")).to_contain_text('Press "Merge my changes"')
    assert not logged(guard, "plan_commented") and "agentguard " not in page.locator("#main").inner_text()
    populate(ws, {"a.py": LINES})
    expect(page.locator("#toast .bad")).to_have_count(0)
    file(page, "a.py").get_by_role("textbox").click()
    page.keyboard.press("End")
    page.keyboard.type(" Use a number.")
    send_back(page)
    assert told(guard).count("why a word? Use a number.") == len(logged(guard, "plan_commented")) == 1


def test_the_agents_latest_words_are_shown_and_outlast_what_the_person_does(guard, ws, visit, expect):
    two_files(guard, ws)
    guard.call("submit_plan", {"summary": "All tests pass"})
    page, inbox = visit(), visit()
    inbox.locator("a.brand + a").wait_for()
    inbox.locator("#standing").wait_for()
    inbox.keyboard.press("i")
    expect(page.locator("blockquote")).to_have_text("All tests pass")
    guard.call("submit_plan", {"summary": "One test fails"})
    expect(inbox.locator("a.plan")).to_contain_text("One test fails")
    expect(page.locator("#banner")).to_contain_text("The agent now says: One test fails")
    page.keyboard.press("r")

    def stands(hunks):
        expect(page.locator(".diff .hunk")).to_have_count(hunks)
        expect(page.locator("#standing")).to_have_text(f"Submitted{guard.status().digest[:12]}")
        expect(page.locator("blockquote")).to_have_text("One test fails")

    def rewind(step):
        page.get_by_role("link", name="Steps").click()
        page.locator(f"#step-{step}").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Step {step}")
        press(page, "Rewind to this step")
        confirm(page, "Rewind")

    stands(3)
    rewind(1)
    expect(page.locator("#standing")).to_contain_text("Not submitted")
    rewind(3)
    stands(3)
    reject(page, "Reject hunk 1")
    stands(2)
    populate(ws, {"a.py": LINES.replace("= 50", "= 'mine'")})
    press(page, "Merge my changes into the plan")
    expect(page.locator(".flag")).to_have_count(0)
    stands(2)


def test_each_rejection_can_be_found_and_restored_on_its_own(page, guard, expect):
    digest = guard.status().digest
    reject(page, "Reject hunk 1")
    expect(page.locator(".hunk")).to_have_count(2)
    reject(page, "Reject hunk 1")
    expect(page.get_by_role("article")).to_have_count(1)
    page.reload()
    rejected = page.get_by_role("region", name="Rejected from this plan").get_by_role("listitem")
    expect(rejected).to_contain_text(["Rejected: a.py", "Rejected: hunk a.py:1"])
    press(rejected.last, "Restore")
    confirm(page, "Restore")
    expect(file(page, "a.py").locator(".line.add .code")).to_have_text(["value_10 = 'ten'"])
    expect(rejected).to_have_count(1)
    page.keyboard.press("u")
    confirm(page, "Restore")
    expect(page.locator("#standing")).to_contain_text(digest[:12])


def test_what_was_typed_outlasts_a_refusal_and_a_restart_on_another_port(
    page, guard, ws, server, visit, expect
):
    file(page, "b.txt").get_by_label("Viewed").check()
    press(page, "Comment on line 90")
    page.keyboard.type("a comment")
    press(page, "Reject hunk 1")
    page.keyboard.type("a long reason")
    write(guard, "late.txt", "x\n")
    confirm(page, "Reject")
    expect(page.locator("#toast .bad")).to_contain_text("nothing was done")
    press(page, "Show the new version")
    expect(page.locator("#toast .bad")).to_have_count(0)
    saved(page)
    with served(ws, "--no-open") as second:
        server.stop()
        page = visit(second.address)
        expect(page.get_by_role("textbox", name="Comment on line 90")).to_have_value("a comment")
        expect(file(page, "b.txt").get_by_label("Viewed")).to_be_checked()
        press(page, "Reject hunk 1")
        expect(page.get_by_label("Why? The agent")).to_have_value("a long reason")
        confirm(page, "Reject")
        expect(file(page, "a.py").locator(".hunk")).to_have_count(1)
        assert "a long reason" in told(guard)
        page.goto(f"{second.origin}/#token={server.token}")
        expect(page.locator("#main")).to_contain_text("makes a new one at each start")


def test_a_comment_stays_with_its_own_plan(page, guard, expect):
    press(file(page, "b.txt"), "Comment on line 1")
    page.keyboard.type("about the first plan")
    saved(page)
    guard.reject()
    expect(page.locator("#banner")).to_contain_text("dropped elsewhere")
    guard.restore()
    page.reload()
    expect(page.get_by_role("textbox")).to_have_value("about the first plan")
    guard.reject()
    write(guard, "b.txt", "new\n")
    press(page, "Show the new version")
    expect(page.get_by_role("article")).to_have_count(1)
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert not logged(guard, "plan_commented")


def test_the_history_is_current_and_takes_back_any_decision(make_guard, ws, visit, expect):
    guard, other = make_guard(), make_guard(plan="other")
    for name in ("first", "second"):
        write(guard, name, "x\n")
        approve_at_terminal(guard)
    write(other, "third", "x\n")
    page = visit()
    press(page, "Reject the plan")
    confirm(page, "Reject plan")
    rows = page.locator("li.past")
    expect(rows).to_contain_text(["Rejected from other: the whole plan (third)", "second", "first"])
    page.keyboard.press("u")
    confirm(page, "Restore")
    expect(page.locator("a.plan")).to_contain_text("other")
    guard.undo()
    expect(rows).to_contain_text(["Undone from default: second", "Applied from default: first"])
    guard.undo(redo=True)
    page.keyboard.press("h")
    expect(page.get_by_role("heading", level=1)).to_have_text("History")
    expect(rows).to_contain_text(
        ["Applied again from default: second", "Rejected from other", "Applied", "first"]
    )
    press(rows.last, "Undo")
    confirm(page, "Undo")
    expect(page.locator(".outcome")).to_contain_text("Undone")
    assert [path.name for path in ws.iterdir()] == ["second"]


def test_the_address_names_the_line_and_leads_back_to_it(guard, ws, visit, expect):
    long = "".join(f"line_{number} = 0\n" for number in range(1, 1201))
    populate(ws, {"long.py": long})
    write(guard, "a.txt", LINES)
    guard.call("read_file", {"path": "long.py"})
    edit(guard, "long.py", long, long.replace("= 0", "= 1"))
    page = visit()
    card = file(page, "long.py")
    page.get_by_title("long.py", exact=True).first.click()
    card.locator(".page").nth(12).scroll_into_view_if_needed()
    line(card, 700).evaluate("line => main.scrollBy(0, line.getBoundingClientRect().top - 300)")
    expect(page).to_have_url(re.compile(r"file=long\.py&line=69\d$"))
    place = page.url

    def is_back():
        expect(line(card, 700)).to_be_in_viewport()
        expect(page).to_have_url(place)

    link = card.get_by_role("link", name="Step 2").bounding_box()
    page.mouse.click(link["x"] + 5, link["y"] + 5)  # a locator's click would scroll first
    expect(page.get_by_role("heading", level=1)).to_have_text("Step 2")
    page.go_back()
    expect(page.locator("#brief")).to_be_attached()
    is_back()
    page.reload()
    is_back()
    press(page, "Side by side")
    expect(card.locator('.row:has([data-place="700"]):has(.remove)')).to_be_in_viewport()
