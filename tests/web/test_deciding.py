"""The page's jobs, in a real browser, against the real command."""

import os

import pytest

from agentguard.core.run import refused
from tests.support import PYTHON, git, logged, populate, repository, run, script, session_of, write
from tests.web.actions import LINES, approve, confirm, edit, file, press, saved, told, two_files
from tests.web.test_server import ask

# What can differ between browsers is in the other files.
pytestmark = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def test_approve_undo_and_redo(page, guard, ws, expect):
    digest = guard.status().digest
    expect(page.locator("#standing")).to_contain_text(digest[:12])
    approve(page)
    expect(page.locator(".outcome")).to_contain_text("Applied 2 changes.")
    assert (ws / "b.txt").read_text() == "new\n"
    [event] = logged(guard, "plan_approved")
    assert event["by"].startswith("web:") and event["digest"] == digest
    page.reload()
    for verb, exists in (("Undo", False), ("Redo", True)):
        press(page, verb)
        confirm(page, verb)
        expect(page.locator(".outcome")).to_contain_text(f"{verb}ne")
        assert (ws / "b.txt").exists() == exists


def test_only_the_viewed_files_can_be_applied(page, guard, ws, expect):
    file(page, "b.txt").get_by_label("Viewed").check()
    press(page, "Approve")
    page.get_by_label("Apply only the 1 of 2 files").check()
    confirm(page, "Approve and apply")
    expect(page.locator(".outcome")).to_contain_text("Applied 1 change.")
    assert (ws / "b.txt").exists() and (ws / "a.py").read_text() == LINES


def test_a_rejected_hunk_and_a_rejected_file_do_not_land(page, guard, ws, expect):
    press(file(page, "a.py"), "Reject hunk 1")
    page.get_by_label("Why? The agent").fill("ten is a number")
    confirm(page, "Reject")
    expect(page.locator(".hunk")).to_have_count(2)
    assert "ten is a number" in told(guard)
    press(page, "Reject b.txt")
    confirm(page, "Reject")
    expect(page.get_by_role("article")).to_have_count(1)
    expect(page.locator(".since, #banner div")).to_have_count(0)  # the person's own doing is no news
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert (ws / "a.py").read_text() == LINES.replace("= 90", "= 'ninety'") and not (ws / "b.txt").exists()


def test_a_rejected_plan_can_be_restored(page, guard, expect):
    digest = guard.status().digest
    press(page, "Reject the plan")
    confirm(page, "Reject plan")
    expect(page.get_by_text("No plan is waiting")).to_be_visible()
    assert guard.status() is None
    press(page, "Restore")
    confirm(page, "Restore")
    expect(page.locator("a.plan")).to_contain_text(digest[:12])


def test_comments_survive_a_reload_and_reach_the_agent_once_sent(page, guard, expect):
    guard.call("submit_plan", {"summary": "done"})
    press(page, "Show the new version")  # the digest covers the summary
    expect(page.locator("#standing .good")).to_have_text("Submitted")
    for name, text in (("Comment on line 10", "why a word?"), ("Comment on old line 90", "keep this")):
        press(page, name)
        page.keyboard.type(text)
    page.reload()
    expect(page.get_by_role("textbox", name="Comment on line 10")).to_have_value("why a word?")
    assert told(guard) == ""
    page.get_by_role("button", name="Send back").click()
    page.get_by_label("Message to the agent").fill("nearly")
    confirm(page, "Send back")
    expect(page.locator("#standing")).to_contain_text("Not submitted")
    expect(page.locator(".comment")).to_have_count(0)
    notices = told(guard)
    assert "a.py:10 (`value_10 = 'ten'`): why a word?" in notices and notices.endswith("nearly")
    assert "a.py:90, before your change (`value_90 = 90`): keep this" in notices


def test_a_plan_that_moves_on_is_said_and_not_swapped_in(page, guard, expect):
    for name in ("a.py", "b.txt"):
        file(page, name).get_by_label("Viewed").check()
    before = guard.status().digest
    edit(guard, "a.py", "value_50 = 50", "value_50 = 'fifty'")
    expect(page.locator("#banner")).to_contain_text("This plan has changed")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    file(page, "a.py").get_by_label("Viewed").uncheck()
    press(page, "Side by side")  # fetched anew, and still the version that the digest names
    expect(file(page, "a.py").locator(".hunk")).to_have_count(2)
    expect(page.locator("#standing")).to_contain_text(before[:12])
    file(page, "a.py").get_by_label("Viewed").check()

    press(page, "Show the new version")
    expect(page.locator(".since")).to_contain_text("1 file changed")
    expect(file(page, "a.py").get_by_label("Viewed")).not_to_be_checked()
    expect(file(page, "b.txt").get_by_label("Viewed")).to_be_checked()
    page.reload()
    press(page, "Since you last looked")
    expect(file(page, "a.py").locator(".line.add .code")).to_have_text(["value_50 = 'fifty'"])
    expect(page.get_by_role("button", name="Reject hunk")).to_have_count(0)  # they are not the plan's hunks


def test_a_comment_on_a_line_that_was_revised_is_sent_with_what_it_was_about(page, guard, expect):
    press(page, "Comment on line 10")
    page.keyboard.type("no words")
    edit(guard, "a.py", "value_1 = 1\n", "")
    press(page, "Show the new version")
    expect(page.locator(".comment")).to_contain_text("Earlier version")
    page.get_by_role("button", name="Send back").click()
    confirm(page, "Send back")
    expect(page.locator("#toast")).to_contain_text("Sent back")
    assert "on a.py, as it was earlier (`value_10 = 'ten'`): no words" in told(guard)


def test_an_earlier_line_is_masked_and_counts_as_read_like_any_other(make_guard, ws, visit, expect):
    secret = "ghp_" + "aB3d" * 9
    populate(ws, {"agentguard.toml": 'extends = ["default"]\n[paths]\nuntrusted = ["a.py"]\n'})
    guard = make_guard()
    guard.trust(lambda diff: True)
    write(guard, "a.py", f"{'x' * 170} {secret}\n")  # it lies across the end of a quote
    page = visit()
    press(page, "Comment on line 1")
    page.keyboard.type("not this")
    write(guard, "a.py", "revised\n")
    press(page, "Show the new version")
    expect(page.locator(".comment")).to_contain_text("Earlier version")
    page.get_by_role("button", name="Send back").click()
    confirm(page, "Send back")
    expect(page.locator("#toast")).to_contain_text("Sent back")
    notices = told(guard)
    assert "xxx" in notices and "not this" in notices and secret[:12] not in notices
    assert "shown a line of a.py" in guard.diff()


def test_a_comment_on_a_file_that_left_the_plan_goes_with_an_approval(page, guard, expect):
    press(file(page, "b.txt"), "Comment on this file")
    page.keyboard.type("never again")
    guard.call("delete_file", {"path": "b.txt"})
    press(page, "Show the new version")
    expect(page.locator(".since")).to_contain_text("1 file left the plan")
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert "on b.txt, as it was earlier: never again" in told(guard)


def test_a_yes_given_as_the_plan_moves_applies_nothing(page, guard, ws, expect):
    press(page, "Approve")
    write(guard, "late.txt", "never shown\n")
    confirm(page, "Approve and apply")
    expect(page.locator("#toast")).to_contain_text("nothing was done")
    expect(page.locator("#banner")).to_contain_text("This plan has changed")
    assert [path.name for path in ws.iterdir()] == ["a.py"] and (ws / "a.py").read_text() == LINES


def test_a_file_links_to_its_steps_and_one_can_be_rewound_to(page, guard, expect):
    file(page, "a.py").get_by_role("link", name="Step 2").click()
    expect(page.locator(".line.add .code")).to_have_text(["value_90 = 'ninety'"])
    expect(page.locator(".timeline li")).to_have_count(3)
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    press(page, "Rewind to this step")
    confirm(page, "Rewind")
    expect(page.locator("#standing")).to_contain_text(guard.steps()[1].digest[:12])
    assert [change.path for change in guard.status().changes] == ["a.py"]


def test_a_conflict_is_flagged_refused_and_merged(page, ws, expect):
    populate(ws, {"a.py": LINES.replace("= 50", "= 'mine'")})
    expect(file(page, "a.py").locator(".flag")).to_contain_text("in conflict")
    approve(page)
    expect(page.locator("#toast")).to_contain_text("a.py changed in the workspace")
    press(page, "Merge my changes into the plan")
    expect(page.locator(".flag")).to_have_count(0)
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert all(word in (ws / "a.py").read_text() for word in ("mine", "ten", "ninety"))


def test_a_whole_review_by_keyboard(page, guard, ws, expect):
    def key(name, focus):
        page.keyboard.press(name)
        expect(page.locator(":focus")).to_contain_text(focus)

    key("n", "@@ -7,7")
    for text in ("value_7", "value_8", "value_9", "value_10 = 10", "'ten'"):
        key("ArrowDown", text)
    page.keyboard.type("cjust asking")
    key("Escape", "'ten'")
    key("n", "@@ -87,7")
    page.keyboard.press("x")
    for name in ("Tab", "Tab", "Tab", "Enter"):  # past the comment's Delete, and Cancel
        page.keyboard.press(name)
    expect(page.locator(".hunk")).to_have_count(2)
    page.keyboard.type("/b.t")
    key("Enter", "b.txt")
    key("k", "a.py")
    key("j", "b.txt")
    page.keyboard.press("v")
    expect(page.locator(".progress")).to_contain_text("1 of 2 viewed")
    page.keyboard.press("a")
    key("Tab", "Approve and apply")
    page.keyboard.press("Enter")
    expect(page.locator(".outcome")).to_be_visible()
    assert (ws / "a.py").read_text() == LINES.replace("= 10\n", "= 'ten'\n")
    assert "just asking" in told(guard)


def test_the_inbox_is_live_and_notifies(make_guard, visit, expect):
    page = visit()
    expect(page.get_by_text("No plan is waiting")).to_be_visible()
    page.evaluate("""() => {
        window.shown = [];
        window.Notification = class extends EventTarget {
            static permission = "granted";
            constructor(title) { super(); shown.push(title); }
        };
    }""")
    one, other = make_guard(plan="one"), make_guard(plan="other")
    for guard in (one, other):
        write(guard, f"{guard.plan_name}.txt", "x\n")
    expect(page.locator("a.plan")).to_have_count(2)
    one.call("submit_plan", {"summary": "my words"})
    expect(page.locator("a.plan").first).to_contain_text("my words")
    assert page.evaluate("shown") == ["ws: plan one is submitted"] and page.title().startswith("(1)")
    page.locator("a.plan").last.click()
    expect(file(page, "other.txt")).to_be_visible()
    other.reject()
    expect(page.locator("#banner")).to_contain_text("applied or dropped elsewhere")


INSTALL = """
import os
os.makedirs('node_modules/left')
open('node_modules/left/package.json', 'w').write('{"version": "1.2.3"}')
open('node_modules/left/index.js', 'w').write('installed code')
"""


def test_an_install_runs_early_folds_and_opens_in_full(make_guard, ws, visit, expect):
    repository(ws, {".gitignore": "node_modules\n"})
    guard = make_guard(PYTHON + "network = true")
    script(guard, INSTALL)
    page = visit()
    expect(page.get_by_role("region", name="Actions")).to_contain_text("os.makedirs")
    press(page, "Run now, apply nothing")
    confirm(page, "Run")
    expect(page.locator(".outcome strong")).to_have_text("The actions ran")
    write(guard, "node_modules/planted.js", "planted code")
    expect(page.locator("a.plan")).to_contain_text("3 changes")
    page.locator("a.plan").click()
    expect(file(page, "node_modules")).to_contain_text("1 package added (left 1.2.3), 2 files")
    expect(file(page, "node_modules/planted.js")).to_contain_text("not from the install")
    expect(page.get_by_text("installed code", exact=True)).to_have_count(0)
    page.get_by_role("link", name="Show all 2 files").click()
    expect(file(page, "node_modules/left/index.js")).to_contain_text("installed code")
    assert not (ws / "node_modules").exists()


def test_a_failure_is_never_shown_as_a_pass_or_as_no_test(make_guard, ws, visit, expect):
    populate(ws, {"check.sh": "exit 1", "lib.py": ""})
    guard = make_guard("", preset="dev")
    write(guard, "a", "1")
    for command in ("sh check.sh", "no-such-pytest -q 2>&1 | tail -20", "python3 -c pass"):
        run(guard, command)
    page = visit()
    expect(page.locator(".evidence .failed")).to_contain_text(["127 | 0", "sh check.sh exit 1"])
    expect(page.locator(".evidence .passed")).to_have_count(1)
    populate(ws, {"lib.py": "mine"})
    expect(page.locator(".evidence .outdated")).to_contain_text("before lib.py changed")
    expect(page.locator(".evidence .failed")).to_have_count(2)


def test_evidence_and_what_only_a_commit_holds_are_shown(make_guard, ws, visit, expect):
    repository(ws, {"a.txt": "one\n"})
    guard = make_guard(policy="dev")
    run(guard, "python3 -c 'exit(3)'")
    run(guard, "echo passing through > b.txt && git add b.txt && git commit -qm 'Add b' && rm b.txt")
    write(guard, "c.txt", "c\n")
    run(guard, "python3 -c pass")
    page = visit()
    expect(page.locator(".evidence .passed .ran")).to_have_text("python3 -c pass exit 0, on this plan")
    expect(page.locator(".evidence li").first).to_contain_text("exit 3, before")
    expect(page.get_by_role("region", name="Git")).to_contain_text("Add b")
    expect(file(page, "Git's data").locator(".line.add").first).to_contain_text("passing through")
    approve(page)
    expect(page.locator(".outcome")).to_be_visible()
    assert "Add b" in git(ws, "log", "--oneline")


def test_always_is_saved_with_a_yes(make_guard, visit, expect):
    guard = make_guard('[commands.echo]\ndecision = "ask"\nany_args = true\nnetwork = true\n')
    run(guard, "echo hello")
    page = visit()
    press(page, "Approve")
    page.get_by_label("From now on").check()
    confirm(page, "Approve and apply")
    expect(page.locator(".outcome pre")).to_contain_text("hello")
    assert guard.always_rules() == ["echo hello"]


def test_what_the_agent_does_just_after_a_rejection_is_not_swapped_in_with_it(page, guard, expect):
    def meanwhile(route):
        write(guard, "late.txt", "x\n")
        route.continue_()

    page.route("**/api/plan", meanwhile, times=1)
    press(page, "Reject b.txt")
    confirm(page, "Reject")
    expect(page.locator("#banner")).to_contain_text("This plan has changed")
    expect(file(page, "late.txt")).to_have_count(0)


def test_a_comment_from_another_tab_is_kept_and_can_be_deleted_when_sending(page, guard, server, expect):
    other = page.context.new_page()
    other.goto(server.address)
    press(other, "Comment on line 10")
    other.keyboard.type("from the other tab")
    saved(other)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator(".comment textarea")).to_have_value("from the other tab")
    page.get_by_role("button", name="Send back").click()
    confirm(page, "Delete")
    confirm(page, "Send back")
    expect(page.locator("#toast")).to_contain_text("Sent back")
    assert "other tab" not in told(guard)


def test_a_server_that_is_gone_is_said(page, server, expect):
    assert "Traceback" not in server.stop() and server.process.returncode == 0
    expect(page.locator("#banner")).to_contain_text("The server does not answer")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()


def test_an_earlier_plan_is_undone_after_a_question_about_its_push(make_guard, ws, visit, expect):
    repository(ws, {"a.txt": "one\n"})
    one, two = make_guard("", "dev", plan="one"), make_guard(plan="two")
    run(one, "echo uno > a.txt; git commit -qam first")
    write(two, "b.txt", "new\n")
    for guard in (one, two):
        guard.approve(guard.status().digest)
    git(ws, "update-ref", "refs/remotes/origin/main", "HEAD")
    page = visit()
    press(page.locator("li.past", has_text="from one"), "Undo")
    confirm(page, "Undo")
    expect(page.locator("dialog")).to_contain_text("origin/main")
    assert (ws / "a.txt").read_text() == "uno\n"
    confirm(page, "Undo here")
    expect(page.locator(".outcome")).to_contain_text("of the plan one: a.txt")
    assert (ws / "a.txt").read_text() == "one\n" and (ws / "b.txt").exists()


def test_a_file_that_is_open_for_writing_is_flagged(guard, ws, visit, expect):
    two_files(guard, ws)
    with open(ws / "a.py", "a"):
        expect(visit().locator("#main")).to_contain_text(f"(pid {os.getpid()})")


def test_a_refused_host_is_allowed_or_dismissed(guard, visit, expect):
    page = visit()
    guard.policy()
    for host in ("one.test:443", "two.test:443"):
        refused.note(session_of(guard), host, lambda: ["<b>npm</b>", "install"])
    expect(page.locator("#hosts code")).to_have_text(["<b>npm</b> install"] * 2)
    press(page, "Dismiss two.test:443")
    expect(page.locator("#hosts > div")).to_have_count(1)
    press(page, "Allow one.test:443")
    confirm(page, "Allow")
    expect(page.locator("#hosts > div")).to_have_count(0)
    [event] = logged(guard, "always_changed")
    assert event["by"].startswith("web:") and guard.always_rules() == ["host one.test:443"]


def test_news_that_comes_while_earlier_news_is_fetched_is_not_lost(page, ws, server, expect):
    page, doubt = page.context.new_page(), "document.dispatchEvent(new CustomEvent('doubt'))"
    # With the watch held, only these doubts bring news.
    page.route("**/api/inbox", lambda route: None if route.request.post_data_json else route.continue_())
    page.goto(server.address)
    expect(page.locator(".hunk")).to_have_count(3)

    def meanwhile(route):
        _, earlier = ask(server, "plan", route.request.post_data_json)
        populate(ws, {"a.py": LINES.replace("= 50", "= 'mine'")})
        page.evaluate(doubt)
        route.fulfill(json=earlier)

    page.route("**/api/plan", meanwhile, times=1)
    page.evaluate(doubt)
    expect(file(page, "a.py").locator(".flag")).to_contain_text("in conflict")
