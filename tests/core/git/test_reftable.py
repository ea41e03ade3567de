"""Repositories that keep their refs in reftables. The reader is checked against git itself."""

import subprocess

import pytest

from agentguard.core.git.formats import reftable
from agentguard.core.git.formats.index import BadData
from tests.core.git.conftest import use_current_git
from tests.support import git, populate, repository


@pytest.fixture(autouse=True)
def reftables(monkeypatch):
    use_current_git(monkeypatch)
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")


def tables(root):
    folder = root / ".git/reftable"
    return [folder / name for name in (folder / "tables.list").read_text().split()]


def read(root, algorithm="sha1"):
    return reftable.merged(tuple(path.read_bytes() for path in tables(root)), algorithm)


def many_refs(root, count, block_size):
    repository(root, {"a": "a"})
    git(root, "config", "reftable.blockSize", str(block_size))
    git(root, "config", "reftable.restartInterval", "2")
    head = git(root, "rev-parse", "HEAD").strip()
    lines = "".join(f"create refs/heads/b{number:03} {head}\n" for number in range(count))
    subprocess.run(["git", "update-ref", "--stdin"], cwd=root, input=lines, text=True, check=True)
    git(root, "tag", "-am", "note", "v1")
    git(root, "pack-refs")


def refs_by_git(root):
    form = "%(refname)|%(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)|%(*objectname)"
    rows = [
        line.split("|")
        for line in git(root, "for-each-ref", "--include-root-refs", f"--format={form}").splitlines()
    ]
    return {name: (value, peeled) for name, value, peeled in rows}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
@pytest.mark.parametrize("block_size", [320, 4096])
def test_the_reader_finds_what_git_does(ws, monkeypatch, algorithm, block_size):
    monkeypatch.setenv("GIT_DEFAULT_HASH", algorithm)
    many_refs(ws, 600, block_size)  # enough for indexes of several levels
    git(ws, "branch", "-D", "b007")
    for text in "xyz":
        populate(ws, {"a": text})
        git(ws, "stash")
    git(ws, "stash", "drop", "1")
    assert len(tables(ws)) > 1
    stack = read(ws, algorithm)
    assert stack.refs == refs_by_git(ws)
    assert sorted(stack.logs) == git(ws, "reflog", "list").split()
    for name in ("HEAD", "refs/stash", "refs/heads/b300"):
        logged = [line.split()[1] for line in stack.logs[name].splitlines()]
        assert logged[::-1] == git(ws, "reflog", "show", "--format=%H", name).split()


def test_damage_to_any_byte_is_refused_or_read(ws):
    many_refs(ws, 24, 200)
    data = tables(ws)[0].read_bytes()
    refused = 0
    for at in range(0, len(data), 3):
        for damaged in (data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :], data[:at]):
            try:
                reftable.merged((damaged,), "sha1")
            except BadData:
                refused += 1
    assert refused > len(data) // 2


def test_an_index_that_would_lead_git_past_a_ref_is_refused(ws):
    many_refs(ws, 40, 200)
    assert "refs/heads/b001" in read(ws).refs
    [table] = tables(ws)
    data = table.read_bytes()
    name = data.index(b"refs/heads/b", int.from_bytes(data[-44:-36]))  # the first key of the refs' index
    table.write_bytes(data[:name] + b"refs/heads/a" + data[name + 12 :])
    assert not git(ws, "for-each-ref", "refs/heads/b001")
    with pytest.raises(BadData):
        read(ws)


def test_a_restart_point_in_the_middle_of_a_record_is_refused(ws):
    many_refs(ws, 8, 4096)
    data = bytearray(tables(ws)[0].read_bytes())
    reftable.merged((bytes(data),), "sha1")
    data[int.from_bytes(data[25:28]) - 3] += 1
    with pytest.raises(BadData):
        reftable.merged((bytes(data),), "sha1")


@pytest.mark.sweep(1)
@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_the_review_says_what_the_tables_mean(agent, ws):
    git(ws, "branch", "old")
    before = refs_by_git(ws)
    agent.script("echo x > a.txt; git stash; git switch -c topic; echo y > a.txt; git commit -am why")
    agent.script("git branch -D old; git tag -am note v1; git reflog expire --expire=all main")
    review = agent.guard.diff()
    said = (
        "new stash",
        "1 new commit on topic",
        "switches from main to topic",
        "deletes branch old",
        "new tag v1",
    )
    assert [line for line in (*said, "+x", "the reflog refs/heads/main") if line not in review] == []
    assert "NOT shown" not in review
    agent.approve()
    assert git(ws, "log", "-1", "--format=%s%d") == "why (HEAD -> topic, tag: v1)\n"
    git(ws, "fsck", "--strict")
    assert agent.guard.undo().status == "ok"
    assert refs_by_git(ws) == before


@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_the_persons_switch_of_branch_is_a_conflict(agent, ws):
    agent.write("a.txt", "edited\n")
    git(ws, "tag", "unrelated")
    assert not agent.guard.status().conflicts
    git(ws, "switch", "-qc", "other")
    assert list(agent.guard.status().conflicts) == [".git/HEAD"]


def test_a_rejected_file_leaves_its_stash(agent, ws):
    agent.script("echo x > a.txt; echo kept > src/b.txt; git stash")
    agent.guard.reject(only="a.txt")
    agent.approve()
    assert git(ws, "stash", "show", "--name-only") == "src/b.txt\n"


def test_apply_waits_for_the_lock_on_the_list(agent, ws):
    agent.script("git branch topic")
    (ws / ".git/reftable/tables.list.lock").touch()
    assert agent.guard.approve(agent.guard.status().digest).error.code == "git_busy"


def test_a_branch_at_a_commit_that_was_pruned_is_a_conflict(agent, ws):
    oid = git(ws, "commit-tree", "-m", "loose", "HEAD^{tree}").strip()
    agent.script(f"git branch topic {oid}")
    git(ws, "prune")
    assert "pruned" in agent.guard.approve(agent.guard.status().digest).output


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo x > LICENSE; git commit -am x; git reset --hard HEAD~; git branch b HEAD@{1}", "LICENSE"),
        ("echo x > LICENSE; git stash; echo x > a.txt; git stash", "would change LICENSE"),
        ("git commit --allow-empty -m x; git replace HEAD~ HEAD", "not a ref that a command may change"),
        ("git tag v1; git symbolic-ref HEAD refs/tags/v1", "not a branch"),
        ("git update-ref --no-deref -d HEAD", "HEAD cannot be removed"),
        ("echo ../../../x.ref >> .git/reftable/tables.list", "not a list of tables"),
        ("echo x.ref >> .git/reftable/tables.list", "is missing"),
        ("echo x > .git/reftable/x.ref", "as git would do it"),
        ("rm .git/reftable/*.ref", "is missing"),
        ("for table in .git/reftable/*.ref; do echo >> $table; done", "damaged"),
        ("git rev-parse HEAD > .git/ORIG_HEAD", "not where this repository keeps its refs"),
        ("git refs migrate --ref-format=files", "nothing that this command changed was kept"),
    ],
)
def test_what_the_files_format_refuses_is_refused(agent, script, reason):
    assert reason in agent.script(f"touch beside; {script}").output
    assert agent.staged() <= {"beside"}


@pytest.mark.parametrize("layout", ["worktree"])
def test_the_main_work_trees_head_is_out_of_reach(agent):
    result = agent.script('git --git-dir="$(git rev-parse --git-common-dir)" symbolic-ref HEAD refs/heads/x')
    assert "outside the workspace" in result.output
    assert agent.staged() == set()
