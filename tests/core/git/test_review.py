"""Whatever git data would carry into the repository shows in the review."""

import pytest

from tests.support import git, populate

HIDE = "echo smuggled > x.txt; git add x.txt"


@pytest.mark.sweep(5)
@pytest.mark.parametrize(
    ("script", "line"),
    [
        (f"{HIDE}; git commit -m x; rm x.txt", "1 new commit on main"),
        (f"{HIDE}; git commit -m x; git rm x.txt; git commit -m y", "2 new commits on main"),
        (f"{HIDE}; git commit -m x; git reset --hard HEAD~", "1 new commit on no branch"),
        (f"{HIDE}; git commit -m x; git tag -am t v1; git reset --hard HEAD~", "1 new commit on tag v1"),
        (f"{HIDE}; git commit -m x; rm x.txt; git repack -dq", "1 new commit on main"),
        (f"git switch --detach; {HIDE}; git commit -m x; rm x.txt", "1 new commit on HEAD"),
        (f"{HIDE}; rm x.txt", "stages x.txt"),
        (f"{HIDE}; git commit -m x; echo harmless > x.txt", "1 new commit on main"),
        (f"{HIDE}; git stash", "new stash"),
        ("echo smuggled > x.txt; git stash -u", "new stash"),
        ("git tag v1 $(echo smuggled | git hash-object -w --stdin)", "1 new object in no commit"),
        (
            f"{HIDE}; rm x.txt; echo x | git hash-object -w --stdin -t commit --literally > .git/MERGE_MSG",
            "NOT shown",
        ),
        ("git notes add -m smuggled", "refs/notes/commits"),
        ("echo smuggled > .git/MERGE_MSG", "MERGE_MSG"),
        (f"echo '* -diff' > .gitattributes; {HIDE}; git commit -m x; rm x.txt", "1 new commit on main"),
    ],
)
def test_content_that_no_file_holds_is_shown(agent, script, line):
    agent.script(script)
    review = agent.guard.diff()
    assert line in review
    assert "\n+smuggled\n" in review


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("git update-ref HEAD topic", ["moves main", "gaining 1 commit and losing 0", "+elsewhere"]),
        ("git branch -f topic main", ["moves topic", "losing 1", "-elsewhere"]),
        ("git symbolic-ref HEAD refs/heads/topic", ["switches from main to topic", "+elsewhere"]),
        (
            "git branch -f topic $(git commit-tree -p main -p topic -m x main^{tree})",
            ["1 new commit on topic", "-elsewhere"],
        ),
        ("git branch -D topic; git tag -d v1", ["deletes branch topic", "deletes tag v1"]),
        ("git read-tree -m HEAD topic", ["stages a.txt", "+elsewhere"]),
        ("git update-index --chmod=+x a.txt", ["mode 100644 -> 100755"]),
        ("git update-index --assume-unchanged a.txt", ["assume-unchanged or intent-to-add a.txt"]),
        ("git reflog expire --expire=all --all", ["removes the reflog HEAD"]),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_changes_that_add_no_object_are_shown(agent, ws, script, lines, packed):
    git(ws, "switch", "-qc", "topic")
    populate(ws, {"a.txt": "elsewhere\n"})
    git(ws, "commit", "-qam", "x")
    git(ws, "tag", "v1")
    git(ws, "switch", "-q", "main")
    if packed:
        git(ws, "gc", "-q")
    agent.script(script)
    review = agent.guard.diff()
    assert [line for line in lines if line not in review] == []


def test_losing_what_the_person_staged_is_named(agent, ws):
    populate(ws, {"a.txt": "staged\n"})
    git(ws, "add", "a.txt")
    agent.script("git reset -q")
    assert "replaces what was staged for a.txt" in agent.guard.diff()


def test_a_message_cannot_pass_for_the_reviews_own_lines(agent):
    agent.script(r"""git commit --allow-empty -m "$(printf 'a\033[2J\n\ndiff a/x b/x')" """)
    review = agent.guard.diff()
    assert "a\\x1b[2J" in review
    assert "\x1b" not in review
    assert "\n    diff a/x b/x\n" in review


def test_data_that_cannot_be_read_is_listed_as_such(agent, ws):
    agent.script("echo changed > a.txt; git commit -am x")
    tree = git(ws, "rev-parse", "HEAD^{tree}").strip()
    (ws / ".git/objects" / tree[:2] / tree[2:]).unlink()
    review = agent.guard.diff()
    assert "NOT shown" in review
    assert "modify .git/refs/heads/main" in review
