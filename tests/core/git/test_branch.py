"""A plan as commits on a new branch: nothing else of the person's changes."""

import pytest

from tests.core.git.conftest import POLICY, Agent, use_current_git, use_lfs
from tests.core.git.people import check_sound, commit, every_object, numbered, refreshed, subjects
from tests.support import approve, git, logged, populate, repository, snapshot


def own_state(ws):
    """The work tree, the index and HEAD."""
    folder = git(ws, "rev-parse", "--absolute-git-dir").strip()
    files = {path: it for path, it in snapshot(ws).items() if path.split("/")[0] != ".git"}
    return files, snapshot(folder).get("index"), snapshot(folder)["HEAD"], git(ws, "rev-parse", "HEAD")


def land(agent, ws, name="ready"):
    before = own_state(ws)
    result = approve(agent.guard, branch=name)
    assert result.status == "ok", result.output
    assert own_state(ws) == before
    return result


def refusal(agent, ws, name="ready"):
    before, digest = snapshot(ws), agent.guard.status().digest
    result = agent.guard.approve(digest, branch=name)
    assert result.error and snapshot(ws) == before and result.plan.digest == digest
    return result.error


def hook(ws, name, text):
    populate(ws, {f".git/hooks/{name}": f"#!/bin/sh\n{text}\n"})
    (ws / ".git/hooks" / name).chmod(0o755)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("backend", ["auto", "landlock"])
@pytest.mark.parametrize("layout", ["plain", "worktree", "packed", "sha256"])
def test_commits_and_then_what_was_left_uncommitted(agent, ws):
    agent.script(
        "echo 1 > a.txt; git commit -qam first; rm src/b.txt; echo 2 > run; chmod +x run; ln -s run link"
    )
    agent.guard.call("submit_plan", {"summary": "Add a runner\n\n# With a link."})
    result = land(agent, ws, "fix/it")
    assert result.plan is None and logged(agent.guard, "plan_approved")[0]["branch"] == "fix/it"
    assert subjects(ws, "fix/it") == ["Add a runner", "first", "start"]
    assert git(ws, "log", "-1", "--format=%b", "fix/it").strip() == "# With a link."
    listed = git(ws, "ls-tree", "-r", "--format=%(objectmode) %(path)", "fix/it").split("\n")[:-1]
    assert listed == ["100644 .env", "100644 LICENSE", "100644 a.txt", "120000 link", "100755 run"]
    check_sound(ws)
    assert agent.guard.undo().status == "ok" and "fix" not in git(ws, "branch")
    assert agent.guard.undo(redo=True).status == "ok" and subjects(ws, "fix/it")[0] == "Add a runner"


@pytest.mark.parametrize("when", ["before", "after", "merged"])
def test_the_persons_own_edits_stay_out(agent, ws, when):
    commit(ws, "long", {"long": numbered()})
    mine = {"long": numbered(l40="mine"), "a.txt": "mine\n", "notes": "mine\n"}
    if when == "before":
        populate(ws, mine)
    agent.script("sed -i 1s/.*/agent/ long")
    populate(ws, mine)
    git(ws, "add", "a.txt")
    if when == "merged":
        refreshed(agent)
    land(agent, ws)
    assert git(ws, "diff", "--name-only", "HEAD", "ready") == "long\n"
    assert git(ws, "show", "ready:long") == numbered(l1="agent")


@pytest.mark.parametrize(
    ("mine", "script"),
    [
        ({"a.txt": "mine\n"}, "echo agent > a.txt"),
        ({"notes": "mine\n"}, "echo agent >> notes"),
        ({"a.txt": "mine\n"}, "echo agent > src/b.txt; git commit -qam all"),
    ],
)
def test_a_plan_that_depends_on_uncommitted_work_is_refused(agent, ws, mine, script):
    populate(ws, mine)
    agent.script(script)
    error = refusal(agent, ws)
    assert error.code == "uncommitted_work" and next(iter(mine)) in error.message


def test_ignored_files_are_left_out_and_named_and_stay_in_the_plan(agent, ws):
    agent.script(
        "echo '*.out' > .gitignore; mkdir made; echo x > made/a.out; echo y > made/b; echo z > c.out"
    )
    result = land(agent, ws)
    assert result.data["left_out"] == ["c.out", "made/a.out"] and "made/a.out" in result.output
    assert git(ws, "diff", "--name-only", "HEAD", "ready").split() == [".gitignore", "made/b"]
    assert agent.staged() == {"c.out", "made/a.out"}
    agent.approve()
    assert (ws / "made/a.out").exists()


def test_a_change_that_was_committed_and_then_put_back_is_put_back_on_the_branch(agent, ws):
    agent.script("echo 1 > a.txt; echo 2 > f; git add -A; git commit -qm both; echo one > a.txt")
    land(agent, ws)
    assert git(ws, "diff", "--name-only", "HEAD", "ready") == "f\n"


@pytest.mark.parametrize("name", ["topic", "ready"])
def test_the_agents_own_branch_can_have_any_name_and_its_tags_come_along(agent, ws, name):
    agent.script("git switch -qc topic; echo 1 > a.txt; git commit -qam first; git tag -am v1 v1")
    land(agent, ws, name)
    assert git(ws, "branch", "--format=%(refname:short)").split() == ["main", name]
    assert subjects(ws, name) == subjects(ws, "v1") == ["first", "start"]
    check_sound(ws)


def test_a_name_that_exists_or_is_malformed_changes_nothing(agent, ws):
    for name in ("loose", "dir/inner", "packed", "pack/inner"):
        git(ws, "branch", name)
        if name == "dir/inner":
            git(ws, "pack-refs", "--all")
    agent.write("a.txt", "x\n")
    taken = ["main", "loose", "dir", "dir/inner", "loose/x", "packed", "pack", "packed/x/y"]
    malformed = [
        "",
        "a b",
        "a..b",
        "-x",
        "a/",
        "/a",
        "a//b",
        "a.lock",
        "a.",
        ".a",
        "HEAD",
        "a@{1}",
        "a\n",
        "x" * 300,
    ]
    assert {refusal(agent, ws, name).code for name in taken + malformed} == {"invalid_arguments"}
    land(agent, ws, "naïve/日本")


@pytest.mark.parametrize(
    "script",
    [
        "git reset -q --hard HEAD~",
        "git switch -qc x; git commit --allow-empty -m x; git switch main; git merge --no-ff --no-commit x",
        "git commit -q --allow-empty -m lost; git switch -qc x HEAD~; echo 1 > a.txt",
        "git tag v1",
    ],
)
def test_what_no_branch_from_head_can_hold_is_refused(agent, ws, script):
    commit(ws, "last", {"last": "x\n"})
    agent.script(script)
    assert refusal(agent, ws).code == "invalid_arguments"


@pytest.mark.parametrize("script", ["echo 1 > a", "echo 1 > a; git init -q"])
def test_without_a_repository_it_is_refused(ws, make_guard, script):
    agent = Agent(make_guard(POLICY))
    agent.script(script)
    assert "no git repository" in refusal(agent, ws).message


@pytest.mark.parametrize("script", ["echo 1 > a.txt", "echo 1 > f; git add f; git commit -qm f"])
def test_after_the_person_commits_it_takes_a_refresh(agent, ws, script):
    commit(ws, "long", {"long": numbered()})
    agent.script(f"sed -i 1s/.*/agent/ long; {script}")
    commit(ws, "mine", {"long": numbered(l40="mine")})
    assert refusal(agent, ws).code == "changed_on_disk"
    refreshed(agent)
    land(agent, ws)
    assert git(ws, "show", "ready:long") == numbered(l1="agent", l40="mine")


def test_the_persons_hooks_run_on_the_last_commit(agent, ws):
    hook(ws, "pre-commit", "! git diff --cached | grep forbidden")
    hook(ws, "commit-msg", 'printf "\\nChange-Id: 7\\n" >> "$1"')
    agent.write("a.txt", "forbidden\n")
    assert "forbidden" in refusal(agent, ws).message
    agent.write("a.txt", "fine\n")
    land(agent, ws)
    assert "Change-Id: 7" in git(ws, "log", "-1", "ready")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pre-commit", "echo unreviewed > a.txt; git add a.txt"),
        ("commit-msg", 'echo unreviewed > "$1"'),
        (
            "post-commit",
            "git -c core.hooksPath=/dev/null commit -q --amend --no-edit --author 'unreviewed <u@x.org>'",
        ),
    ],
)
def test_a_hook_cannot_change_what_was_approved(agent, ws, name, text):
    hook(ws, name, text)
    agent.write("a.txt", "reviewed\n")
    assert refusal(agent, ws).code == "git_failed" and "unreviewed" not in every_object(ws)


def test_filters_run_on_the_last_commit(agent, ws, monkeypatch):
    use_lfs(monkeypatch)
    git(ws, "lfs", "install", "--local")
    files = {".gitattributes": "*.bin filter=lfs -text\nwin text eol=crlf\n", "a.bin": "1", "win": "1\r\n"}
    commit(ws, "track", files)
    agent.script(r"echo large > a.bin; printf '2\r\n' >> win")
    land(agent, ws)
    assert (
        git(ws, "show", "ready:a.bin").startswith("version")
        and git(ws, "cat-file", "-s", "ready:win") == "4\n"
    )
    git(ws, "switch", "-q", "ready")
    assert (ws / "a.bin").read_text() == "large\n"


def test_undo_leaves_a_branch_that_is_in_use(agent, ws):
    agent.write("a.txt", "x\n")
    land(agent, ws)
    git(ws, "switch", "-q", "ready")
    assert agent.guard.undo().status == "conflict"
    commit(ws, "mine", {"f": "x"})
    git(ws, "switch", "-q", "main")
    assert agent.guard.undo().status == "conflict" and subjects(ws, "ready")[0] == "mine"


def test_in_one_folder_of_a_repository_with_reftables(tmp_path, ws, make_guard, monkeypatch):
    use_current_git(monkeypatch)
    repository(ws, {"top": "x\n", "part/a": "one\n"})
    git(ws, "refs", "migrate", "--ref-format=reftable")
    agent = Agent(make_guard(POLICY, folder=ws / "part"))
    agent.script("echo two > a; git commit -qm two a; echo b > b")
    land(agent, ws)
    assert git(ws, "diff", "--name-only", "HEAD", "ready").split() == ["part/a", "part/b"]
    check_sound(ws)


def test_in_a_repository_with_no_commit_yet(ws, make_guard):
    git(ws, "init", "-q", "-b", "main")
    git(ws, "config", "user.name", "Test")
    git(ws, "config", "user.email", "test@example.org")
    agent = Agent(make_guard(POLICY))
    agent.write("a", "one\n")
    assert approve(agent.guard, branch="ready").status == "ok"
    assert git(ws, "show", "ready:a") == "one\n" and not (ws / "a").exists()
