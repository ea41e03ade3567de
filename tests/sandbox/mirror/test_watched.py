"""The mirror that watches must do all that the one that reads everything does."""

import contextlib
import dataclasses
import fcntl
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentguard.core.files import View, drift, inotify
from agentguard.sandbox.effects.tree import Tree
from agentguard.sandbox.mirror.copy import Mirror
from agentguard.sandbox.mirror.watched import LastSync, WatchedMirror
from tests.core.files.test_drift import fill_the_queue, mapped
from tests.sandbox.jobs import make_job
from tests.sandbox.mirror.test_mirror import DONE
from tests.support import git, need, populate, repository, snapshot

FILES = {f"{top}/{inner}/{name}": "1" for top in "ab" for inner in "cd" for name in "fg"}
only_landlock = pytest.mark.parametrize("local_backend", ["landlock"])


@pytest.fixture(autouse=True)
def old_files(monkeypatch):
    monkeypatch.setattr("agentguard.sandbox.mirror.copy._COARSEST_CLOCK", 0)


@pytest.fixture(autouse=True)
def files_are_watched_soon(monkeypatch):
    monkeypatch.setattr(drift, "_COST_OF_FINDING_WRITERS", 0)
    monkeypatch.setattr(drift, "_COST_OF_A_WATCH", 0)


class Lasting:
    """A guard's many commands on one workspace."""

    def __init__(self, ws):
        self.ws, self.job, self.last = ws, make_job(ws), LastSync()
        self.stage({})

    def stage(self, staged):
        view = View(self.job.view.workspace, make_job(self.ws, staged).view.staged)
        self.job = dataclasses.replace(self.job, view=view)

    def sync(self, times=1):
        for _ in range(times):
            self.mirror = WatchedMirror(self.job, self.last)
            self.mirror.sync()
        return Path(self.mirror.path)


@pytest.fixture
def lasting(ws):
    populate(ws, FILES)
    return Lasting(ws)


@pytest.fixture
def can_be_watched(lasting):
    if inotify.local_kind(lasting.job.view.workspace.root.fd) in (None, "overlay"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs TMPDIR on a local file system, no overlay"
        )


@pytest.fixture
def read(monkeypatch):
    """The folders of a copy that were listed."""
    listed, real = [], Tree.list
    monkeypatch.setattr(Tree, "list", lambda tree, folder: listed.append(folder) or real(tree, folder))
    return listed


@pytest.mark.usefixtures("can_be_watched")
def test_only_the_way_to_a_change_is_read(lasting, ws, read):
    lasting.sync(4)
    read.clear()
    copy = lasting.sync()
    assert (lasting.mirror.finish(DONE).effects, set(read)) == ({}, {""})
    (ws / "a/c/f").write_text("2")
    assert (snapshot(lasting.sync()), set(read)) == (snapshot(ws), {"", "a", "a/c"})
    lasting.sync(4)
    read.clear()
    (copy / "b/d/f").unlink()
    assert (list(lasting.mirror.finish(DONE).effects), set(read)) == (["b/d/f"], {"", "b", "b/d"})


@pytest.mark.parametrize("since", ["before the watch", "after it"])
def test_a_write_through_a_map_that_stays_arrives(lasting, ws, since):
    lasting.sync(4 if since == "after it" else 1)
    with mapped(ws / "a/c/f") as data:
        lasting.sync(4)
        data[:] = b"2"
        assert (lasting.sync() / "a/c/f").read_text() == "2"


def test_a_write_by_a_new_link_elsewhere_is_seen_on_both_sides(lasting, ws, tmp_path):
    copy = lasting.sync(4)
    for number, path in enumerate([ws / "a/c/f", copy / "b/d/f"]):
        os.link(path, tmp_path / str(number))
        (tmp_path / str(number)).write_text("2")
    assert list(lasting.mirror.finish(DONE).effects) == ["b/d/f"]
    assert snapshot(lasting.sync()) == snapshot(ws)


@pytest.mark.usefixtures("can_be_watched")
def test_files_get_watches_only_once_reading_them_has_cost_as_much(lasting, read, monkeypatch):
    monkeypatch.setattr(drift, "_COST_OF_FINDING_WRITERS", 10 * len(FILES))
    for syncs, passes_over in ((8, False), (6, True)):
        lasting.sync(syncs)
        read.clear()
        lasting.sync()
        assert ("b/d" not in read) == passes_over


@pytest.mark.usefixtures("can_be_watched")
def test_no_lease_is_taken_on_the_persons_files(lasting, ws, read, monkeypatch):
    commands, real = [], fcntl.fcntl
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, *rest: commands.append(rest[0]) or real(fd, *rest))
    with open(ws / "a/c/f") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    assert commands.pop() == fcntl.F_SETLEASE
    lasting.sync(4)
    read.clear()
    lasting.sync()
    assert read == [""]  # so every file is vouched for
    assert fcntl.F_SETLEASE not in commands


def test_a_change_after_the_queue_is_full_is_seen_on_both_sides(lasting, ws):
    copy = lasting.sync(4)
    for root, folder in ((ws, "a/c"), (copy, "b/d")):
        fill_the_queue(root)
        (root / folder / "f").write_text("2")
    assert list(lasting.mirror.finish(DONE).effects) == ["b/d/f"]
    assert snapshot(lasting.sync()) == snapshot(ws)


def test_what_is_beyond_our_share_of_watches_is_read_each_time(lasting, ws, monkeypatch):
    monkeypatch.setattr(inotify, "most_watches", lambda: 40)
    for path in FILES:
        copy = lasting.sync(4)
        (copy / path).write_text("command")
        assert list(lasting.mirror.finish(DONE).effects) == [path]
        lasting.sync(4)
        (ws / path).write_text("person")
        assert snapshot(lasting.sync()) == snapshot(ws)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("echo 5 > /proc/sys/user/max_inotify_watches", "echo 2 > a/c/f"),
        ("echo 0 > /proc/sys/user/max_inotify_instances", "echo 2 > a/c/f"),
        ("true", "mount -t tmpfs none a/c && echo 2 > a/c/f"),
    ],
    ids=["no more watches", "no inotify", "a new mount"],
)
def test_what_the_kernel_will_not_tell_is_read(ws, first, then):
    need("unshare", "mount")
    populate(ws, FILES)
    source = f"""import os, pathlib, subprocess
from tests.sandbox.mirror.test_watched import Lasting
from agentguard.sandbox.mirror import copy
copy._COARSEST_CLOCK = 0
subprocess.run({first!r}, shell=True, check=True)
lasting = Lasting(pathlib.Path({str(ws)!r}))
lasting.sync(4)
subprocess.run({then!r}, shell=True, check=True, cwd=lasting.ws)
print((lasting.sync() / "a/c/f").read_text(), end="")"""
    done = subprocess.run(["unshare", "-Urm", sys.executable, "-c", source], capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr


def test_another_process_may_sync_or_remove_the_copy(lasting, ws):
    lasting.sync(4)
    Mirror(make_job(ws, {"a/c/f": "theirs", "b/new": ""})).sync()
    assert snapshot(lasting.sync(4)) == snapshot(ws)
    shutil.rmtree(lasting.job.folder)
    assert snapshot(lasting.sync()) == snapshot(ws)


def change(root, outside, seed):
    """The same seed does the same to equal trees."""
    choose = random.Random(seed).choice
    paths = sorted(root.rglob("*"))  # reading a file would have it looked at again
    folders = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    new = choose(folders) / choose(["a", "c", "f", "g", "n", "build", ".env"])
    some, file, text = choose(paths or [new]), choose(files or [new]), f"{seed}"

    def by_link():
        os.link(file, outside)
        outside.write_text(text)
        outside.unlink()

    def by_map():
        with mapped(file) as data:
            data[:1] = bytes([data[0] ^ 1])

    def swap():
        other = choose(paths or [new])
        if some not in (other, *other.parents) and other not in some.parents:
            for source, target in ((some, outside), (other, some), (outside, other)):
                os.rename(source, target)

    acts = [
        lambda: file.write_text(text),
        lambda: os.truncate(file, 1),
        lambda: populate(new, {"deep/er/f": text}),
        lambda: new.write_text(text),
        lambda: new.symlink_to("/absent/target"),
        lambda: os.rename(some, new),
        lambda: shutil.rmtree(some),
        lambda: some.chmod(choose([0o700, 0o755])),
        lambda: file.unlink(),
        by_link,
        by_map,
        swap,
    ]
    with contextlib.suppress(OSError):
        choose(acts)()


@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", [0, 1, 2, 16])
@pytest.mark.usefixtures("can_be_watched")
def test_any_sequence_ends_as_with_the_full_walk(lasting, ws, tmp_path, seed):
    chance, passed_over = random.Random(seed), 0
    for _ in range(60):
        if chance.random() < 0.4:
            change(ws, tmp_path / "outside", chance.random())
        files = sorted(str(path.relative_to(ws)) for path in ws.rglob("*") if path.is_file())
        if chance.random() < 0.2 or not lasting.job.view.staged.keys() <= set(files):
            lasting.stage(
                {path: chance.choice([None, "staged"]) for path in chance.sample(files, len(files) // 6)}
            )
        full = Mirror(dataclasses.replace(lasting.job, folder=str(tmp_path / "full")))
        copies = lasting.sync(), Path(full.path)
        full.sync()
        assert snapshot(copies[0]) == snapshot(copies[1])
        passed_over += len(lasting.mirror._passed_over)
        if chance.random() < 0.4:
            command = chance.random()
            for copy in copies:
                change(copy, tmp_path / "outside", command)
        ours, theirs = (
            {path: it.entry for path, it in each.finish(DONE).effects.items()}
            for each in (lasting.mirror, full)
        )
        assert ours == theirs
    assert passed_over > 5


def warm(box):
    for _ in range(5):
        box.sh("true")


@only_landlock
def test_a_commands_write_by_map_or_link_joins_the_plan(box, ws):
    populate(ws, FILES)
    warm(box)
    box.python("import mmap, os; mmap.mmap(os.open('a/c/f', os.O_RDWR), 0)[:] = b'2'")
    box.sh("ln b/d/f $TMPDIR/link; echo 2 > $TMPDIR/link")
    assert box.changes() == {"a/c/f": "modify", "b/d/f": "modify"}


@only_landlock
def test_scratch_that_git_comes_to_track_is_put_right(box, ws):
    populate(ws, FILES)
    for path in FILES:  # git opens the files that are as new as its index
        os.utime(ws / path, (1000, 1000))
    repository(ws, {})
    box.sh("mkdir a/c/__pycache__; touch a/c/__pycache__/made")
    warm(box)
    assert box.sh("ls a/c") == "__pycache__\nf\ng\n"
    blob = git(ws, "rev-parse", "HEAD:a/c/f").strip()
    git(ws, "update-index", "--add", "--cacheinfo", f"100644,{blob},a/c/__pycache__/made")
    assert box.sh("ls a/c") == "f\ng\n"


@only_landlock
def test_a_folder_that_becomes_a_venv_has_its_scripts_rewritten(box, ws):
    populate(ws, {"tools/env/bin/script": f"#!{ws}/tools/env/bin/python\n"})
    warm(box)
    names_copy = 'grep -c "^#!$PWD/" tools/env/bin/script || true'
    assert box.sh(names_copy) == "0\n"
    populate(ws, {"tools/env/pyvenv.cfg": ""})
    assert box.sh(names_copy) == "1\n"


@only_landlock
def test_a_rewritten_link_that_was_passed_over_is_no_effect(box, ws):
    populate(ws, FILES)
    (ws / "a/c/link").symlink_to("../../../outside")
    warm(box)
    box.sh("touch -h a/c/link")
    assert box.changes() == {}
