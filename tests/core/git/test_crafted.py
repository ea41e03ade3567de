"""Data that git itself would not write, copied into place by a command."""

import hashlib
import resource
import struct
import subprocess
import zlib

import pytest

from agentguard.core.git.formats import index
from tests.support import git, populate

COPY = "cp -r made/. .git"


def object_id(kind, data):
    return hashlib.sha1(b"%s %d\0%s" % (kind, len(data), data)).digest()


def loose(ws, kind, data):
    oid = object_id(kind, data)
    stored = zlib.compress(b"%s %d\0%s" % (kind, len(data), data))
    populate(ws, {f"made/objects/{oid.hex()[:2]}/{oid.hex()[2:]}": stored})
    return oid


def commit(ws, tree, message=b"x"):
    who = b"T <t@example.org> 1 +0000"
    text = b"tree %s\nauthor %s\ncommitter %s\n\n%s\n" % (tree.hex().encode(), who, who, message)
    return loose(ws, b"commit", text).hex()


def size(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + size(value >> 7)


def pack(ws, entries, into="made"):
    """Each entry is the id that it claims, its kind, its base's id if it is a delta, and its bytes."""
    body, rows = b"PACK" + struct.pack(">II", 2, len(entries)), []
    for oid, kind, base, data in entries:
        stored = bytes([128 | kind << 4 | len(data) & 15]) + size(len(data) >> 4) + base + zlib.compress(data)
        rows.append((oid, zlib.crc32(stored), len(body)))
        body += stored
    ids, sums, offsets = zip(*sorted(rows), strict=True)
    counts = [sum(oid[0] <= byte for oid in ids) for byte in range(256)]
    name = hashlib.sha1(body).digest()
    table = b"\xfftOc" + struct.pack(">257I", 2, *counts) + b"".join(ids)
    table += struct.pack(f">{2 * len(ids)}I", *sums, *offsets) + name
    stem = f"{into}/objects/pack/pack-{name.hex()}"
    populate(ws, {f"{stem}.pack": body + name, f"{stem}.idx": table + hashlib.sha1(table).digest()})


def refusal(agent, script):
    output = agent.guard.call("run_command", {"command": ["sh", "-ec", script]}).output
    assert agent.guard.status() is None
    return output


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr("agentguard.core.git.formats.packs._MOST_WORK", 20 << 20)
    monkeypatch.setattr("agentguard.core.git.object_diffs._MOST_SHOWN", 1 << 20)


def test_a_tag_that_claims_to_be_its_own_target(agent, ws):
    oid = b"\x11" * 20
    pack(ws, [(oid, 4, b"", b"object %s\n" % oid.hex().encode())])
    assert "forged" in refusal(agent, f"{COPY}; echo {oid.hex()} > .git/refs/tags/loop")


def test_a_small_pack_of_many_large_objects(agent, ws, small_budget):
    base = bytes(1 << 16)
    entries = [(object_id(b"blob", base), 3, b"", base)]
    for last in range(40):
        delta = size(len(base)) + size((1 << 20) + 1) + b"\x80" * 16 + bytes([1, last])
        entries.append((object_id(b"blob", base * 16 + bytes([last])), 7, entries[0][0], delta))
    pack(ws, entries)
    assert "too much" in refusal(agent, COPY)


def test_many_commits_of_a_tree_that_names_many_paths(agent, ws, small_budget):
    mode, oid = b"100644", loose(ws, b"blob", b"")
    for _ in range(3):
        entries = b"".join(b"%s %d\0%s" % (mode, name, oid) for name in range(10))
        mode, oid = b"40000", loose(ws, b"tree", entries)
    populate(ws, {f"made/refs/heads/b{n}": commit(ws, oid, b"%d" % n) for n in range(60)})
    assert "too much" in refusal(agent, COPY)


@pytest.mark.parametrize("kind", [b"tree", b"commit", b"tag"])
def test_only_a_blob_may_be_huge(agent, ws, kind):
    loose(ws, kind, bytes(17 << 20))
    assert "too large" in refusal(agent, COPY)


def test_one_blob_under_many_names_does_not_fill_the_review(agent, ws, small_budget):
    blob = loose(ws, b"blob", b"line\n" * 20_000)
    tree = loose(ws, b"tree", b"".join(b"100644 %03d\0%s" % (name, blob) for name in range(100)))
    agent.script(f"{COPY}; git branch many {commit(ws, tree)}")
    review = agent.guard.diff()
    assert "NOT shown" in review
    assert len(review) < 2 << 20


def test_a_blob_too_large_to_show_hides_no_other(agent, ws, small_budget):
    agent.script("yes | head -c 2000000 > big; echo smuggled > x; git add big x; git commit -m x; rm big x")
    review = agent.guard.diff()
    assert "NOT shown: big" in review
    assert "\n+smuggled\n" in review


def test_a_record_too_large_to_read_hides_no_commit(agent, monkeypatch):
    monkeypatch.setattr("agentguard.core.git.repository._LARGEST_FILE", 1 << 20)
    agent.script("echo smuggled > x; git add x; git commit -m x; rm x; truncate -s 2M .git/COMMIT_EDITMSG")
    assert "\n+smuggled\n" in agent.guard.diff()


def test_an_index_of_shared_prefixes_is_bounded(agent, ws, monkeypatch):
    monkeypatch.setattr(index, "_MOST_BYTES", 1 << 20)
    old = index.parse((ws / ".git/index").read_bytes(), "sha1")
    more = [old.items[0]._replace(path=b"z/" * 2000 + b"%03d" % n) for n in range(300)]
    populate(ws, {"made/index": index.serialise(old._replace(version=4, items=old.items + more))})
    assert "too many" in refusal(agent, COPY)


@pytest.mark.parametrize("name", [b"..", b".git"])
def test_a_commit_of_a_path_that_git_would_not_add(agent, ws, name):
    inner = loose(ws, b"tree", b"100644 config\0" + loose(ws, b"blob", b"x"))
    tree = loose(ws, b"tree", b"40000 %s\0%s" % (name, inner))
    assert "would not add" in refusal(agent, f"{COPY}; git branch odd {commit(ws, tree)}")


def test_packed_refs_that_are_not_sorted_as_they_claim(agent, ws):
    """Git bisects them, and so loses branches that are still listed."""
    for name in "abcxyz":
        git(ws, "branch", name)
    git(ws, "pack-refs", "--all")
    head, *lines = (ws / ".git/packed-refs").read_text().splitlines(keepends=True)
    populate(ws, {"made/packed-refs": head + "".join(reversed(lines))})
    assert "packed-refs" in refusal(agent, f"{COPY}; ! git rev-parse --verify -q z")


def sparse_entry(ws, path, tree):
    old = index.parse((ws / ".git/index").read_bytes(), "sha1")
    item = index.Item(path, 0, 0o40000, tree, index.SKIP_WORKTREE, struct.pack(">24xI12x", 0o40000))
    new = old._replace(items=sorted([*old.items, item]), sparse=True)
    populate(ws, {"made/index": index.serialise(new)})


def test_a_sparse_folder_in_the_index_is_shown_by_its_files(agent, ws):
    sparse_entry(ws, b"lib/", bytes.fromhex(git(ws, "rev-parse", "HEAD:src")))
    agent.script(f"{COPY}; git ls-tree -r $(GIT_INDEX_FILE=made/index git write-tree) | grep lib/b.txt")
    assert "+++ b/lib/b.txt (in the index)\n@@ -0,0 +1 @@\n+two\n" in agent.guard.diff()


def test_a_sparse_folder_in_the_index_cannot_hold_a_protected_path(agent, ws):
    sparse_entry(ws, b"lib/", loose(ws, b"tree", b"100644 LICENSE\0" + loose(ws, b"blob", b"x")))
    assert "lib/LICENSE, which is protected" in refusal(agent, COPY)


@pytest.mark.parametrize("flag", ["", "--sparse-index"])
def test_a_sparse_checkout_can_switch_and_commit(agent, ws, flag):
    populate(ws, {"far/LICENSE": "1", "far/c": "1"})
    git(ws, "add", "far")
    git(ws, "commit", "-qm", "far")
    git(ws, "switch", "-qc", "topic")
    populate(ws, {"far/c": "2"})
    git(ws, "commit", "-qam", "farther")
    git(ws, *f"sparse-checkout set --cone {flag} src".split())
    agent.script("git switch main; echo 3 > a.txt; git commit -am x")
    assert "NOT shown" not in agent.guard.diff()
    agent.approve()


def test_a_stash_beneath_another_is_checked_too(agent):
    script = "echo x > LICENSE; git stash; echo x > a.txt; git stash"
    assert "LICENSE, which is protected" in refusal(agent, script)


@pytest.mark.parametrize("name", ["HEAD", "refs/heads/main"])
def test_a_branch_cannot_stand_for_a_ref_whose_commits_are_not_checked(agent, name):
    script = f"git update-ref refs/remotes/x HEAD; git symbolic-ref {name} refs/remotes/x"
    assert "not a branch" in refusal(agent, script)


def test_more_packs_than_open_files(agent, ws):
    for number in range(300):
        pack(ws, [(object_id(b"blob", b"%d" % number), 3, b"", b"%d" % number)], ".git")
    subprocess.run(["git", "fsck", "--no-dangling"], cwd=ws, check=True, capture_output=True)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        agent.script("echo new > a.txt; git commit -am x")
        assert "1 new commit on main" in agent.guard.diff()
        agent.approve()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
