"""A person's edit of a plan is in the commits that hold those lines, and the earlier lines are in none."""

import pytest

from tests.core.decide.test_corrections import correct
from tests.core.git.people import check_sound, commit, every_object, subjects
from tests.support import git


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_each_line_is_amended_in_the_commit_that_added_it(agent, ws, end):
    commit(ws, "list", {".gitattributes": "list text\n", "list": f"top{end}end{end}"})
    for message, lines in {"one": "unwanted", "two": "unwanted second", "": "unwanted second loose"}.items():
        agent.write("list", end.join(["top", *lines.split(), "end", ""]))
        if message:
            agent.run(f"git commit -qam {message}")
    assert "2 commits were amended" in correct(agent.guard, "list", 2, 4, "first\n2nd\nuncommitted\n").output
    agent.approve()
    assert [git(ws, "show", f"{it}:list").split() for it in ("HEAD~", "HEAD")] == [
        ["top", "first", "end"],
        ["top", "first", "2nd", "end"],
    ]
    assert (ws / "list").read_bytes() == end.join(["top", "first", "2nd", "uncommitted", "end", ""]).encode()
    assert subjects(ws)[:2] == ["two", "one"] and "unwanted" not in every_object(ws)
    check_sound(ws, " M list\n")


def test_a_file_is_amended_under_its_earlier_name_and_other_commits_keep_their_ids(agent, ws):
    first = agent.script("echo x > a.txt; git commit -qam first; git rev-parse HEAD").data["stdout"]
    agent.script("echo unwanted > n; git add n; git commit -qm add; git mv n m; git commit -qm move")
    correct(agent.guard, "m", 1, 1, "wanted")
    agent.approve()
    assert git(ws, "show", "HEAD~:n") == "wanted\n" and git(ws, "rev-parse", "HEAD~2") == first
    assert "unwanted" not in every_object(ws)
    check_sound(ws, "")


@pytest.mark.parametrize("end", ["\n", ""])
def test_a_line_is_amended_where_it_had_another_indentation_or_no_end(agent, ws, end):
    for message, text in {"one": f"top\nunwanted(){end}", "two": "top\nif x:\n  unwanted()\nend\n"}.items():
        agent.write("n", text)
        agent.script(f"git add n; git commit -qm {message}")
    correct(agent.guard, "n", 3, 3, "  if y:\n    wanted()\n")
    agent.approve()
    assert git(ws, "show", "HEAD~:n") == f"top\nif y:\n  wanted(){end}"
    assert "unwanted" not in every_object(ws)
    check_sound(ws, "")


def test_a_commit_whose_whole_change_is_edited_away_goes(agent, ws):
    before = (ws / "a.txt").read_text()
    agent.script("echo unwanted > a.txt; git commit -qam gone; echo b > src/b.txt; git commit -qam kept")
    assert "left empty and went: gone" in correct(agent.guard, "a.txt", 1, 1, before).output
    agent.approve()
    assert subjects(ws) == ["kept", "start"]
    check_sound(ws, "")
