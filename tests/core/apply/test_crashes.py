"""Fail each I/O call of apply and undo in turn."""

import errno
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from agentguard import Guard
from agentguard.base.storage import remove_tree
from agentguard.core.apply import swap
from agentguard.core.files import syscalls, writers
from agentguard.core.log.verify import verify
from tests.support import PYTHON, approve, logged, populate, script, session_of, snapshot, write

EVERY_KIND = """
import os, shutil
open("edited", "w").write("new")
os.chmod("mode", 0o755)
os.remove("link"); os.symlink("mode", "link")
os.remove("to-folder"); os.mkdir("to-folder"); open("to-folder/in", "w").write("x")
shutil.rmtree("to-file"); open("to-file", "w").write("y")
os.mkdir("empty"); os.rmdir("gone"); os.chmod("folder", 0o700)
os.chmod("fixed", 0o755); open("fixed/in", "w").write("z"); os.chmod("fixed", 0o555); os.chmod("empty", 0o555)
"""
CALLS = {
    os: "open read pread write fsync rename replace mkdir rmdir unlink symlink fchmod ftruncate",
    syscalls: "openat2 exchange rename_to_new sync_filesystem",
}
NEED_SPACE = {"write", "mkdir", "symlink", "fsync"}


@pytest.fixture
def site(monkeypatch):
    """In memory where that is possible: the cases differ in what they call, not in what reaches the disk."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        live = Path(folder, "live")
        files = ["edited", "mode", "to-folder", "to-file/in"]
        populate(
            live,
            {**{f"ws/{name}": name for name in files}, "policy.toml": f'extends = ["default"]\n{PYTHON}'},
        )
        (live / "ws/link").symlink_to("edited")
        (live / "ws/gone").mkdir()
        (live / "ws/folder").mkdir()
        (live / "ws/fixed").mkdir(0o555)
        monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(live / "state"))
        with Guard(live / "ws", live / "policy.toml") as guard:
            assert script(guard, EVERY_KIND).status == "pending"
            shutil.rmtree(f"{session_of(guard).plan.folder}/sandbox", ignore_errors=True)
        yield live


def fail_at(number, fault, patch):
    """Returns a list that is filled once the fault has struck."""
    counter, struck = itertools.count(), []

    def wrap(name, real):
        def call(*arguments, **keywords):
            counted = fault != "full disk" or name in NEED_SPACE
            if counted and (next(counter) == number or (struck and fault == "full disk")):
                struck.append(name)
                if fault == "kill":
                    if name == "write":
                        real(arguments[0], bytes(arguments[1])[: len(arguments[1]) // 2])
                    os._exit(9)
                if fault == "no memory":
                    raise MemoryError
                code = errno.ENOSPC if fault == "full disk" else errno.EIO
                raise OSError(code, os.strerror(code))
            return real(*arguments, **keywords)

        return call

    for module, names in CALLS.items():
        for name in names.split():
            patch.setattr(module, name, wrap(name, getattr(module, name)))
    return struck


def attempt(live, operation, number, fault):
    """Returns whether the fault struck, and the status that was reported."""
    with pytest.MonkeyPatch.context() as patch, Guard(live / "ws", "default") as guard:
        plan = guard.status()
        struck = fail_at(number, fault, patch)
        guard._session.workspace.root._open = syscalls.openat2  # it was chosen before the patch
        result = guard.approve(plan.digest) if operation == "apply" else guard.undo()
        patch.undo()
        return bool(struck), result.status


def attempt_and_die(live, operation, number):
    if not (pid := os.fork()):
        try:
            attempt(live, operation, number, "kill")
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, 9)
    return status == 9, "failed" if status else "ok"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("operation", "fault", "exchange"),
    [
        *itertools.product(["apply", "undo"], ["error", "full disk", "no memory", "kill"], [True]),
        ("apply", "kill", False),
    ],
)
def test_any_fault_leaves_the_old_tree_or_the_new(site, monkeypatch, operation, fault, exchange):
    if not exchange:
        monkeypatch.setattr(syscalls, "_renameat2", lambda *arguments: False)
    saved = site.parent / "saved"

    def start_over():
        remove_tree(str(site))
        shutil.copytree(saved, site, symlinks=True)

    if operation == "undo":
        assert attempt(site, "apply", -1, "error") == (False, "ok")
    shutil.copytree(site, saved, symlinks=True)
    old = snapshot(site / "ws")
    assert attempt(site, operation, -1, "error") == (False, "ok")
    new = snapshot(site / "ws")
    outcomes = set()
    for number in itertools.count():
        start_over()
        struck, status = (
            attempt_and_die(site, operation, number)
            if fault == "kill"
            else attempt(site, operation, number, fault)
        )
        if not struck:
            break
        with Guard(site / "ws", "default") as guard:
            assert guard.call("list_files").status == "ok"
            now = snapshot(site / "ws")
            assert now == new if status == "ok" else now in (old, new), number
            assert verify(f"{session_of(guard).state}/audit").fault is None, number
            assert bool(logged(guard, "plan_applied" if operation == "apply" else "plan_undone")) == (
                now == new
            )
            outcomes.add(now == new)
            # Nothing is lost either way: the job can be done again, or taken back.
            if now == old:
                assert (approve(guard) if operation == "apply" else guard.undo()).status == "ok", number
            else:
                assert guard.status() is None, number
                assert guard.undo(redo=operation == "undo").status == "ok", number
            assert snapshot(site / "ws") == (new if now == old else old), number
    assert outcomes == {False, True}


def test_a_save_in_the_instant_before_the_swap_wins(ws, guard, monkeypatch):
    populate(ws, {"a": "old", "b": "old"})
    write(guard, "a", "agent")
    write(guard, "b", "agent")
    forward = swap.forward

    def save_first(workspace, step):
        if step.change.path == "b":
            (ws / "b").write_text("person")
        return forward(workspace, step)

    monkeypatch.setattr(swap, "forward", save_first)
    assert approve(guard).status == "conflict"
    assert {name: content for name, (_, content) in snapshot(ws).items()} == {"a": b"old", "b": b"person"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_recovery_keeps_a_save_made_after_the_crash(ws, make_guard):
    populate(ws, {"a": "old", "b": "old", "c": "old"})
    guard = make_guard()
    for name in "abc":
        write(guard, name, "agent")
    if not (pid := os.fork()):
        forward = swap.forward
        swap.forward = lambda workspace, step: (
            os._exit(9) if step.change.path == "c" else forward(workspace, step)
        )
        try:
            approve(make_guard())
        finally:  # or a child that fails would go on to run the other tests
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
    assert (ws / "a").read_text() == (ws / "b").read_text() == "agent"
    (ws / "a").write_text("person")
    assert make_guard().status().conflicts == ["a"]
    assert {name: it[1] for name, it in snapshot(ws).items()} == {"a": b"person", "b": b"old", "c": b"old"}


@pytest.mark.parametrize("others", [0, 40])
def test_a_write_through_an_unseen_descriptor_is_kept(ws, guard, monkeypatch, others):
    for name in ["a", *map(str, range(others))]:
        populate(ws, {name: "old"})
        os.utime(ws / name, (1e9, 1e9))
        write(guard, name, "agent")
    clean = swap.clean
    monkeypatch.setattr(writers, "LINUX", False)  # as for a writer that the kernel does not tell of
    with open(ws / "a", "ab", buffering=0) as editor:

        def write_first(workspace, step):
            if step.change.path == "a":
                editor.write(b" and more")
            return clean(workspace, step)

        monkeypatch.setattr(swap, "clean", write_first)
        assert approve(guard).status == "ok"
    (kept,) = ws.glob("a.saved-*")
    assert kept.read_text() == "old and more"
    assert len(snapshot(ws)) == others + 2
    assert kept.name in guard.call("list_files").notices[0]


def test_damaged_stored_content_is_never_applied(ws, guard):
    write(guard, "a", "reviewed")
    digest = guard.status().digest
    (blob,) = Path(session_of(guard).workspace.blobs.folder).iterdir()
    blob.write_text("tampered")
    assert guard.approve(digest).error.code == "invalid_state"
    assert not snapshot(ws)
