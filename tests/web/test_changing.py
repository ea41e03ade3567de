"""What the person does to a plan besides yes and no: an edit, a conflict, a branch, a folder, a host."""

import codecs

from tests.sandbox.servers import web_server
from tests.support import PYTHON, VIA_PROXY, git, logged, populate, repository, run, script, write
from tests.web.actions import LINES, approve, confirm, edit, file, line, press, told, two_files


def test_an_edit_amends_its_commit_and_keeps_the_files_bytes(make_guard, ws, visit, expect):
    def saved_as(text):
        return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()

    repository(ws, {"a.py": saved_as(LINES)})
    guard = make_guard(policy="dev")
    edit(guard, "a.py", "value_10 = 10", "value_10 = 'tne'")
    run(guard, "git commit -qam Ten")
    guard.call("submit_plan", {"summary": "Done"})
    page = visit()
    line(page, 10).focus()
    page.keyboard.press("E")
    expect(page.get_by_label("Edit line 10")).to_have_value("value_10 = 'tne'")
    page.get_by_label("Edit line 10").fill("value_10 = 'ten'\nmore = '\xe9'")
    page.keyboard.press("Tab")
    page.keyboard.type("# a")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".line.add .code")).to_have_text(["value_10 = 'ten'", "more = '\xe9' # a"])
    expect(page.locator("#standing")).to_contain_text("Submitted")
    expect(page.locator(".editor, #banner div")).to_have_count(0)
    assert logged(guard, "plan_corrected")[0]["by"].startswith("web:") and "edited a.py" in told(guard)
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert (ws / "a.py").read_bytes() == saved_as(LINES.replace("= 10\n", "= 'ten'\nmore = '\xe9'\t# a\n"))
    assert git(ws, "status", "--porcelain") == "" and git(ws, "log", "-1", "--format=%s").strip() == "Ten"


def test_an_edit_of_a_plan_that_moved_is_refused_and_its_text_kept(guard, ws, visit, expect):
    two_files(guard, ws)
    page = visit()
    press(page, "Edit hunk 2")
    page.get_by_label("Edit line 90").fill("value_90 = 'mine'")

    def meanwhile(route):
        edit(guard, "a.py", "value_1 = 1\n", "")
        route.continue_()

    page.route("**/api/decide", meanwhile, times=1)
    press(page, "Save")
    expect(page.locator("#toast")).to_contain_text("nothing was done")
    press(page, "Show the new version")
    expect(page.locator(".editor")).to_contain_text("Earlier version")
    expect(page.get_by_label("Edit line 90")).to_have_value("value_90 = 'mine'")
    press(page, "Edit hunk 3")
    expect(page.get_by_label("Edit line 89")).to_have_value("value_90 = 'mine'")
    press(page, "Save")
    expect(line(file(page, "a.py"), 89).locator(".code")).to_have_text("value_90 = 'mine'")
    assert len(logged(guard, "plan_corrected")) == 1


def test_a_conflict_shows_both_sides_and_is_settled_three_ways(guard, ws, visit, expect):
    names = ("edited", "mine", "plan")
    populate(ws, dict.fromkeys(names, LINES))
    for name in names:
        edit(guard, name, "= 10\n", "= 'agent'\n")
    guard.call("submit_plan", {"summary": "Done"})
    populate(ws, dict.fromkeys(names, LINES.replace("= 10\n", "= 'person'\n")))
    page = visit()
    press(file(page, "mine"), "What you changed")
    expect(file(page, "mine").locator(".line.add .code")).to_have_text("value_10 = 'person'")
    press(page, "Merge my changes into the plan")
    expect(page.locator("#toast .warn")).to_contain_text("Choose a side")
    expect(file(page, "mine").locator(".side pre")).to_have_text(
        ["value_10 = 'person'", "value_10 = 'agent'"]
    )
    assert "agentguard " not in page.locator("#main").inner_text()
    for left, (name, choice) in enumerate((("mine", "Keep mine"), ("plan", "Keep the plan's"))):
        press(file(page, name), choice)
        expect(page.locator(".clash")).to_have_count(2 - left)
    press(page, "Edit both into one")
    expect(page.get_by_role("textbox")).to_have_value("value_10 = 'person'\nvalue_10 = 'agent'")
    page.get_by_role("textbox").fill("value_10 = 'both'")
    press(page, "Save")
    expect(page.locator("#standing")).to_contain_text("Submitted")
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    for name, word in zip(names, ("both", "person", "agent"), strict=True):
        assert (ws / name).read_text() == LINES.replace("= 10\n", f"= '{word}'\n")


def test_a_plan_lands_as_a_branch(make_guard, ws, visit, expect):
    repository(ws, {"a.txt": "one\n"})
    write(make_guard(policy="dev"), "a.txt2", "two\n")
    page = visit()
    for name, kept in (("no..name", "agent/default"), ("fix/two", "no..name")):
        press(page, "Approve")
        page.get_by_label("on a new branch").check()
        expect(page.get_by_label("Name of the branch")).to_have_value(kept)
        page.get_by_label("Name of the branch").fill(name)
        confirm(page, "Approve as a branch")
        expect(page.locator("#toast .bad, .outcome")).to_contain_text(name)
        assert "--" not in page.locator("#toast").inner_text()
    assert git(ws, "show", "fix/two:a.txt2").strip() == "two" and not (ws / "a.txt2").exists()
    expect(page.locator("li.past")).to_contain_text("the branch fix/two")
    assert "agentguard " not in page.locator("#main").inner_text()


def test_taking_a_folder_that_git_ignores_is_a_question_of_its_own(make_guard, ws, visit, expect):
    repository(ws, {".gitignore": "taken\nleft\n"})
    guard = make_guard(PYTHON)
    code = "for name in 'taken', 'left': os.mkdir(name); [open(f'{name}/{n}', 'w') for n in range(60)]"
    script(guard, f"import os\n{code}")
    write(guard, "a.txt", "x\n")
    page = visit()
    expect(page.get_by_role("article")).to_have_count(3)
    expect(file(page, "left").get_by_role("link")).to_contain_text(["Show all 60 files"])
    press(page, "Approve")
    expect(page.get_by_role("dialog")).to_contain_text("This approves 1 file, exactly")
    expect(page.get_by_label("Also take left")).not_to_be_checked()
    page.get_by_label("Also take taken").check()
    confirm(page, "Approve and apply")
    expect(page.locator(".outcome")).to_contain_text("Still in the plan: left.")
    assert "agentguard " not in page.locator("#main").inner_text()
    assert [(ws / name).exists() for name in ("a.txt", "taken/0", "left")] == [True, True, False]


def test_an_approved_action_asks_about_a_host_that_is_not_listed(make_guard, visit, expect):
    guard = make_guard(PYTHON + VIA_PROXY)
    with web_server() as refused, web_server() as allowed:
        for server in (refused, allowed):
            script(guard, f"import urllib.request as u; u.urlopen('http://127.0.0.1:{server.port}/')")
        page = visit()
        press(page, "Run now, apply nothing")
        confirm(page, "Run")
        for server, answer in ((refused, "Refuse"), (allowed, "Allow once")):
            press(page.locator("#hosts [role=alert]", has_text=f"reach 127.0.0.1:{server.port}"), answer)
        expect(page.locator(".outcome")).to_contain_text("an action failed")
        assert (len(refused.requests), len(allowed.requests)) == (0, 1)
    [event] = logged(guard, "host_approved")
    assert event["by"].startswith("web:") and guard.always_rules() == []


def test_an_edit_is_saved_only_to_the_lines_that_it_was_opened_on(make_guard, ws, visit, expect):
    write(make_guard(plan="other"), "a.py", "theirs\n")
    write(make_guard(), "a.py", "first\n")
    page = visit()
    page.locator("a.plan", has_text="default").click()
    press(page, "Edit hunk 1")
    page.get_by_label("Edit line 1").fill("mine")
    page.evaluate("location.hash = 'plan=other'")  # as the browser's Back does, the focus stays in the field
    expect(page.locator(".line.add .code")).to_have_text("theirs")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#toast")).to_contain_text("not saved")
    page.go_back()
    expect(file(page, "a.py").get_by_label("Edit line 1")).to_have_value("mine")
    assert not logged(make_guard(), "plan_corrected")


def test_an_edit_keeps_an_empty_line_and_what_is_typed_while_it_is_saved(guard, ws, visit, expect):
    populate(ws, {"a.py": LINES})
    edit(guard, "a.py", "= 10\n", "= 10\n\n")
    page = visit()
    press(page, "Edit hunk 1")
    hunk = page.locator(".hunk").element_handle()
    press(page, "Save")
    page.wait_for_function("hunk => !hunk.isConnected", arg=hunk)
    assert not logged(guard, "plan_corrected")
    press(page, "Edit hunk 1")
    page.get_by_label("Edit line 11").fill("early")

    def meanwhile(route):
        page.get_by_label("Edit line 11").fill("early, and late")
        route.continue_()

    page.route("**/api/decide", meanwhile, times=1)
    press(page, "Save")
    expect(page.locator(".line.add .code")).to_have_text("early")
    expect(file(page, "a.py").get_by_role("textbox")).to_have_value("early, and late")
