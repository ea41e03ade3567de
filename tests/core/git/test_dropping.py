"""What a person rejects does not land: in a file, commit, stash, index or object. The rest does."""

import pytest

from agentguard.core.decide.decision import Approval, Decision
from tests.core.git.conftest import POLICY, Agent, use_current_git, use_lfs
from tests.core.git.people import check_sound, commit, every_object, numbered, refreshed, subjects
from tests.support import git, populate, repository

BOTH = "echo wanted > a.txt; echo unwanted > src/b.txt"
DROPS = {
    "reject": lambda guard, path: guard.reject(only=path),
    "discard": lambda guard, path: guard.call("discard_changes", {"path": path}),
}


def reject_hunk(agent, name):
    result = agent.guard.reject(hunks=name, digest=agent.guard.status().digest)
    assert result.status == "ok", result.output
    return result


@pytest.mark.sweep(6)
@pytest.mark.parametrize("layout", ["plain", "worktree"])
@pytest.mark.parametrize("drop", DROPS)
@pytest.mark.parametrize(
    ("script", "history", "status"),
    [
        ("git commit -qam both", ["both"], ""),
        ("git add -u", [], "M  a.txt\n"),
        ("git stash -q; git stash apply -q", [], " M a.txt\n"),
        ("git commit -qam both; echo later > src/b.txt", ["both"], ""),
        ("git commit -qam both; git reset -q HEAD~", [], " M a.txt\n"),
        ("git stash -q; echo wanted > a.txt", [], " M a.txt\n"),
        ("git commit -qm b src; git commit -qam a; git commit -q --allow-empty -m none", ["none", "a"], ""),
        ("git commit -qam both; git repack -qad", ["both"], ""),
        ("git commit -qam both; git tag -am v1 v1; git commit -qv --amend -m again", ["again"], ""),
    ],
)
def test_a_dropped_file_leaves_git_and_the_rest_stays(agent, ws, drop, script, history, status):
    agent.script(f"{BOTH}; {script}")
    digest = agent.guard.status().digest
    assert DROPS[drop](agent.guard, "src/b.txt").status == "ok"
    assert "unwanted" not in agent.guard.diff().replace(BOTH, "")
    assert agent.guard.restore().plan.digest == digest
    DROPS[drop](agent.guard, "src/b.txt")
    agent.approve()
    assert "unwanted" not in every_object(ws) and "wanted" in (ws / "a.txt").read_text()
    assert subjects(ws) == [*history, "start"] and len(git(ws, "stash", "list").splitlines()) == script.count(
        "stash -q"
    )
    check_sound(ws, status)


def test_with_no_rejection_the_same_commit_lands(agent, ws):
    agent.script(f"{BOTH}; git commit -qam both")
    agent.approve()
    assert "unwanted" in every_object(ws)


def test_a_commit_that_does_not_hold_it_keeps_its_id(agent, ws):
    made = agent.script(f"{BOTH}; git commit -qm one a.txt; git rev-parse HEAD").data["stdout"]
    assert agent.guard.reject(only="src/b.txt").data["paths"] == ["src/b.txt"]
    agent.approve()
    assert git(ws, "rev-parse", "HEAD") == made


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_rejected_hunk_leaves_each_commit_that_held_a_version_of_it(agent, ws, end):
    def text(**lines):
        return numbered(**lines).replace("\n", end)

    commit(ws, "long", {".gitattributes": "long text\n", "long": text()})
    versions = {
        "one": text(l1="a", l20="draft"),
        "two": text(l1="a", l20="unwanted"),
        "three": text(l1="a", l20="unwanted", l40="c"),
    }
    for message, content in versions.items():
        agent.write("long", content)
        agent.run(f"git commit -qam {message}")
    assert "left empty and went: two" in reject_hunk(agent, "long:2").output
    assert any("left your commits" in it for it in agent.run("git status").notices)
    agent.approve()
    assert subjects(ws) == ["three", "one", "long", "start"]
    assert [git(ws, "show", f"{it}:long") for it in ("HEAD~", "HEAD")] == [
        numbered(l1="a"),
        numbered(l1="a", l40="c"),
    ]
    assert "unwanted" not in every_object(ws) and "draft" not in every_object(ws)
    check_sound(ws)


def test_what_was_not_committed_stays_so_after_a_hunk_goes(agent, ws):
    commit(ws, "long", {"long": numbered()})
    agent.write("long", numbered(l1="a", l10="unwanted"))
    agent.run("git commit -qam one")
    agent.write("long", numbered(l1="a", l10="unwanted", l20="staged"))
    agent.run("git add long")
    agent.write("long", numbered(l1="a", l10="unwanted", l20="staged", l40="loose"))
    reject_hunk(agent, "long:2")
    agent.approve()
    assert git(ws, "show", "HEAD:long") == numbered(l1="a")
    assert git(ws, "show", ":long") == numbered(l1="a", l20="staged")
    check_sound(ws, "MM long\n")


def test_no_version_lands_as_an_object_that_nothing_names(agent, ws):
    agent.script(
        "echo first-x > x; git add x; git reset -q; echo second-x > x; touch y; git add y; git commit -qm y"
    )
    assert "first-x" not in agent.guard.diff().partition("Commands that ran")[2].partition("\n\n")[2]
    agent.guard.reject(only="x")
    agent.approve()
    assert "-x" not in every_object(ws) and subjects(ws) == ["y", "start"]
    check_sound(ws)


@pytest.mark.parametrize("pack", ["true", "git repack -qad; git prune-packed"])
def test_an_object_that_nothing_names_lasts_between_commands_and_never_lands(agent, ws, pack):
    oid = agent.script(f"echo stray > x; git add x; git rev-parse :x; {pack}; git rm -qf x").data["stdout"]
    assert agent.run(f"git cat-file blob {oid.strip()}").data["stdout"] == "stray\n"
    agent.script("echo named > a.txt; git commit -qam named")
    agent.approve()
    assert "stray" not in every_object(ws) and subjects(ws) == ["named", "start"]
    check_sound(ws)


def test_a_file_that_only_a_commit_holds_can_be_rejected(agent, ws):
    agent.script(
        "echo unwanted > x; git add x; git commit -qm add; git rm -q x; echo 2 > a.txt; git commit -qam rm"
    )
    assert agent.guard.reject(only="x").data["paths"] == ["x"]
    agent.approve()
    assert "unwanted" not in every_object(ws) and subjects(ws) == ["rm", "start"]


def test_a_rejected_file_also_goes_under_its_earlier_name(agent, ws):
    agent.script(
        "echo unwanted > x; git add x; git commit -qm add; git mv x y; echo 2 > a.txt; git commit -qam mv"
    )
    agent.guard.reject(only="y")
    agent.approve()
    assert "unwanted" not in every_object(ws) and subjects(ws) == ["mv", "start"]


def test_an_edit_that_was_moved_into_a_rejected_file_goes_and_the_deletion_stays(agent, ws):
    agent.script("echo unwanted >> a.txt; git commit -qam edit; git mv a.txt moved; git commit -qm move")
    agent.guard.reject(only="moved")
    agent.approve()
    assert "unwanted" not in every_object(ws) and subjects(ws) == ["move", "start"]
    assert not (ws / "a.txt").exists()
    check_sound(ws)


def test_when_all_of_a_commit_goes_the_plan_is_empty(agent):
    agent.script("echo unwanted > a.txt; git commit -qam all")
    assert agent.guard.reject(only="a.txt").plan is None


def test_the_persons_part_of_an_amended_commit_stays(agent, ws):
    commit(ws, "mine", {"a.txt": "mine\n"})
    agent.script("echo unwanted >> a.txt; echo x > f; git add -A; git commit -q --amend -m amended")
    agent.guard.reject(only="a.txt")
    agent.approve()
    assert subjects(ws) == ["amended", "start"] and git(ws, "show", "HEAD:a.txt") == "mine\n"
    check_sound(ws)


def test_rejecting_what_a_commit_swept_in_gives_it_back_to_the_person(agent, ws):
    populate(ws, {"src/b.txt": "staged\n", "notes": "untracked\n"})
    git(ws, "add", "src")
    agent.script("echo wanted > a.txt; git add -A; git commit -qm all")
    assert agent.guard.review().swept == ["notes", "src/b.txt"]
    agent.guard.reject(only=["notes", "src/b.txt"])
    agent.approve()
    assert git(ws, "show", "--name-only", "--format=") == "a.txt\n"
    check_sound(ws, "M  src/b.txt\n?? notes\n")


def test_a_commit_that_the_plan_did_not_make_is_not_rewritten(agent, ws):
    git(ws, "switch", "-qc", "feature")
    commit(ws, "feature", {"a.txt": "feature\n"})
    git(ws, "switch", "-q", "main")
    digest = agent.run("git merge -q feature").plan.digest
    refused = agent.guard.reject(only="a.txt")
    assert (refused.error.code, refused.plan.digest) == ("invalid_arguments", digest)
    assert agent.guard.reject(only=["a.txt", ".git"]).plan is None


def test_a_rejection_before_a_refresh_costs_nobody_a_commit(agent, ws):
    agent.script(f"{BOTH}; git commit -qam both")
    commit(ws, "hotfix", {"hot": "fix\n"})
    agent.guard.reject(only="src/b.txt")
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    refreshed(agent)
    agent.approve()
    assert subjects(ws) == ["both", "hotfix", "start"] and "unwanted" not in every_object(ws)
    check_sound(ws)


@pytest.mark.parametrize("drop", DROPS)
def test_after_replays_a_file_is_restored_into_its_commit(agent, ws, drop):
    agent.script(f"{BOTH}; git commit -qm b src; git commit -qam a")
    DROPS[drop](agent.guard, "src/b.txt")
    for name in ("hot", "hotter"):
        commit(ws, name, {name: "fix\n"})
        refreshed(agent)
        agent.write("later", name)
        agent.guard.call("submit_plan", {"summary": name})
    assert not agent.guard.restore().plan.conflicts
    agent.approve()
    assert subjects(ws) == ["a", "b", "hotter", "hot", "start"] and "unwanted" in git(ws, "show", "HEAD~")
    assert (ws / "later").read_text() == "hotter"
    check_sound(ws, "?? later\n")


def test_a_restore_after_a_replay_keeps_the_persons_lines_in_the_same_files(agent, ws):
    commit(ws, "long", {"x": numbered(), "y": numbered()})
    agent.script("sed -i 's/^line 3$/agent/' x y; git commit -qam both")
    agent.guard.reject(only="y")
    commit(ws, "mine", dict.fromkeys("xy", numbered(l30="mine")))
    refreshed(agent)
    assert not agent.guard.restore().plan.conflicts
    agent.approve()
    assert {git(ws, "show", f"HEAD:{name}") for name in "xy"} == {numbered(l3="agent", l30="mine")}
    check_sound(ws)


def test_after_more_commits_a_file_is_restored_as_an_edit(agent, ws):
    agent.script(f"{BOTH}; git commit -qam both")
    agent.guard.reject(only="src/b.txt")
    agent.run("git commit -q --allow-empty -m more")
    assert "in none of them" in agent.guard.restore().output
    agent.approve()
    assert subjects(ws) == ["more", "both", "start"]
    check_sound(ws, " M src/b.txt\n")


def test_in_a_new_repository_even_the_first_commit_can_go(ws, make_guard):
    agent = Agent(make_guard(POLICY))
    agent.script(
        "git init -qb main; git config user.name T; git config user.email t@example.org;"
        "echo unwanted > x; git add x; git commit -qm x; echo y > y; git add y; git commit -qm y"
    )
    agent.guard.reject(only="x")
    agent.approve()
    assert subjects(ws) == ["y"] and "unwanted" not in every_object(ws)
    check_sound(ws)


def test_a_rejected_large_file_leaves_its_store_too(agent, ws, monkeypatch):
    use_lfs(monkeypatch)
    git(ws, "lfs", "install", "--local")
    commit(ws, "track", {".gitattributes": "*.bin filter=lfs -text\n"})
    agent.script("echo wanted > a.bin; echo unwanted > b.bin; git add -A; git commit -qm both")
    agent.guard.reject(only="b.bin")
    agent.approve()
    assert [it.read_text() for it in (ws / ".git/lfs/objects").rglob("*") if it.is_file()] == ["wanted\n"]


def test_git_data_can_be_dropped_whole_and_both_sides_are_told(agent, ws):
    agent.script(f"{BOTH}; git commit -qam both")
    assert "commit again" in agent.guard.reject(only=".git").output
    assert "these changes are not committed" in agent.guard.diff()
    assert "Commit again" in " ".join(agent.run("git commit -qam again").notices)
    assert "not committed" not in agent.guard.diff()


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "script",
    [
        "git switch -qc topic; git add .; git commit -qm one; git fetch -q . topic:main",
        "mv x draft; git add .; git commit -qm one; git mv draft x; echo more >> x; git commit -qam two",
    ],
)
def test_a_rejected_file_leaves_commits_that_were_fetched_from_here_or_that_moved_it(agent, ws, script):
    agent.script(f"echo unwanted > x; echo y > y; {script}")
    assert agent.guard.reject(only="x").status == "ok"
    agent.approve()
    assert "unwanted" not in every_object(ws) and subjects(ws) == ["one", "start"]


def test_a_rejected_file_leaves_a_commit_that_only_a_reftables_log_names(ws, make_guard, monkeypatch):
    use_current_git(monkeypatch)
    repository(ws, {"a.txt": "one\n"})
    git(ws, "refs", "migrate", "--ref-format=reftable")
    agent = Agent(make_guard(POLICY))
    agent.script("echo unwanted > x; echo y > y; git add .; git commit -qm one")
    agent.script("git rm -q --cached x; git commit -q --amend -m two")
    agent.guard.reject(only="x")
    agent.approve()
    assert "unwanted" not in every_object(ws) and subjects(ws) == ["two", "start"]


def test_commits_land_without_an_ignored_folder_and_the_plan_goes_on(agent, ws):
    agent.script("echo env > .gitignore; mkdir env; echo x > env/x; git add -A; git commit -qm one")
    decision = Decision(digest=agent.guard.status().digest, approval=Approval(leave_out=["env"]))
    assert agent.guard.decide(decision).status == "ok"
    assert agent.staged() == {"env/x"} and not (ws / "env").exists()
    agent.script("cat env/x > a.txt; git commit -qam two")
    agent.approve()
    assert subjects(ws) == ["two", "one", "start"] and (ws / "env/x").exists()
    check_sound(ws, "")
