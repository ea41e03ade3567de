"""A file that a process has open for writing is neither replaced nor deleted."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from agentguard.core.apply import swap
from agentguard.core.files import writers
from tests.cli.sessions import agentguard
from tests.support import PYTHON, approve, eventually, populate, script, snapshot, write

MAP = """
import ctypes, mmap, os
fd = os.open("app.log", os.O_RDWR)
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
os.close(fd)
"""
APPEND = "log = open('app.log', 'a', buffering=1)"
DATABASE = """
import sqlite3
db = sqlite3.connect("dev.db", isolation_level=None)
db.executescript("pragma journal_mode = wal; create table t (n); insert into t values (1)")
"""


class Program:
    """Runs on the host, and carries out each piece of code that it is sent."""

    def __init__(self, process):
        self.process = process

    def do(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"

    def end(self):
        self.process.communicate()


@pytest.fixture
def start(ws):
    loop = "import json, sys\nfor line in sys.stdin: exec(json.loads(line)); print('done', flush=True)"
    with ExitStack() as stack:

        def start(code):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            program = Program(
                stack.enter_context(subprocess.Popen([sys.executable, "-c", loop], cwd=ws, **pipes))
            )
            program.do(code)
            return program

        populate(ws, {"app.log": "one\n"})
        yield start


@pytest.fixture(params=["lease", "proc alone"])
def detection(request, monkeypatch):
    if request.param == "proc alone":
        monkeypatch.setattr(writers, "_is_held", lambda disk, path: None)


def test_a_database_keeps_its_later_rows_and_the_rest_of_the_plan_lands(ws, make_guard, start):
    server, guard = start(DATABASE), make_guard(PYTHON)
    name = f"(pid {server.process.pid})"
    write(guard, "app.py", "fixed\n")
    result = script(
        guard, "import sqlite3; print(sqlite3.connect('dev.db').execute('select * from t').fetchall())"
    )
    assert result.data["stdout"] == "[(1,)]\n" and name in result.output
    held = json.loads(agentguard("-C", ws, "status", "--json").output)["held_open"]
    assert sorted(held) == ["dev.db", "dev.db-shm", "dev.db-wal"] and name in held["dev.db"]
    assert re.search(rf"! .*{re.escape(name)}.*: dev.db, dev.db-shm, dev.db-wal\n", guard.diff())
    before = snapshot(ws)
    refusal = approve(guard).error
    assert refusal.code == "file_in_use" and name in refusal.message and snapshot(ws) == before
    server.do("db.execute('insert into t values (2)')")
    assert approve(guard).error == refusal
    assert agentguard("-C", ws, *shlex.split(refusal.hint.split("`")[1])[1:]).exit_code == 0
    assert approve(guard).data["paths"] == ["app.py"]
    server.do("db.execute('insert into t values (3)')")
    server.end()
    with closing(sqlite3.connect(ws / "dev.db")) as db:
        assert db.execute("select n from t").fetchall() == [(1,), (2,), (3,)]


@pytest.mark.parametrize("holding", [APPEND, MAP], ids=["descriptor", "map"])
@pytest.mark.parametrize("change", ["os.truncate('app.log', 1)", "os.remove('app.log')"])
def test_approval_waits_until_the_writer_has_ended(make_guard, start, detection, holding, change):
    guard, logger = make_guard(PYTHON), start(holding)
    script(guard, f"import os; {change}")
    refusal = approve(guard).error
    assert refusal.code == "file_in_use" and f"(pid {logger.process.pid})" in refusal.message
    logger.end()
    assert approve(guard).status == "ok"


@pytest.mark.parametrize("redo", [False, True])
def test_undo_and_redo_leave_a_log_that_is_being_appended_to(ws, guard, start, redo):
    write(guard, "app.log", "two\n")
    approve(guard)
    if redo:
        guard.undo()
    logger = start(APPEND)
    assert guard.undo(redo=redo).error.code == "file_in_use"
    logger.do("log.write('later\\n')")
    assert (ws / "app.log").read_text().endswith("later\n")


def test_the_policy_leaves_it_pending(ws, make_guard, start):
    guard, logger = make_guard('[approvals]\nwrite = "allow"'), start(APPEND)
    result = write(guard, "app.log", "")
    assert result.status == "pending" and f"(pid {logger.process.pid})" in result.output
    logger.do("log.write('two\\n')")
    assert (ws / "app.log").read_text() == "one\ntwo\n"


def test_a_file_that_is_opened_during_the_apply_is_put_back(ws, guard, start, detection, monkeypatch):
    logger, forward = start(""), swap.forward
    write(guard, "app.log", "")
    write(guard, "new", "")
    monkeypatch.setattr(
        swap, "forward", lambda *step: logger.do(f"if 'log' not in dir(): {APPEND}") or forward(*step)
    )
    assert approve(guard).error.code == "file_in_use"
    logger.do("log.write('two\\n')")
    assert {name: content for name, (_, content) in snapshot(ws).items()} == {"app.log": b"one\ntwo\n"}


def test_a_writer_that_proc_does_not_show_counts(guard, start, monkeypatch):
    start(APPEND)
    monkeypatch.setattr(writers, "_holds", list)
    write(guard, "app.log", "")
    assert approve(guard).error.code == "file_in_use"


def test_a_reader_does_not_count(guard, start, detection):
    start("import mmap; log = open('app.log'); seen = mmap.mmap(log.fileno(), 0, prot=mmap.PROT_READ)")
    write(guard, "app.log", "")
    assert not guard.status().held_open and approve(guard).status == "ok"


def test_a_job_in_the_sandbox_does_not_count(make_guard, start, detection):
    worker, guard = make_guard(PYTHON, plan="worker"), make_guard(PYTHON)
    code = f"{MAP}\n{APPEND}; print('holding', flush=True); import time; time.sleep(300)"
    started = script(worker, code, background=True)
    eventually(
        lambda: "holding" in started.output + worker.call("check_job", {"job": started.data["job"]}).output
    )
    write(guard, "app.log", "")
    assert approve(guard).status == "ok"
