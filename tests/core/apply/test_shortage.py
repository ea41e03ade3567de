"""Approval and undo of a commit, when memory, descriptors or threads run out."""

import subprocess
import sys

import pytest

from agentguard.core.apply import apply, journal
from tests.cli.sessions import AGENTGUARD
from tests.core.git.people import subjects
from tests.support import approve, git, repository, run


@pytest.fixture
def guard(ws, make_guard):
    repository(ws, {"a.txt": "one\n"})
    guard = make_guard("", "dev")
    run(guard, "echo two > a.txt; git commit -qam second")
    return guard


def check_whole(ws):
    """Returns whether the commit is there."""
    assert not list(ws.glob(".git/**/*.lock")) and git(ws, "status", "--short", "-uno") == ""
    return subjects(ws) == ["second", "start"]


def under(limit, ws, *words):
    argv = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *AGENTGUARD, "-C", ws, *words]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert done.returncode == 0 or (done.returncode == 1 and "ulimit" in done.stderr), done.stderr
    return done.returncode == 0


def test_a_small_commit_needs_little_memory(guard, ws):
    assert under("-v 100000", ws, "approve", "--digest", guard.status().digest) and check_whole(ws)
    assert under("-v 100000", ws, "undo") and not check_whole(ws)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "limit", [*(f"-n {n}" for n in range(6, 20)), *(f"-v {n}000" for n in range(28, 70, 3))]
)
def test_under_any_limit_it_works_or_says_what_is_short(guard, ws, limit):
    worked = under(limit, ws, "approve", "--digest", guard.status().digest)
    assert check_whole(ws) or not worked
    if guard.status():
        assert approve(guard).status == "ok"
    worked = under(limit, ws, "undo")
    assert not (check_whole(ws) and worked)


@pytest.mark.parametrize(
    "shortage", [MemoryError(), RuntimeError("can't start new thread")], ids=["memory", "thread"]
)
@pytest.mark.parametrize(
    ("module", "name"), [(journal.swap, "prepare"), (journal.swap, "clean"), (apply, "_settle")]
)
def test_a_shortage_that_lasts_leaves_no_lock(guard, ws, monkeypatch, shortage, module, name):
    def fail(*arguments, **keywords):
        raise shortage

    with monkeypatch.context() as patch:
        patch.setattr(module, name, fail)
        error = approve(guard).error
    assert error.code == "io_error" and check_whole(ws) == ("in place" in error.message)
    assert check_whole(ws) == (guard.status() is None)


def test_a_shortage_in_the_middle_of_an_import_is_named(guard, ws):
    program = """import sys
class Short:
    def find_spec(self, name, *rest):
        if name == "asyncio.streams":
            sys.meta_path.remove(self)
            raise MemoryError
sys.meta_path.insert(0, Short())
from agentguard.cli.entry import main
main()"""
    argv = [sys.executable, "-c", program, "-C", ws, "approve", "--digest", guard.status().digest]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1 and "out of memory" in done.stderr and "Traceback" not in done.stderr
    assert not check_whole(ws)
