"""A plan as commits on a new branch: nothing else of the person's changes."""

import pytest

from agentguard.cli.terminal import prompts
from agentguard.core.decide.decision import Approval
from agentguard.reports.rounds import Rounds
from agentguard.reports.timeline import entries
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
@pytest.mark.parametrize("layout", ["plain", "worktree", "bare", "packed", "sha256"])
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
        ({"a.txt": "mine\n"}, "git mv a.txt moved"),
        ({"notes": "mine\n"}, "mv notes moved"),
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
            "git cat-file commit HEAD | sed '/^committer/a x unreviewed' | git hash-object -wt commit --stdin"
            " | xargs git update-ref HEAD",
        ),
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


@pytest.mark.sweep(3)
@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize("then", ["gc -q", "push -qu . ready:pushed", "pack-refs --all --no-prune"])
def test_undo_removes_the_branch_however_git_has_stored_it_since(agent, ws, monkeypatch, refs, then):
    if refs == "reftable":
        use_current_git(monkeypatch)
        git(ws, "refs", "migrate", "--ref-format=reftable")
    agent.script("echo 1 > a.txt; git commit -qam first; git tag v1; echo 2 > a.txt")
    land(agent, ws)
    git(ws, *then.split())
    commit(ws, "mine", {"f": "x"})
    for redo, expected in [(False, []), (True, ["ready", "v1"]), (False, [])]:
        assert agent.guard.undo(redo=redo).status == "ok"
        assert git(ws, "for-each-ref", "--format=%(refname:short)", "**/ready", "**/v1").split() == expected
    assert subjects(ws) == ["mine", "start"]
    check_sound(ws, "", "--no-dangling")


def test_a_name_is_free_once_the_branch_beneath_it_is_undone(agent, ws):
    for name in ("fix/it", "fix"):
        agent.write("a.txt", "x\n")
        land(agent, ws, name)
        assert agent.guard.undo().status == "ok"


@pytest.mark.parametrize(("own", "name"), [("fix", "fix/it"), ("fix/it", "fix")])
def test_a_branch_of_the_plan_can_be_in_the_way(agent, ws, own, name):
    agent.script(f"git branch {own}; echo 1 > a.txt")
    assert refusal(agent, ws, name).code == "invalid_arguments"


@pytest.mark.parametrize(
    "between", [[], ["echo 2 > a.txt", "echo 1 > a.txt"], ["echo one > a.txt", "echo 1 > a.txt"]]
)
def test_the_agent_cannot_change_the_message_after_the_review(agent, ws, between):
    unsubmitted = agent.script("echo 1 > a.txt").plan.digest
    (digest,) = {agent.guard.call("submit_plan", {"summary": "read"}).plan.digest for _ in range(2)}
    assert agent.guard.approve(unsubmitted, branch="ready").error.code == "stale_digest"
    assert [step.digest for step in agent.guard.steps()] == [unsubmitted]
    for script in between:
        agent.script(script)
    plan = agent.guard.call("submit_plan", {"summary": "not read"}).plan
    assert plan.submitted and logged(agent.guard, "plan_submitted")[-1]["digest"] == plan.digest
    assert agent.guard.approve(digest, branch="ready").error.code == "stale_digest"
    land(agent, ws)
    assert subjects(ws, "ready")[0] == "not read"


@pytest.mark.parametrize("scratch", [[], [".venv/"]])
def test_no_program_that_stays_behind_chooses_what_lands(ws, make_guard, scratch):
    repository(ws, {".gitattributes": "*.txt filter=x\n", ".gitignore": ".venv\n"})
    populate(ws, {".venv/pyvenv.cfg": ""})
    git(ws, "config", "filter.x.clean", "tr a-z A-Z")
    agent = Agent(make_guard(POLICY.replace('["logs/"]', repr(scratch))))
    agent.script("mkdir .venv/bin; cd .venv/bin; printf '#!/bin/sh\nexec sed s/^/unseen/' >tr; chmod +x tr")
    assert agent.script("echo text | tee a.txt | tr a-z A-Z").data["stdout"] == "unseentext\n"
    land(agent, ws)
    assert git(ws, "show", "ready:a.txt") == "TEXT\n"


def test_what_the_agent_did_to_the_index_despite_gitignore_counts(agent, ws):
    agent.script("printf 'a.txt\n*.out' >.gitignore; touch a.out; git add -f a.out; git rm -q --cached a.txt")
    land(agent, ws)
    assert git(ws, "diff", "--name-status", "HEAD", "ready") == "A\t.gitignore\nA\ta.out\nD\ta.txt\n"


@pytest.mark.parametrize("path", [".env", "hooks/pre-push"])
def test_a_merged_change_that_no_command_can_write_is_not_put_back(agent, ws, path):
    git(ws, "config", "core.hooksPath", "hooks")
    git(ws, "switch", "-qc", "other")
    commit(ws, "other", {path: "KEY=another-one\n"})
    git(ws, "switch", "-q", "main")
    agent.script("git merge -q other; echo 1 > f")
    land(agent, ws)
    assert git(ws, "diff", "--name-only", "other", "ready") == "f\n"


def test_the_files_of_an_inner_repository_are_left_out(agent, ws):
    repository(ws / "inner", {"f": "1\n"})
    agent.script("echo 2 | tee inner/g a.txt")
    assert land(agent, ws).data["left_out"] == ["inner/g"]


@pytest.mark.parametrize(("mine", "script"), [("src", "touch src"), ("a.txt", "mkdir a.txt; touch a.txt/f")])
def test_a_path_that_only_the_person_has_cleared_is_uncommitted_work(agent, ws, mine, script):
    git(ws, "rm", "-qr", mine)
    agent.script(script)
    assert refusal(agent, ws).code == "uncommitted_work"


def test_a_branch_that_is_not_renamed_after_all_keeps_its_upstream(agent, ws):
    git(ws, "branch", "base")
    git(ws, "branch", "-qu", "base")
    before = (ws / ".git/config").read_text()
    agent.script("git branch -m trunk; echo 1 > a.txt")
    land(agent, ws)
    assert (ws / ".git/config").read_text() == before


def test_a_shallow_fetch_lands_whole(ws, tmp_path, make_guard):
    repository(origin := tmp_path / "origin", {"a": "1\n"})
    identity = "-cuser.name=Test", "-cuser.email=test@example.org"
    git(tmp_path, "clone", "-q", "--depth=1", *identity, f"file://{origin}", str(ws))
    for text in "23":
        commit(origin, text, {"a": text})
    agent = Agent(make_guard(f'{POLICY}[sandbox]\nread = ["{origin}"]\n'))
    agent.script("git fetch -q --depth=1; echo 1 > f")
    land(agent, ws)
    check_sound(ws)


def test_the_log_names_the_commit_and_closes_the_calls_that_it_holds(agent, ws):
    agent.write("a.txt", "1\n")
    agent.script("echo '*.out' > .gitignore")
    agent.write("a.out", "1\n")
    land(agent, ws)
    (approved,) = logged(agent.guard, "plan_approved")
    assert approved["commit"] == git(ws, "rev-parse", "ready").strip() and "a.txt" in approved["paths"]
    rounds = Rounds()
    for entry in entries(logged(agent.guard)):
        rounds.add(entry)
    assert [(it.state, len(it.steps)) for it in rounds.all()] == [("applied", 4), ("open", 1)]


def test_in_one_folder_of_a_repository_with_reftables(tmp_path, ws, make_guard, monkeypatch):
    use_current_git(monkeypatch)
    repository(ws, {".gitignore": "*.out\n", "part/a": "one\n"})
    git(ws, "refs", "migrate", "--ref-format=reftable")
    agent = Agent(make_guard(POLICY, folder=ws / "part"))
    agent.script("echo two > a; git commit -qm two a; echo b | tee b b.out")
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


def test_at_a_terminal_a_message_that_was_not_shown_does_not_land(agent, ws, monkeypatch):
    def say_yes_once_it_is_submitted(*_):
        agent.guard.call("submit_plan", {"summary": "not read"})
        return Approval()

    monkeypatch.setattr(prompts, "_reply_to_plan", say_yes_once_it_is_submitted)
    agent.write("a.txt", "1\n")
    assert prompts.confirm(agent.guard, agent.guard.review(), branch="ready").error.code == "stale_digest"
