"""The questions, answered through a real pty."""

import json

import pytest

from agentguard.cli.terminal.output import _batches, coloured
from tests.cli.sessions import AGENTGUARD, agentguard, wrapper
from tests.support import git, repository, snapshot

KEYS = "[y,n,r,a,q,?]"


@pytest.fixture
def staged(project):
    for path, old in (("a.txt", "one"), ("b.txt", "bee"), ("docs/c.md", "sea")):
        assert agentguard("edit", path, old, "changed").exit_code == 0


def applied(project):
    return [path for path in ("a.txt", "b.txt", "docs/c.md") if "changed" in (project / path).read_text()]


def pending():
    plan = json.loads(agentguard("status", "--json").stdout)
    return [change["path"] for change in plan["changes"]] if plan else []


@pytest.mark.sweep
@pytest.mark.parametrize("command", [["approve"], ["submit", "Change all"]])
@pytest.mark.parametrize(("reply", "status", "count"), [("y", 0, 3), ("", 2, 0), ("\x04", 130, 0)])
def test_the_diff_is_shown_and_only_a_yes_applies_it(
    project, staged, terminal, command, reply, status, count
):
    shell = terminal([*AGENTGUARD, *command])
    shell.wait_for("\x1b[32m+changed")
    shell.answer("[y/N]", reply)
    assert shell.finish() == status
    assert (len(applied(project)), len(pending())) == (count, 3 - count)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("command", "question", "reply"), [("approve", "[y/N]", "y"), ("review", KEYS, "a")])
def test_a_yes_does_not_cover_what_was_staged_after_the_diff_was_shown(
    project, staged, terminal, command, question, reply
):
    before = snapshot(project)
    shell = terminal([*AGENTGUARD, command])
    shell.wait_for(question)
    agentguard("edit", "a.txt", "changed", "smuggled")
    shell.type(f"{reply}\n")
    assert shell.finish() == 4
    assert snapshot(project) == before


def test_approve_only_shows_just_what_it_applies(project, staged, terminal):
    shell = terminal([*AGENTGUARD, "approve", "--only", "docs/"])
    shell.answer("Apply 1 change, leaving the rest pending? [y/N]", "y")
    assert shell.finish() == 0
    assert "-sea" in shell.screen and "-bee" not in shell.screen
    assert (applied(project), pending()) == (["docs/c.md"], ["a.txt", "b.txt"])


def test_a_wrapper_never_asks(project, staged, terminal):
    shell = terminal([*wrapper("submit"), "Change all"])
    shell.type("y\n")
    assert shell.finish() == 0
    assert "Submitted for review" in shell.screen
    assert "[y/N]" not in shell.screen
    assert applied(project) == []


def test_review_accepts_skips_and_rejects(project, staged, terminal):
    shell = terminal([*AGENTGUARD, "review"])
    for reply in "?ynr":
        shell.answer(KEYS, reply)
    shell.answer("Why reject?", "leave the docs")
    assert shell.finish() == 0
    assert "n - skip this" in shell.screen
    assert (applied(project), pending()) == (["a.txt"], ["b.txt"])
    assert "leave the docs" in agentguard("list").stderr


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("replies", "status", "expected"),
    [("na", 0, ["b.txt", "docs/c.md"]), ("yq", 0, ["a.txt"]), ("q", 0, []), ("y\x03", 130, [])],
)
def test_review_all_quit_and_ctrl_c(project, staged, terminal, replies, status, expected):
    shell = terminal([*AGENTGUARD, "review"])
    for reply in replies:
        shell.answer(KEYS, reply)
    assert shell.finish() == status
    assert applied(project) == expected
    assert len(pending()) == 3 - len(expected)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("replies", "subject"), [("yyy", "work"), ("yyn", "start"), ("yn", "start")])
def test_review_offers_a_commit_only_with_every_file(project, terminal, replies, subject):
    repository(project, {".gitignore": ".env\n"})
    agentguard("edit", "a.txt", "one", "changed")
    agentguard("edit", "b.txt", "bee", "changed")
    assert agentguard("run", "git commit -a -m work").exit_code == 0
    assert "1 new commit on main" in agentguard("diff").stdout
    shell = terminal([*AGENTGUARD, "review"])
    for question, reply in zip([KEYS, KEYS, "Apply git data too?"], replies, strict=False):
        shell.answer(question, reply)
    assert shell.finish() == 0
    assert git(project, "log", "-1", "--format=%s") == f"{subject}\n"
    assert len(applied(project)) == replies[:2].count("y")


@pytest.mark.slow
def test_a_bare_approve_asks_which_of_several_plans(project, terminal):
    agentguard("edit", "a.txt", "one", "changed")
    agentguard("--plan", "default-2", "edit", "b.txt", "bee", "changed")
    shell = terminal([*AGENTGUARD, "approve"])
    shell.answer("Which? [1-2]", "3")
    shell.answer("Which? [1-2]", "2")
    shell.answer("[y/N]", "y")
    assert shell.finish() == 0
    assert applied(project) == ["b.txt"]


@pytest.mark.slow
def test_a_long_diff_is_paged_and_no_color_is_honoured(staged, terminal):
    def shown(rows):
        shell = terminal([*AGENTGUARD, "diff"], rows=rows, PAGER="sed s/^/paged:/", NO_COLOR="1")
        assert shell.finish() == 0
        return shell.screen

    assert "paged:+changed" in shown(10)
    plain = shown(200)
    assert "\n+changed" in plain
    assert "\x1b[32m" not in plain and "\x1b[1m" not in plain


def test_content_that_looks_like_a_header_keeps_the_colour_of_content():
    text = coloured("--- a/x\n@@ -1 +1 @@\n--- a/y\n+++ b/y\n  ! deleted: z\ndiff a/z b/z")
    assert text.replace("\x1b[7m", "").replace("\x1b[27m", "").split("\n") == [
        "\x1b[1m--- a/x\x1b[0m",
        "\x1b[36m@@ -1 +1 @@\x1b[0m",
        "\x1b[31m--- a/y\x1b[0m",
        "\x1b[32m+++ b/y\x1b[0m",
        "  ! deleted: z",
        "\x1b[1mdiff a/z b/z\x1b[0m",
    ]


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("reply", "status"), [("y", 0), ("n", 2)])
def test_a_question_about_one_call_shows_its_arguments(project, terminal, tmp_path, reply, status):
    (tmp_path / "ask.toml").write_text('extends = ["default"]\n[approvals]\nread = "ask"\n')
    shell = terminal([*AGENTGUARD, "--policy", tmp_path / "ask.toml", "read", "b.txt"])
    shell.wait_for('read_file {"path": "b.txt"')
    shell.answer("[y/N]", reply)
    assert shell.finish() == status
    assert ("bee" in shell.screen) == (reply == "y")


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 2)])
def test_a_changed_policy_is_trusted_only_with_a_yes(project, terminal, answer, status):
    assert agentguard("init").exit_code == 0
    (project / "agentguard.toml").write_text("extends = ['install']\n")
    session = terminal([*AGENTGUARD, "policy", "trust"])
    session.wait_for("+extends = ['install']")
    session.answer("Trust it?", answer)
    assert session.finish() == agentguard("check", "ls").exit_code == status


def test_init_explains_the_choice_and_writes_it(project, terminal):
    shell = terminal([*AGENTGUARD, "init"])
    shell.wait_for("dev:     any command, in a real shell")
    shell.answer("Which?", "deb")
    shell.answer("Which?", "dev")
    assert shell.finish() == 0
    assert agentguard("run", "echo $((1 + 1))").exit_code == 0


@pytest.mark.parametrize(("preset", "statuses"), [("dev", [0, 0]), ("install", [2, 0]), ("readonly", [2, 2])])
def test_init_takes_a_preset(project, preset, statuses):
    assert agentguard("init", "--preset", preset).exit_code == 0
    assert [agentguard("check", it).exit_code for it in ("rm a.txt", "pip install x")] == statuses
    assert agentguard("policy", "test").exit_code == 0


@pytest.mark.sweep(1)
@pytest.mark.parametrize("where", ["run", "approve", "review"])
def test_always_shows_its_rule_and_saves_it(project, terminal, tmp_path, monkeypatch, where):
    (tmp_path / "asks.toml").write_text('extends = ["default"]\napprovals.unlisted = "ask"')
    monkeypatch.setenv("AGENTGUARD_POLICY", str(tmp_path / "asks.toml"))
    if where != "run":
        agentguard("run", "od a.txt")
    shell = terminal([*AGENTGUARD, where, *["od a.txt"] * (where == "run")])
    shell.wait_for("about a command that starts with `od`")
    shell.answer("[y/a/N]", "a")
    assert shell.finish() == 0 and "0000000" in shell.screen
    assert "0000000" in agentguard("run", "od b.txt").output


def test_review_goes_hunk_by_hunk_with_back_and_comment_and_no_pager(project, terminal, guard):
    (project / "long.txt").write_text("".join(f"the line {number}\n" for number in range(1, 61)))
    for number in (5, 25, 45):
        agentguard("edit", "long.txt", f"line {number}\n", f"row {number}\n")
    shell = terminal([*AGENTGUARD, "review"], rows=10, PAGER="echo paged")
    shell.wait_for("+the \x1b[7mrow\x1b[27m 5")
    for question, reply in [
        *(("hunk 1 of 3", "r"), ("hunk 2 of 3", "b"), ("hunk 1 of 3", "y"), ("hunk 2 of 3", "c")),
        *(("22 to 28? [25]", "99"), ("22 to 28? [25]", ""), ("Comment", "Why a row?"), ("hunk 2 of 3", "r")),
        *(("hunk 3 of 3", "y"), ("Why reject?", "")),
    ]:
        shell.answer(question, reply)
    assert shell.finish() == 0 and "paged" not in shell.screen
    assert [line for line in (project / "long.txt").read_text().splitlines() if "row" in line] == [
        "the row 5",
        "the row 45",
    ]
    assert (
        guard.call("list_files").notices[0]
        == "the person commented on long.txt:25 (`the row 25`): Why a row?"
    )


def test_accepting_all_that_is_left_keeps_a_rejection(project, staged, terminal):
    shell = terminal([*AGENTGUARD, "review"])
    for question, reply in [("(1/", "n"), ("(2/", "r"), ("(3/", "b"), ("(2/", "b"), ("(1/", "a")]:
        shell.answer(question, reply)
    shell.type("\n")
    assert shell.finish() == 0 and "Rejected 1 change" in shell.screen
    assert "b.txt" not in applied(project) and "a.txt" in applied(project)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["approve", "review"])
def test_a_diff_that_is_too_long_to_hold_is_shown_whole(project, terminal, command):
    agentguard("write", "long.txt", stdin="line\n" * 260_000 + "the end\n")
    person = terminal([*AGENTGUARD, command], PAGER="tail -n 2")
    person.wait_for("+the end")
    person.answer("[y", "y")
    assert person.finish() == 0 and (project / "long.txt").exists()


def test_colour_goes_on_from_one_batch_of_a_long_diff_to_the_next(monkeypatch):
    monkeypatch.setattr("agentguard.cli.terminal.output._AT_ONCE", 1)
    parts = ["diff a/x b/x\n", "@@ -1 +1,2 @@\n", "-one\n", "+two\n", "+thr", "ee\n+four\n", "diff a/y b/y\n"]
    whole = coloured("".join(parts).removesuffix("\n"))
    assert "".join(_batches(parts[0], iter(parts[1:]), True)) == whole.replace("three\x1b[0m", "thr\x1b[0mee")


def test_a_dry_run_at_a_terminal_says_how_to_apply_it(project, terminal):
    session = terminal([*AGENTGUARD, "run", "--", "cp", "a.txt", "new.txt"])
    session.wait_for("`agentguard approve` shows it")
    assert session.finish() == 0


def test_e_edits_a_hunk_in_the_persons_editor_and_accepts_it(project, staged, terminal, monkeypatch):
    monkeypatch.setenv("VISUAL", "sed -i s/changed/mine/")
    shell = terminal([*AGENTGUARD, "review"])
    shell.answer(KEYS, "e")
    shell.answer(KEYS, "q")
    assert shell.finish() == 0
    assert "mine" in (project / "a.txt").read_text() and pending() == ["b.txt", "docs/c.md"]


@pytest.mark.parametrize("editor", ["false", "true"])
def test_an_editor_that_fails_or_changes_nothing_decides_nothing(
    project, staged, terminal, monkeypatch, editor
):
    monkeypatch.setenv("VISUAL", editor)
    assert agentguard("--policy", "dev", "run", "--", "sh", "-c", "printf unended > a.txt").exit_code == 0
    shell = terminal([*AGENTGUARD, "review"])
    shell.answer(KEYS, "e")
    shell.wait_for("Nothing was edited")
    shell.answer(KEYS, "q")
    assert shell.finish() == 0 and len(pending()) == 3


@pytest.mark.parametrize("reply", ["y", "n"])
@pytest.mark.parametrize(("command", "question", "yes"), [("approve", "[y/N]", "y"), ("review", KEYS, "a")])
def test_a_new_ignored_folder_is_a_question_of_its_own(
    project, staged, terminal, command, question, yes, reply
):
    (project / ".gitignore").write_text("env\n")
    assert agentguard("--policy", "dev", "run", "--", "sh", "-c", "mkdir env; echo x > env/x").exit_code == 0
    shell = terminal([*AGENTGUARD, command])
    shell.answer(question, yes)
    shell.wait_for("could have written there")
    shell.answer(question, reply)
    assert shell.finish() == 0 and len(applied(project)) == 3
    assert pending() == ["env/x"] * (reply == "n") and (project / "env").exists() == (reply == "y")
