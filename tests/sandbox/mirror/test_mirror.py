import dataclasses
import mmap
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentguard.sandbox.effects.tree import Tree
from agentguard.sandbox.mirror.copy import Mirror
from agentguard.sandbox.protocol import Effect, Outcome
from tests.sandbox.jobs import make_job
from tests.support import git, need, populate, repository, snapshot

DONE = Outcome(0, b"", b"")


@pytest.fixture(autouse=True, params=["new files", "old files"])
def age(request, monkeypatch):
    """Only files that have been still for a while are compared by the folder."""
    if request.param == "old files":
        monkeypatch.setattr("agentguard.sandbox.mirror.copy._COARSEST_CLOCK", 0)


def synced(ws, staged=None, rewrites=None, **options):
    mirror = Mirror(make_job(ws, staged, **options))
    mirror.sync(rewrites)
    return mirror, Path(mirror.path)


def test_the_copy_is_the_view_with_its_mtimes_and_shares_no_inode(ws):
    populate(ws, {"a": "old", "gone": "x", "d/\udcff\n": "odd", ".env": "secret"})
    os.symlink("/nowhere", ws / "link")
    os.utime(ws / "d/\udcff\n", ns=(5, 1_000_000_123))
    mirror, copy = synced(ws, {"a": "new", "gone": None})
    assert {path: held[1] for path, held in snapshot(copy).items()} == {
        "a": b"new",
        "d": None,
        "d/\udcff\n": b"odd",
        "link": "/nowhere",
    }
    assert (copy / "d/\udcff\n").stat().st_mtime_ns == 1_000_000_123
    assert (copy / "d/\udcff\n").stat().st_nlink == 1
    assert mirror.finish(DONE).effects == {}


def test_a_second_sync_rewrites_only_what_differs(ws):
    populate(ws, {"a": "1", "b": "1"})
    before = (synced(ws)[1] / "a").stat()
    (ws / "b").write_text("2")
    copy = synced(ws)[1]
    assert (copy / "b").read_text() == "2"
    assert (copy / "a").stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("path", ["key", "build/key"])
def test_a_file_that_becomes_hidden_leaves(ws, path):
    populate(ws, {path: "secret"})
    assert (synced(ws)[1] / path).exists()
    assert not (synced(ws, hidden=("key",))[1] / path).exists()


def test_an_unchanged_folder_is_not_compared_file_by_file(ws, monkeypatch):
    monkeypatch.setattr("agentguard.sandbox.mirror.copy._COARSEST_CLOCK", 0)
    populate(ws, {"still/a": "1", "still/b": "1", "busy/c": "1"})
    populate(synced(ws)[1], {"still/__pycache__/a.pyc": "scratch"})
    compared, real = [], Mirror._source
    monkeypatch.setattr(Mirror, "_source", lambda *given: compared.append(given[1]) or real(*given))
    mirror, copy = synced(ws, {"busy/c": "2"})
    assert compared == ["busy/c"]
    (copy / "still/a").unlink()
    assert mirror.finish(DONE).effects == {"still/a": Effect(None)}
    assert set(mirror.records) == {"still", "still/a", "still/b", "busy", "busy/c"}


def test_a_write_that_no_watch_would_see_arrives(ws, tmp_path):
    populate(ws, {"d/mapped": "1", "e/linked": "1"})
    os.link(ws / "e/linked", tmp_path / "other")
    synced(ws)
    with open(ws / "d/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[:] = b"2"
    (tmp_path / "other").write_text("2")
    assert snapshot(synced(ws)[1]) == snapshot(ws)


def test_what_stops_being_scratch_is_put_right(ws):
    populate(ws, {"build/mine": "person"})
    populate(synced(ws)[1], {"build/mine": "command", "build/new": "command"})
    synced(ws)
    mirror = Mirror(dataclasses.replace(make_job(ws), is_scratch=lambda path, is_dir: False))
    mirror.sync()
    assert snapshot(Path(mirror.path)) == snapshot(ws)


def test_a_change_that_keeps_size_and_mtime_is_an_effect(ws):
    populate(ws, {"a": "1"})
    mirror, copy = synced(ws)
    was = (copy / "a").stat()
    (copy / "a").write_text("2")
    os.utime(copy / "a", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert list(mirror.finish(DONE).effects) == ["a"]


def test_swapped_folders_are_effects(ws):
    populate(ws, {"a/f": "1", "b/f": "2"})
    mirror, copy = synced(ws)
    for source, target in ("ac", "ba", "cb"):
        os.rename(copy / source, copy / target)
    assert set(mirror.finish(DONE).effects) == {"a/f", "b/f"}


def test_links_and_fifos_that_a_command_left_are_never_entered(ws, tmp_path):
    populate(ws, {"d/f": "mine", "g": "mine", "pipe": "file"})
    populate(tmp_path, {"decoy/f": "decoy"})
    before = snapshot(tmp_path / "decoy")
    mirror, copy = synced(ws)
    shutil.rmtree(copy / "d")
    (copy / "d").symlink_to(tmp_path / "decoy")
    (copy / "g").unlink()
    (copy / "g").symlink_to(tmp_path / "decoy/f")
    (copy / "pipe").unlink()
    os.mkfifo(copy / "pipe")
    outcome = mirror.finish(DONE)
    kinds = {path: effect.entry and effect.entry.type for path, effect in outcome.effects.items()}
    assert kinds == {"d": "link", "g": "link", "pipe": None}
    assert "pipe" in outcome.hints[0]
    assert snapshot(synced(ws)[1]) == snapshot(ws)
    assert snapshot(tmp_path / "decoy") == before


@pytest.mark.sweep(1)
def test_mode_000_is_captured_and_then_undone(ws, request, tmp_path):
    if os.geteuid() == 0:  # modes do not stop root, so run it again as someone they do stop
        need("unshare")
        again = [sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--basetemp={tmp_path}/again"]
        subprocess.run(["unshare", "--map-user=1000", *again, f"{__file__}::{request.node.name}"], check=True)
    populate(ws, {"d/f": "1"})
    mirror, copy = synced(ws)
    (copy / "d/f").write_text("2")
    for path in ("d/f", "d", ""):
        (copy / path).chmod(0)
    assert {path: effect.entry.mode for path, effect in mirror.finish(DONE).effects.items()} == {
        "d": 0,
        "d/f": 0,
    }
    assert snapshot(synced(ws)[1]) == snapshot(ws)


def test_a_removed_folder_is_one_effect(ws):
    populate(ws, {"d/e/f": "1"})
    mirror, copy = synced(ws)
    shutil.rmtree(copy / "d")
    assert mirror.finish(DONE).effects == {"d": Effect(None)}


def test_scratch_stays_and_is_no_effect(ws):
    populate(ws, {"build/mine": "person"})
    mirror, copy = synced(ws)
    populate(copy, {"build/mine": "command", "build/new": "command", "stray": "command"})
    assert list(mirror.finish(DONE).effects) == ["stray"]
    copy = synced(ws)[1]
    assert [(copy / path).read_text() for path in ("build/mine", "build/new")] == ["command"] * 2
    assert not (copy / "stray").exists()


def test_python_sees_each_edit_of_the_same_size_within_a_second(ws):
    def imported(folder):
        command = [sys.executable, "-ESc", "import m; print(m.x)"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()

    populate(ws, {"m.py": "x = 0"})
    assert imported(ws) == "0"
    assert (ws / "__pycache__").exists()
    for value in "123":
        assert imported(synced(ws, {"m.py": f"x = {value}"})[1]) == value
    assert imported(synced(ws)[1]) == "0"


def test_a_file_gets_the_time_that_the_job_gives_it_and_that_is_no_effect(ws):
    populate(ws, {"on-disk.c": "old"})
    job = make_job(ws, {"staged.c": "new"})
    Mirror(job).sync()
    later = {path: job.view.stat(path)._replace(mtime_ns=5 * 10**18) for path in ("on-disk.c", "staged.c")}
    for retimed in (later, {}):
        mirror = Mirror(dataclasses.replace(job, retimed=retimed))
        mirror.sync()
        for path in later:
            assert (
                os.stat(mirror.locate(path)).st_mtime_ns
                == (retimed.get(path) or job.view.stat(path)).mtime_ns
            )
        assert mirror.finish(DONE).effects == {}


def test_a_rewrite_is_no_effect_until_a_command_changes_it(ws):
    populate(ws, {"a": "real", "b": "real"})
    mirror, copy = synced(ws, rewrites={"a": b"moved", "b": b"moved"})
    assert (copy / "a").read_text() == "moved"
    os.utime(copy / "a")
    (copy / "b").write_text("changed")
    assert list(mirror.finish(DONE).effects) == ["b"]
    assert snapshot(synced(ws)[1]) == snapshot(ws)


def test_a_sparse_file_counts_at_its_full_size(ws):
    mirror, copy = synced(ws, disk_mb=1)
    with open(copy / "sparse", "wb") as file:
        file.truncate(1 << 40)
    outcome = mirror.finish(DONE)
    assert (outcome.stopped, outcome.effects) == ("disk_mb", {})


def test_a_crash_in_mid_sync_leaves_nothing_behind(ws, monkeypatch):
    synced(ws)
    populate(ws, {"build/key": "secret", "a": "1"})
    real = Tree.set_mtime

    def crash(tree, path, mtime):
        if path == "build/key":
            raise KeyboardInterrupt
        real(tree, path, mtime)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Tree, "set_mtime", crash)
        synced(ws)
    assert set(snapshot(synced(ws, hidden=("key",))[1])) == {"a", "build"}


def test_a_linked_worktrees_git_folder_is_copied_too(tmp_path):
    repository(tmp_path / "main", {"a": "1"})
    git(tmp_path / "main", "worktree", "add", "-q", str(tmp_path / "linked"))
    mirror, _ = synced(tmp_path / "linked")
    populate(mirror.git_path, {"refs/heads/new": "x"})
    assert list(mirror.finish(DONE).effects) == [str(tmp_path / "main/.git/refs/heads/new")]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a disk's image")
def test_the_first_copy_shares_blocks_where_the_file_system_can(tmp_path):
    need("mkfs.xfs", "unshare")
    with open(tmp_path / "image", "wb") as image:
        image.truncate(400 << 20)
    (tmp_path / "disk").mkdir()
    source = f"""import os, pathlib, shutil
from tests.sandbox.mirror.test_mirror import populate, snapshot, synced
ws = pathlib.Path({str(tmp_path)!r}, "disk/ws")
populate(ws, {{"large": os.urandom(16 << 20)}})
before = shutil.disk_usage(ws).used
assert snapshot(synced(ws)[1]) == snapshot(ws)
print((shutil.disk_usage(ws).used - before) >> 20)"""
    mounting = f'mkfs.xfs -q {tmp_path}/image; mount -o loop {tmp_path}/image {tmp_path}/disk; exec "$@"'
    argv = ["unshare", "-m", "sh", "-ec", mounting, "sh", sys.executable, "-c", source]
    assert int(subprocess.check_output(argv)) < 2
