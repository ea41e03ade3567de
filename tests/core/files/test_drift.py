"""A reader that trusts the detector must know all that a full scan would tell it."""

import contextlib
import mmap
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentguard.core.files import Root, drift, inotify, join
from agentguard.core.files.drift import Drift
from agentguard.core.files.writers import held_inodes
from tests.support import need, populate
from tests.sweeps import rounds

FILES = {f"{top}/{inner}/{name}": "1" for top in "ab" for inner in "cd" for name in "fg"}


@pytest.fixture(autouse=True)
def files_are_watched_soon(ws, monkeypatch):
    if inotify.local_kind((root := Root(str(ws))).fd) in (None, "overlay"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs TMPDIR on a local disk, no overlay")
    root.close()
    monkeypatch.setattr(drift, "_COST_OF_FINDING_WRITERS", 0)
    monkeypatch.setattr(drift, "_COST_OF_A_WATCH", 0)
    populate(ws, FILES)


def detector(ws):
    root = Root(str(ws))
    found = Drift(lambda folder: root.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    found.start()
    return found


def listed(folder):
    """By name, a file's status or None for a folder. Opening a file would have it looked at again."""
    found = {}
    for item in os.scandir(folder):
        it = item.stat(follow_symlinks=False)
        facts = it.st_ino, it.st_mode, it.st_size, it.st_mtime_ns, it.st_ctime_ns
        found[item.name] = None if item.is_dir(follow_symlinks=False) else facts
    return found


def scan(ws):
    return {os.path.relpath(folder, ws).removeprefix("."): listed(folder) for folder, _, _ in os.walk(ws)}


class Reader:
    def __init__(self, ws, shared=None):
        self.ws, self.drift = ws, shared or detector(ws)
        self.moment, self.folders, self.read = None, {}, set()

    def catch_up(self, times=1):
        for _ in range(times):
            look = self.drift.look(self.moment)
            known, self.folders, self.read, self.moment = self.folders, {}, set(), look.moment
            waiting = [""]
            for folder in waiting:
                if look.changed is None or folder in look.changed | look.unsure or folder not in known:
                    self.drift.watch(folder)
                    known[folder] = listed(self.ws / folder)
                    self.drift.watch_files(folder, [name for name, it in known[folder].items() if it])
                    self.read.add(folder)
                self.folders[folder] = known[folder]
                waiting += [join(folder, name) for name, it in known[folder].items() if it is None]
        return self.folders


@pytest.fixture
def reader(ws):
    settled = Reader(ws)
    settled.catch_up(4)
    assert settled.read == set()
    return settled


@contextlib.contextmanager
def mapped(path):
    with open(path, "r+b") as file:
        data = mmap.mmap(file.fileno(), 0)
    with data:
        yield data


def fill_the_queue(root):
    names = [root / "one", root / "other"]  # the kernel merges an event with an equal one before it
    for name in names:
        name.touch()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        for name in names:
            os.utime(name)
    for name in names:
        name.unlink()


def work(ws, outside, chance, maps):
    """One thing that a person's programs do."""
    choose = chance.choice
    paths = sorted(ws.rglob("*"))
    folders = [ws, *(path for path in paths if path.is_dir())]
    new = choose(folders) / choose("abcfgn")
    path, file = choose(paths or [new]), choose([it for it in paths if it.is_file()] or [new])
    text = str(chance.random())

    def save_by_rename():
        outside.write_text(text)
        outside.replace(file)

    def write_by_link():
        os.link(file, outside)
        outside.write_text(text)
        outside.unlink()

    def swap():
        other = choose(paths or [new])
        if path not in (other, *other.parents) and other not in path.parents:
            for source, target in ((path, outside), (other, path), (outside, other)):
                os.rename(source, target)

    def keep_mapped():
        with open(file, "r+b") as opened:
            maps.append(mmap.mmap(opened.fileno(), 0))

    def write_by_map():
        if maps:
            data = choose(maps)
            data[0] ^= 1
            data.flush()  # so that the next write moves the file's times again

    acts = [
        lambda: file.write_text(text),
        lambda: populate(new, {"deep/er/f": text, "g": text}),
        lambda: os.rename(path, new),
        lambda: os.link(file, new),
        lambda: shutil.rmtree(path),
        lambda: path.chmod(choose([0o700, 0o755])),
        lambda: maps and maps.pop(0).close(),
        file.unlink,
        *(save_by_rename, write_by_link, swap, keep_mapped, write_by_map, write_by_map),
    ]
    with contextlib.suppress(OSError):
        choose(acts)()
    outside.unlink(missing_ok=True)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("seed", "most_watches"), [(0, 10**5), (3, 60), (1, 10**5), (2, 10**5)])
def test_each_reader_knows_what_a_scan_would_tell(ws, tmp_path, monkeypatch, seed, most_watches):
    monkeypatch.setattr(inotify, "most_watches", lambda: most_watches)
    chance, shared, maps, spared = random.Random(seed), detector(ws), [], 0
    readers = {Reader(ws, shared): eagerness for eagerness in (1, 0.5, 0.1)}
    steps = max(rounds(200), 40)
    for step in range(steps):
        if step == steps // 2:
            fill_the_queue(ws)
        for _ in range(chance.randrange(3)):
            work(ws, tmp_path / "outside", chance, maps)
        for each, eagerness in readers.items():
            if chance.random() < eagerness:
                assert each.catch_up() == scan(ws), step
                spared += len(each.folders) - len(each.read)
    assert spared > steps // 2


def test_nothing_is_vouched_for_before_the_start_or_after_the_end(ws):
    root = Root(str(ws))
    lazy = Reader(ws, Drift(lambda folder: root.open(folder, os.O_RDONLY | os.O_DIRECTORY)))
    for step, is_spared in ((lambda: None, False), (lazy.drift.start, True), (lazy.drift.close, False)):
        step()
        lazy.catch_up(4)
        assert lazy.read == (set() if is_spared else scan(ws).keys())


def test_only_the_folder_of_a_change_is_named(reader, ws):
    (ws / "a/c/f").write_text("2")
    assert reader.drift.look(reader.moment).changed == {"a/c"}


def test_a_full_queue_puts_everything_in_doubt(reader, ws):
    fill_the_queue(ws)
    assert reader.drift.look(reader.moment).changed is None
    assert reader.catch_up(4) == scan(ws)
    assert reader.read == set()


@pytest.mark.parametrize("hold", [mapped, lambda path: path.open("r+b")], ids=["mapped", "open"])
def test_a_held_file_is_unsure_until_it_is_let_go(ws, hold):
    reader = Reader(ws)
    with hold(ws / "a/c/f"):
        reader.catch_up(4)
        assert reader.read == {"a/c"}
    reader.catch_up(4)
    assert reader.read == set()


def test_writers_are_found_in_other_processes_and_readers_are_not(ws):
    source = """import ctypes, mmap, os, sys
held = open("a/c/f", "ab"), open("a/c/g", "rb")
fd = os.open("a/d/f", os.O_RDWR)  # Python's own maps keep a descriptor
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), mmap.PROT_WRITE, mmap.MAP_SHARED, fd, ctypes.c_long(0))
os.close(fd)
print(flush=True)
sys.stdin.read()"""
    argv = [sys.executable, "-c", source]
    with subprocess.Popen(argv, cwd=ws, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        held = held_inodes()
    assert {path for path in FILES if (ws / path).stat().st_ino in held} == {"a/c/f", "a/d/f"}


def test_a_fork_takes_no_event_from_its_parent(reader, ws):
    (ws / "a/c/f").write_text("2")
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if reader.catch_up() == scan(ws) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert reader.drift.look(reader.moment).changed == {"a/c"}


def test_folders_that_come_and_go_are_not_remembered_for_ever(reader, ws, monkeypatch):
    monkeypatch.setattr(drift, "_MOST_REMEMBERED", 5)
    first = reader.moment
    for number in range(10):
        (ws / str(number)).mkdir()
        reader.catch_up()
        (ws / str(number)).rmdir()
        assert reader.catch_up() == scan(ws)
    assert reader.drift.look(first).changed is None


def test_a_file_system_that_can_change_unseen_is_never_vouched_for(ws, monkeypatch):
    real, remote = inotify.local_kind, (ws / "a").stat()
    monkeypatch.setattr(
        inotify, "local_kind", lambda fd: not os.path.samestat(os.fstat(fd), remote) and real(fd)
    )
    reader = Reader(ws)
    reader.catch_up(4)
    assert reader.read == {"a", "a/c", "a/d"}


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("echo 5 > /proc/sys/user/max_inotify_watches", "true"),
        ("echo 10 > /proc/sys/user/max_inotify_watches", "true"),
        ("echo 0 > /proc/sys/user/max_inotify_instances", "true"),
        ("true", "mount -t tmpfs none a/c"),
    ],
    ids=["no watches for folders", "none for files", "no inotify", "a new mount"],
)
def test_what_the_kernel_will_not_tell_is_read(ws, first, then):
    need("unshare", "mount")
    source = f"""import pathlib, subprocess
from tests.core.files.test_drift import FILES, Reader, drift, scan
drift._COST_OF_FINDING_WRITERS = 0
ws = pathlib.Path({str(ws)!r})
subprocess.run({first!r}, shell=True, check=True)
reader = Reader(ws)
reader.catch_up(6)
subprocess.run({then!r}, shell=True, check=True, cwd=ws)
for path in FILES:
    (ws / path).write_text("22")
    assert reader.catch_up() == scan(ws)"""
    done = subprocess.run(["unshare", "-Urm", sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
