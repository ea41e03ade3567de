"""The agent's commits survive whatever the person does with git meanwhile."""

import os
import subprocess
from contextlib import closing

import pytest

from agentguard.core.plan.notes import Notes
from agentguard.core.plan.store import PlanStore
from tests.core.git.conftest import FILES, POLICY, Agent, add_submodule, use_current_git, use_git, use_lfs
from tests.core.git.people import check_sound, commit, numbered, refreshed, subjects
from tests.support import git, populate, repository

THREE = (
    "for n in 1 2 3; do echo $n > f$n; git add f$n; git commit -qm agent$n --author 'Bot <bot@x.org>'; done"
)
ALL = ["agent3", "agent2", "agent1"]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("backend", ["auto", "landlock"])
@pytest.mark.parametrize("layout", ["plain", "worktree", "packed", "sha256", "submodule"])
def test_the_commits_are_replayed_on_the_persons(agent, ws):
    agent.script(THREE)
    shown = agent.guard.status().digest
    mine = commit(ws, "hotfix", {"hot": "fix\n"})
    assert agent.guard.approve(shown).status == "conflict"
    assert "3 commits were replayed" in refreshed(agent).output
    assert agent.guard.approve(shown).error.code == "stale_digest"
    agent.approve()
    assert subjects(ws)[:4] == [*ALL, "hotfix"] and git(ws, "rev-parse", "HEAD~3").strip() == mine
    assert git(ws, "log", "-3", "--format=%an").split() == ["Bot"] * 3
    assert git(ws, "log", "-g", "-4", "--format=%gs", "main").count("agent") == 3
    check_sound(ws)
    assert agent.guard.undo().status == "ok" and git(ws, "rev-parse", "HEAD").strip() == mine


def test_a_branch_that_the_agent_left_is_no_conflict(agent, ws):
    agent.script(f"git switch -qc topic; {THREE}")
    agent.run("git switch -q main")
    shown = agent.guard.status().digest
    commit(ws, "hotfix", {"hot": "fix\n"})
    assert agent.guard.status().conflicts == [] and agent.guard.approve(shown).status == "ok"
    assert (subjects(ws), subjects(ws, "topic")) == (["hotfix", "start"], [*ALL, "start"])
    assert "hotfix" in git(ws, "reflog") and "agent3" in git(ws, "reflog")
    check_sound(ws)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("layout", ["plain", "worktree"])
@pytest.mark.parametrize(
    ("start", "ends_with"),
    [
        (THREE, [*ALL, "hotfix"]),
        (f"git switch -qc topic; {THREE}", [*ALL, "hotfix"]),
        ("git switch -qc topic", ["hotfix"]),
        (f"git switch -q --detach; {THREE}", [*ALL, "hotfix"]),
        (f"git switch -q old; {THREE}", [*ALL, "start"]),
    ],
)
def test_the_persons_commit_never_looks_like_an_edit(agent, ws, start, ends_with):
    git(ws, "branch", "old")
    agent.script(start)
    commit(ws, "hotfix", {"a.txt": "fixed\n", "new/file": "x\n"})
    result = agent.run("git status --short")
    assert result.data["stdout"] == "" and result.plan.conflicts == [] and len(result.notices) == 1
    agent.approve()
    assert subjects(ws)[: len(ends_with)] == ends_with and "hotfix" in subjects(ws, "main")
    check_sound(ws)


def test_a_read_refreshes_too_and_a_submitted_plan_stays_so(agent, ws):
    agent.script(THREE)
    agent.guard.call("submit_plan", {"summary": "three"})
    commit(ws, "hotfix", {"hot": "fix\n"})
    plan = agent.guard.call("list_files").plan
    assert plan.conflicts == [] and plan.submitted


def test_what_the_person_stages_is_no_conflict_and_stays_staged(agent, ws):
    agent.script(THREE)
    populate(ws, {"theirs": "x"})
    git(ws, "add", "theirs")
    agent.approve()
    check_sound(ws, "A  theirs\n")


def test_reads_do_not_merge_the_index_again_and_a_command_still_sees_it(agent, ws, monkeypatch):
    agent.script(THREE)
    populate(ws, {"theirs": "x"})
    git(ws, "add", "theirs")
    for _ in range(6):  # long enough for the watch to start
        digest = agent.guard.call("list_files").plan.digest
    with monkeypatch.context() as patch:
        patch.delattr("agentguard.core.git.on_top_of")
        assert agent.guard.call("list_files").plan.digest == digest
    assert agent.run("git status --short").data["stdout"] == "A  theirs\n"


def test_what_each_side_staged_stays_staged(agent, ws):
    commit(ws, "long", {"long": numbered()})
    agent.write("long", numbered(l1="agent's"))
    agent.script("git commit -qam first; echo staged > s; git add s; echo loose > a.txt")
    commit(ws, "hotfix", {"long": numbered(l20="hot")})
    populate(ws, {"long": numbered(l20="hot", l40="mine")})
    git(ws, "add", "long")
    refreshed(agent)
    agent.approve()
    check_sound(ws, " M a.txt\nM  long\nA  s\n", "--no-dangling")  # the person's own blob is one now
    assert git(ws, "show", "HEAD:long") == numbered(l1="agent's", l20="hot")
    assert (
        git(ws, "show", ":long") == (ws / "long").read_text() == numbered(l1="agent's", l20="hot", l40="mine")
    )


@pytest.mark.sweep(2)
@pytest.mark.parametrize("switch", [("-c", "fresh"), ("other",), ("--detach", "other")])
def test_the_commits_follow_the_person_to_another_branch(agent, ws, switch):
    git(ws, "switch", "-qc", "other")
    commit(ws, "elsewhere", {"o": "o\n"})
    git(ws, "switch", "-q", "main")
    agent.script(THREE)
    git(ws, "switch", "-q", *switch)
    below = subjects(ws)
    refreshed(agent)
    agent.approve()
    assert (subjects(ws), subjects(ws, "main")) == ([*ALL, *below], ["start"])
    check_sound(ws)


def test_a_clash_on_a_branch_that_the_person_only_visits_leaves_no_trace(agent, ws):
    git(ws, "switch", "-qc", "other")
    commit(ws, "elsewhere", {"a.txt": "other\n"})
    git(ws, "switch", "-q", "main")
    agent.script("echo agent > a.txt; git commit -qam agent")
    git(ws, "switch", "-q", "other")
    assert refreshed(agent).plan.conflicts == ["a.txt"]
    git(ws, "switch", "-q", "main")
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    assert (subjects(ws), (ws / "a.txt").read_text()) == (["agent", "start"], "agent\n")
    check_sound(ws)


@pytest.mark.parametrize(
    "rewrite", [("commit", "--amend", "-qam", "amended"), ("reset", "-q", "--hard", "HEAD~")]
)
def test_a_commit_that_the_person_took_back_does_not_return(agent, ws, rewrite):
    commit(ws, "regretted", {"a.txt": "regretted\n"})
    agent.script(THREE)
    populate(ws, {"a.txt": "better\n"})
    git(ws, *rewrite)
    below, content = subjects(ws), (ws / "a.txt").read_text()
    refreshed(agent)
    agent.approve()
    assert subjects(ws) == [*ALL, *below] and git(ws, "show", "HEAD~2:a.txt") == content
    check_sound(ws)


def test_a_ref_that_was_packed_again_is_not_overwritten(agent, ws):
    git(ws, "pack-refs", "--all")
    agent.script(THREE)
    git(ws, "commit", "-q", "--allow-empty", "-m", "hotfix")
    git(ws, "gc", "-q")
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    refreshed(agent)
    agent.approve()
    assert subjects(ws) == [*ALL, "hotfix", "start"]
    check_sound(ws)


def test_a_rename_by_the_person_takes_the_agents_change_along(agent, ws):
    commit(ws, "long", {"long": numbered()})
    agent.write("long", numbered(l5="agent's"))
    agent.run("git commit -qam agent")
    git(ws, "mv", "long", "src/moved")
    git(ws, "commit", "-qm", "move")
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    assert (ws / "src/moved").read_text() == numbered(l5="agent's") and not (ws / "long").exists()
    check_sound(ws)


@pytest.mark.parametrize("version", ["old-git", "git"])
def test_an_old_git_and_a_current_one_merge_alike(agent, ws, monkeypatch, version):
    use_git(monkeypatch, version)
    commit(ws, "long", {"long": numbered(), "log": "first\n", ".gitattributes": "log merge=union\n"})
    agent.script(f"{THREE}; for f in long log a.txt; do echo agent >> $f; done; git commit -qam all")
    git(ws, "mv", "long", "src/moved")
    commit(ws, "mine", {"log": "first\nmine\n", "a.txt": "one\nmine\n"})
    assert refreshed(agent).plan.conflicts == ["a.txt"]
    agent.guard.resolve("a.txt", "plan")
    agent.approve()
    assert subjects(ws)[:5] == ["all", *ALL, "mine"]
    assert git(ws, "show", "HEAD:src/moved", "HEAD:log") == f"{numbered()}agent\nfirst\nmine\nagent\n"
    check_sound(ws)


def test_a_merge_driver_that_the_project_names_is_used(agent, ws):
    commit(ws, "log", {"log": "first\n", ".gitattributes": "log merge=union\n"})
    agent.script("echo agent >> log; git commit -qam agent")
    commit(ws, "mine", {"log": "first\nmine\n"})
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    assert (ws / "log").read_text() == "first\nmine\nagent\n"
    check_sound(ws)


def test_merges_tags_notes_stacked_branches_and_stashes_come_along(agent, ws):
    agent.script(
        f"git switch -qc side; {THREE}; git tag -am release v1; git notes add -m noted; git switch -q main;"
        "git merge -q --no-ff -m merged side; git branch later; echo wip > a.txt; git stash -q"
    )
    commit(ws, "hotfix", {"hot": "fix\n"})
    populate(ws, {"hot": "mine\n"})
    git(ws, "stash", "-q")
    refreshed(agent)
    agent.approve()
    assert subjects(ws) == subjects(ws, "later") == ["merged", *ALL, "hotfix", "start"]
    assert git(ws, "rev-parse", "v1^{}") == git(ws, "rev-parse", "side") == git(ws, "rev-parse", "HEAD^2")
    assert git(ws, "notes", "show", "side") == "noted\n"
    assert [git(ws, "stash", "show", "--name-only", it) for it in "01"] == ["a.txt\n", "hot\n"]
    check_sound(ws)


def test_a_change_that_a_later_commit_takes_back_does_not_undo_the_persons(agent, ws):
    agent.script("echo try > a.txt; git commit -qam try; echo one > a.txt; git commit -qam back")
    commit(ws, "hotfix", {"a.txt": "fixed\n"})
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    assert subjects(ws) == ["back", "try", "hotfix", "start"] and git(ws, "show", "HEAD:a.txt") == "fixed\n"
    check_sound(ws)


def test_a_commit_that_the_person_made_too_goes_and_is_named(agent, ws):
    agent.script(f"echo same > a.txt; git commit -qam twice; {THREE}")
    commit(ws, "mine", {"a.txt": "same\n"})
    assert "left empty and went: twice" in refreshed(agent).output
    agent.approve()
    assert subjects(ws) == [*ALL, "mine", "start"]


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("script", "history"),
    [
        ("git merge -q feature", {"feature", "hotfix", "last", "start"}),
        (f"git merge -q feature; {THREE}", {*ALL, "feature", "hotfix", "last", "start"}),
        (
            "echo more > f1; git add f1; git commit -q --amend -m amended",
            {"amended", "hotfix", "last", "start"},
        ),
        ("git reset -q --hard HEAD~", {"hotfix", "last", "start"}),
    ],
)
def test_the_persons_commits_are_never_rewritten(agent, ws, script, history):
    commit(ws, "last", {"last": "x\n"})
    git(ws, "switch", "-qc", "feature")
    commit(ws, "feature", {"feature": "x\n"})
    git(ws, "switch", "-q", "main")
    agent.script(script)
    files = {*agent.run("ls").data["stdout"].split(), "hot"}
    mine = commit(ws, "hotfix", {"hot": "fix\n"})
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    git(ws, "merge-base", "--is-ancestor", mine, "HEAD")
    assert {it for it in subjects(ws) if not it.startswith("Merge")} == history
    assert {it.name for it in ws.glob("[!.]*")} == files
    check_sound(ws, " D last\n" if "reset" in script else "")


def test_a_stopped_merge_can_be_finished_after_the_person_commits(agent, ws):
    git(ws, "switch", "-qc", "other")
    commit(ws, "other", {"a.txt": "other\n"})
    git(ws, "switch", "-q", "main")
    agent.script("echo agent > a.txt; git commit -qam agent; git merge other || true")
    commit(ws, "hotfix", {"hot": "fix\n"})
    assert agent.run("git status --short").data["stdout"] == "UU a.txt\n"
    agent.script("echo both > a.txt; git commit -qam merged")
    agent.approve()
    assert git(ws, "log", "--first-parent", "--format=%s").split() == ["merged", "agent", "hotfix", "start"]
    assert git(ws, "status", "--short") == ""


@pytest.mark.parametrize("has_commit", [False, True])
def test_a_stopped_rebase_never_costs_the_persons_commit(agent, ws, has_commit):
    git(ws, "switch", "-qc", "other")
    commit(ws, "other", {"a.txt": "other\n"})
    git(ws, "switch", "-q", "main")
    commit(ws, "mine", {"a.txt": "mine\n"})
    agent.script(f"{THREE if has_commit else 'true'}; git rebase other || true")
    commit(ws, "hotfix", {"hot": "fix\n"})
    assert agent.guard.refresh().error.code == "git_failed"
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    agent.run("git rebase --abort")
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    assert agent.run("git status --short").data["stdout"] == ""
    if agent.guard.status():
        agent.approve()
    assert subjects(ws) == [*ALL * has_commit, "hotfix", "mine", "start"]


@pytest.mark.parametrize("start", ["true", "git switch -qc topic"])
@pytest.mark.parametrize("amends", [False, True])
def test_a_commit_made_while_the_command_ran_is_kept(agent, ws, start, amends, monkeypatch):
    from agentguard.core.call import command

    take = command.take_effects
    if amends:
        commit(ws, "mistake", {"hot": "wrong\n"})

    def late(*arguments, **options):
        if amends:
            git(ws, "reset", "-q", "--hard", "HEAD~")
        commit(ws, "hotfix", {"hot": "fix\n"})
        return take(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(command, "take_effects", late)
        agent.script(f"{start}; {THREE}")
    assert agent.run("git status --short").data["stdout"] == ""
    agent.approve()
    assert subjects(ws) == [*ALL, "hotfix", "start"]
    check_sound(ws)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("where", ["files", "reftable", "submodule"])
def test_a_commit_made_between_a_commands_add_and_its_commit_is_not_taken_back(
    agent, ws, tmp_path, monkeypatch, where
):
    from agentguard.core.run.run import Run

    to_end, root = Run.to_end, ws / "lib" if where == "submodule" else ws
    if where == "submodule":
        add_submodule(ws, tmp_path / "source", "lib")
    if where == "reftable":
        use_current_git(monkeypatch)
        git(ws, "refs", "migrate", "--ref-format=reftable")

    def late(*arguments):
        commit(
            root, "hotfix", {"hot": "fix\n"}
        )  # the command's index is a stand-in, and has been made by now
        return to_end(*arguments)

    agent.write("release", THREE)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "to_end", late)
        agent.script(f"cd {root}; . {ws}/release; rm {ws}/release")
    refreshed(agent)
    agent.approve()
    assert subjects(root) == [*ALL, "hotfix", "start"]
    check_sound(root)


def test_a_submodules_replayed_commit_is_the_one_that_its_project_names(ws, tmp_path, make_guard):
    repository(ws, FILES)
    add_submodule(ws, tmp_path / "source", "lib")
    agent = Agent(make_guard(POLICY))
    agent.script(f"(cd lib; {THREE}); git commit -qam bump")
    commit(ws / "lib", "hotfix", {"hot": "fix\n"})
    refreshed(agent)
    agent.approve()
    assert subjects(ws / "lib") == [*ALL, "hotfix", "start"]
    check_sound(ws)


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_reftables_that_git_has_merged_since(ws, make_guard, monkeypatch, hashes):
    use_current_git(monkeypatch)
    monkeypatch.setenv("GIT_DEFAULT_HASH", hashes)
    repository(ws, {"a.txt": "one\n"})
    git(ws, "refs", "migrate", "--ref-format=reftable")
    git(ws, "branch", "old")
    for text in ("kept", "dropped"):
        populate(ws, {"a.txt": text})
        git(ws, "stash", "-qm", text)
    agent = Agent(make_guard(POLICY))
    agent.script(f"{THREE}; git branch -qD old; git tag -am v1 v1; git stash drop; echo x > f1; git stash")
    commit(ws, "hotfix", {"hot": "fix\n"})
    git(ws, "pack-refs", "--all")
    refreshed(agent)
    assert "NOT shown" not in agent.guard.diff()
    agent.approve()
    assert subjects(ws) == subjects(ws, "v1") == [*ALL, "hotfix", "start"] and git(ws, "branch") == "* main\n"
    assert git(ws, "stash", "list").count("\n") == 2 and "kept" in git(ws, "stash", "list")
    assert git(ws, "log", "-g", "-2", "--format=%s", "main").split() == ["agent3", "hotfix"]
    commit(ws, "after", {"a.txt": "after\n"})
    git(ws, "pack-refs", "--all")
    git(ws, "fsck", "--strict")
    assert git(ws, "status", "--short") == ""


@pytest.mark.parametrize("attributes", ["* text eol=crlf\n", "long filter=lfs\n"])
def test_files_that_git_converts_are_written_as_git_would(agent, ws, monkeypatch, attributes):
    use_lfs(monkeypatch)
    git(ws, "lfs", "install", "--local")
    content = numbered().replace("\n", "\r\n")
    commit(ws, "long", {".gitattributes": attributes.replace("*", "long"), "long": content})
    git(ws, "branch", "old")
    agent.script(f"git switch -q old; {THREE}")
    commit(ws, "hotfix", {"long": content + "more\r\n"})
    refreshed(agent)
    agent.approve()
    assert (ws / "long").read_bytes() == content.encode()
    check_sound(ws)


@pytest.mark.parametrize(
    ("mine", "script", "is_flagged"),
    [
        ({"long": numbered(l40="mine")}, "sed -i 1s/.*/agent/ long; git commit -qam all", True),
        ({"long": numbered(l2="mine")}, "sed -i 1s/.*/agent/ long; git commit -qam all", True),
        ({"notes": "mine\n"}, "echo x > f; git add -A; git commit -qm all", True),
        ({"long": numbered(l40="mine")}, "echo x > a.txt; git commit -qm one a.txt", False),
        ({}, "sed -i 1s/.*/agent/ long; git commit -qam all", False),
    ],
)
def test_a_commit_that_holds_the_persons_own_work_is_flagged(agent, ws, mine, script, is_flagged):
    commit(ws, "long", {"long": numbered()})
    populate(ws, mine)
    agent.script(script)
    assert agent.guard.review().swept == (list(mine) if is_flagged else [])
    assert ("your own uncommitted changes" in agent.guard.diff()) == is_flagged


def test_a_commit_that_is_older_than_its_parent_loses_nothing(agent, ws):
    commit(ws, "second", {"f": "x\n"})
    agent.script("GIT_COMMITTER_DATE='2001-01-01 00:00' git commit -q --allow-empty -m old")
    assert "losing" not in agent.guard.diff()


def test_a_rename_by_the_agent_takes_the_persons_change_along_under_later_edits(agent, ws):
    commit(ws, "long", {"old": numbered()})
    agent.script("git mv old new; git commit -qm move; sed -i 1s/.*/agent/ new")
    commit(ws, "mine", {"old": numbered(l40="mine")})
    refreshed(agent)
    agent.approve()
    assert (ws / "new").read_text() == numbered(l1="agent", l40="mine")
    check_sound(ws, " M new\n")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("meanwhile", ["git status", "touch note"])
@pytest.mark.parametrize("more", ["true", "echo agent > y; git commit -qam edit"])
def test_what_a_visited_branch_has_too_is_still_in_the_plan_afterwards(agent, ws, more, meanwhile):
    git(ws, "branch", "old")
    commit(ws, "add", {"x": "x\n", "y": "y\n"})
    agent.script(f"git rm -q x; git commit -qm remove; {more}")
    history = agent.run("git log --format=%s").data["stdout"].split()
    git(ws, "switch", "-q", "old")
    agent.script(meanwhile)
    git(ws, "switch", "-q", "main")
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    assert subjects(ws) == history and not (ws / "x").exists()
    check_sound(ws, "?? note\n" if "note" in meanwhile else "")


def test_what_the_person_did_too_does_not_return_when_they_go_on(agent, ws):
    agent.script("echo same > a.txt; git commit -qam agent")
    commit(ws, "mine", {"a.txt": "same\n"})
    assert agent.run("git status").plan is None
    commit(ws, "back", {"a.txt": "one\n"})
    assert agent.run("git status").plan is None


@pytest.mark.sweep(1)
@pytest.mark.parametrize("operation", ["rebase", "merge"])
def test_the_persons_own_conflict_is_left_to_them(agent, ws, operation):
    commit(ws, "long", {"long": numbered()})
    git(ws, "switch", "-qc", "side")
    commit(ws, "side", {"long": numbered(l20="side")})
    git(ws, "switch", "-q", "main")
    commit(ws, "main", {"long": numbered(l20="main")})
    agent.script("sed -i 1s/.*/agent/ long; git commit -qam agent")
    assert subprocess.run(["git", operation, "side"], cwd=ws, capture_output=True).returncode == 1
    assert agent.guard.approve(agent.run("git status").plan.digest).status == "conflict"
    git(ws, operation, "--abort")
    refreshed(agent)
    agent.approve()
    assert subjects(ws)[:2] == ["agent", "main"]
    assert (ws / "long").read_text() == numbered(l1="agent", l20="main")
    check_sound(ws, "", "--no-dangling")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("layout", ["packed"])
@pytest.mark.parametrize(
    ("start", "meanwhile"),
    [("true", ["gc", "-q"]), ("true", ["switch", "-qc", "other"]), ("git switch -qc topic", ["status"])],
)
def test_a_plan_from_a_release_that_noted_no_moves_is_replayed_too(agent, ws, start, meanwhile):
    agent.script(f"{start}; {THREE}")
    with closing(PlanStore(os.path.dirname(os.path.dirname(agent.guard.plan_folder)), "default")) as plan:
        plan.annotate(drop=Notes(moves=plan.version().notes.moves))
    commit(ws, "hotfix", {"hot": "fix\n"})
    git(ws, *meanwhile)
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    refreshed(agent)
    agent.approve()
    assert subjects(ws) == [*ALL, "hotfix", "start"]
    check_sound(ws)
