"""A clash shows as markers, and its resolution reaches the commits that had it."""

import pytest

from tests.core.git.conftest import POLICY, Agent
from tests.core.git.people import check_sound, commit, every_object, numbered, refreshed, subjects
from tests.support import git, populate

MARKED = "first\n<<<<<<< mine\nmine\n=======\nagent\n>>>>>>> plan\n"


@pytest.fixture
def clashing(agent, ws):
    """Of three commits, the second adds a line where the person's commit does."""
    commit(ws, "log", {"log": "first\n"})
    agent.script(
        "echo 1 > f1; git add f1; git commit -qm one; echo agent >> log; git commit -qam two;"
        "echo 3 > f3; git add f3; git commit -qm three"
    )
    commit(ws, "mine", {"log": "first\nmine\n"})
    return agent


def log_in_each(ws):
    return [git(ws, "show", f"HEAD~{back}:log") for back in (2, 1, 0)]


def test_the_agent_sees_both_sides_and_its_edit_goes_into_the_commit(clashing, ws):
    assert "+mine" in clashing.guard.diff() and "+agent" in clashing.guard.diff()
    read = clashing.guard.call("read_file", {"path": "log"})
    assert "<<<<<<< mine" in read.output and read.plan.conflicts == ["log"]
    assert any("markers" in notice for notice in read.notices)
    refused = clashing.guard.approve(read.plan.digest)
    assert refused.status == "conflict" and "resolve" in refused.error.hint
    assert clashing.guard.approve(read.plan.digest, only="log").status == "conflict"
    assert clashing.write("log", "first\nmine\nagent\n").plan.conflicts == []
    clashing.approve()
    assert subjects(ws)[:4] == ["three", "two", "one", "mine"]
    assert log_in_each(ws) == ["first\nmine\n", *["first\nmine\nagent\n"] * 2]
    check_sound(ws)


@pytest.mark.parametrize(
    ("keep", "history", "content"),
    [("plan", ["three", "two", "one"], "first\nagent\n"), ("mine", ["three", "one"], "first\nmine\n")],
)
def test_the_person_can_choose_a_side(clashing, ws, keep, history, content):
    assert clashing.guard.resolve("log", keep).plan.conflicts == []
    clashing.approve()
    assert subjects(ws) == [*history, "mine", "log", "start"] and (ws / "log").read_text() == content
    assert ("agent" in every_object(ws)) == (keep == "plan")
    check_sound(ws)


def test_choosing_ones_own_side_can_be_taken_back(clashing):
    digest = refreshed(clashing).plan.digest
    clashing.guard.resolve("log", "mine")
    plan = clashing.guard.restore().plan
    assert (plan.digest, plan.conflicts) == (digest, ["log"])


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "detour",
    [
        ["git commit -qam markers"],
        ["git add log"],
        ["git stash -q", "git stash pop -q"],
        ["git switch -qc aside; git commit -qam markers", "git switch -q main", "git switch -q aside"],
        ["mv log elsewhere", "mv elsewhere log"],
    ],
)
def test_markers_never_land_whatever_the_agent_does_with_them(clashing, ws, detour):
    for step in detour:
        plan = clashing.script(step).plan
        assert plan.conflicts and clashing.guard.approve(plan.digest).status == "conflict"
    assert clashing.run("cat log").data["stdout"] == MARKED
    assert clashing.script("sed -i '/^[<=>]/d' log").plan.conflicts == []
    clashing.approve()
    assert "<<<<<<<" not in every_object(ws) and (ws / "log").read_text() == "first\nmine\nagent\n"
    assert git(ws, "show", "HEAD:log") == "first\nmine\nagent\n"
    check_sound(ws)


def test_half_of_the_markers_is_still_a_conflict(clashing):
    assert clashing.script("sed -i '/^[<>]/d' log").plan.conflicts == ["log"]
    assert clashing.guard.resolve("log", "plan").status == "conflict"


def test_the_person_can_go_on_committing_during_a_conflict(clashing, ws):
    clashing.script("echo 4 > f4; git add f4; git commit -qm four")
    commit(ws, "again", {"log": "zero\nfirst\nmine\n"})
    assert clashing.run("cat log").data["stdout"] == f"zero\n{MARKED}"
    clashing.script("sed -i '/^[<=>]/d' log")
    clashing.approve()
    assert subjects(ws)[:6] == ["four", "three", "two", "one", "again", "mine"]
    assert git(ws, "show", "HEAD~2:log") == "zero\nfirst\nmine\nagent\n"
    check_sound(ws)


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("keep", ["mine", "plan"])
def test_only_the_clashing_lines_are_settled(agent, ws, keep, is_committed):
    commit(ws, "long", {"long": numbered()})
    agent.write("long", numbered(l1="agent's", l20="plan"))
    agent.run("git commit -qam agent")
    populate(ws, {"long": numbered(l20="mine", l40="person's")})
    if is_committed:
        git(ws, "commit", "-qam", "mine")
    assert agent.guard.resolve("long", keep).status == "ok"
    agent.approve()
    both = numbered(l1="agent's", l20=keep, l40="person's")
    without_mine = numbered(l1="agent's", **({"l20": "plan"} if keep == "plan" else {}))
    assert ((ws / "long").read_text(), git(ws, "show", "HEAD:long")) == (
        both,
        both if is_committed else without_mine,
    )
    check_sound(ws, "" if is_committed else " M long\n")


@pytest.mark.sweep(4)
@pytest.mark.parametrize("keep", ["mine", "plan"])
@pytest.mark.parametrize(
    ("script", "mine", "plans"),
    [
        ("git rm -q a.txt", b"mine\n", None),
        ("echo agent > a.txt", None, b"agent\n"),
        (r"printf 'agent\0' > a.txt", b"mine\0", b"agent\0"),
    ],
)
def test_a_deletion_or_a_binary_is_a_choice_between_files(agent, ws, keep, script, mine, plans):
    agent.script(f"{script}; echo x > f; git add -A; git commit -qm agent")
    (ws / "a.txt").write_bytes(mine) if mine else (ws / "a.txt").unlink()
    git(ws, "commit", "-qam", "mine")
    assert agent.run("git status --short").plan.conflicts == ["a.txt"]
    assert agent.guard.approve(agent.guard.status().digest).status == "conflict"
    assert agent.guard.resolve("a.txt", keep).plan.conflicts == []
    agent.approve()
    assert ((ws / "a.txt").read_bytes() if (ws / "a.txt").exists() else None) == {
        "mine": mine,
        "plan": plans,
    }[keep]
    assert subjects(ws) == ["agent", "mine", "start"]
    check_sound(ws)


@pytest.mark.parametrize("keep", ["mine", "plan"])
def test_a_clash_on_a_branch_that_is_not_checked_out(agent, ws, keep):
    commit(ws, "long", {"long": numbered()})
    git(ws, "branch", "side")
    agent.script(
        "git switch side; sed -i '1s/.*/agent/;20s/.*/plan/' long; git commit -qam agent; git switch main"
    )
    git(ws, "switch", "-q", "side")
    commit(ws, "mine", {"long": numbered(l20="mine")})
    git(ws, "switch", "-q", "main")
    assert refreshed(agent).plan.conflicts == ["long"]
    agent.guard.resolve("long", keep)
    agent.approve()
    assert git(ws, "show", "side:long") == numbered(l1="agent", l20=keep)
    check_sound(ws)


def test_three_plans_land_one_after_another_with_all_their_commits(agent, ws, make_guard):
    commit(ws, "log", {"log": "first\n"})
    agents = {name: Agent(make_guard(POLICY, plan=name)) for name in "abc"}
    for name, each in agents.items():
        file = "other" if name == "c" else "log"
        each.script(f"touch {name}; git add {name}; git commit -qm {name}1; echo {name} >> {file}")
        each.script(f"git add {file}; git commit -qm {name}2")
    assert "the plan b also changes log" in agents["a"].guard.diff()
    assert "also changes" not in agents["c"].guard.diff()
    agents["a"].approve()
    agents["b"].script("sed -i '/^[<=>]/d' log")
    agents["b"].approve()
    refreshed(agents["c"])
    agents["c"].approve()
    assert subjects(ws) == ["c2", "c1", "b2", "b1", "a2", "a1", "log", "start"]
    assert git(ws, "show", "HEAD~2:log") == "first\na\nb\n"
    check_sound(ws)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "script",
    [
        "git mv log new; git commit -qam moved; sed -i '/^[<=>]/d' new; git commit -qam mended",
        "sed -i.bak '/^[<=>]/d' log; git add -A; git commit -qm mended; rm log.bak",
        "sed -i.bak '/^[<=>]/d' log; git add -A; rm log.bak",
    ],
)
def test_markers_leave_git_under_any_name(clashing, ws, script):
    assert clashing.script(script).plan.conflicts == []
    clashing.approve()
    assert "<<<<<<<" not in every_object(ws)


def test_markers_in_a_stash_give_way_to_the_side_that_is_kept(agent, ws):
    agent.write("a.txt", "unwanted\n")
    populate(ws, {"a.txt": "mine\n"})
    agent.run("git stash")
    assert agent.guard.resolve("a.txt", "mine").status == "ok"
    agent.approve()
    assert git(ws, "show", "stash:a.txt") == "mine\n" and "unwanted" not in every_object(ws)


def test_a_rewind_to_the_step_that_resolved_it_is_no_conflict(clashing):
    clashing.script("sed -i '/^[<=>]/d' log")
    clashing.write("later", "x\n")
    assert clashing.guard.rewind(2).plan.conflicts == []


@pytest.mark.sweep(2)
@pytest.mark.parametrize("keep", ["mine", "plan"])
def test_a_clash_in_a_file_that_the_agent_renamed(agent, ws, keep):
    commit(ws, "long", {"old": numbered()})
    agent.script("sed -i '1s/.*/agent/;20s/.*/plan/' old; git commit -qam edit")
    agent.script("git mv old new; git commit -qm move")
    commit(ws, "mine", {"old": numbered(l20="mine", l40="person")})
    assert "<<<<<<< mine" in agent.run("cat new").data["stdout"]
    assert agent.guard.resolve("new", keep).plan.conflicts == []
    agent.approve()
    both = numbered(l1="agent", l20=keep, l40="person")
    assert (git(ws, "show", "HEAD~:old"), git(ws, "show", "HEAD:new")) == (both, both)
    check_sound(ws)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("keep", ["mine", "plan"])
@pytest.mark.parametrize(("mine", "plans"), [("d", "d/f"), ("d/f", "d")])
def test_a_file_against_a_folder(agent, ws, keep, mine, plans):
    agent.write(plans, "plan\n")
    agent.script("echo x > other; git add .; git commit -qm agent")
    commit(ws, "mine", {mine: "mine\n"})
    assert agent.guard.resolve("d", keep).plan.conflicts == []
    agent.approve()
    assert (ws / {"mine": mine, "plan": plans}[keep]).read_text() == f"{keep}\n"
    assert subjects(ws) == ["agent", "mine", "start"]
    check_sound(ws)


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_persons_staged_lines_stay_staged(agent, ws, is_saved):
    commit(ws, "long", {"long": numbered()})
    agent.script("sed -i '1s/.*/agent/;20s/.*/plan/' long; git commit -qam agent")
    populate(ws, {"long": numbered(l20="mine")})
    git(ws, "add", "long")
    if is_saved:
        agent.guard.resolve("long", "mine")
    else:
        populate(ws, {"long": numbered()})
        refreshed(agent)
    agent.approve()
    assert git(ws, "show", ":long") == numbered(l1="agent", l20="mine")


@pytest.mark.parametrize("more", ["", "zero\n"])
def test_what_was_resolved_at_a_save_is_no_conflict_at_the_commit(agent, ws, more):
    agent.script("echo agent >> a.txt; git commit -qam agent")
    populate(ws, {"a.txt": "one\nmine\n"})
    agent.script("sed -i '/^[<=>]/d' a.txt")
    commit(ws, "mine", {"a.txt": f"{more}one\nmine\n"})
    assert refreshed(agent).plan.conflicts == []
    agent.approve()
    assert git(ws, "show", "HEAD:a.txt") == f"{more}one\nmine\nagent\n"
    check_sound(ws)


def test_commits_that_are_restored_get_the_resolution_made_since(clashing, ws):
    clashing.run("git commit -qam markers")
    clashing.guard.reject(only=".git")
    clashing.script("sed -i '/^[<=>]/d' log")
    assert clashing.guard.restore().plan.conflicts == []
    clashing.approve()
    assert "<<<<<<<" not in every_object(ws)
    check_sound(ws)
