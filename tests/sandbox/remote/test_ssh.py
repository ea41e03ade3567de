import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.sandbox.engines import RULES, kill_own, printed, running, sh, sleeper, started
from tests.support import eventually, populate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def engine():
    with started("ssh") as engine:
        yield engine


@pytest.fixture
def guard(make_guard, engine):
    return make_guard(RULES + engine.toml())


def held_there(engine):
    return b"".join(path.read_bytes() for path in (engine.folder / "far side's").rglob("*") if path.is_file())


def test_only_differences_travel_in_either_direction(guard, ws):
    populate(ws, {"same": "1", "edited": "1"})
    stamps = "stat -c %z same made"
    before = printed(guard, f"echo x > made; {stamps}")
    guard.call("edit_file", {"path": "edited", "old": "1", "new": "2"})
    assert printed(guard, f"{stamps}; cat edited") == before + "2"


def test_hidden_files_never_leave_and_one_that_becomes_hidden_is_taken_back(guard, make_guard, engine, ws):
    secret, later = os.urandom(8).hex().encode(), os.urandom(8).hex().encode()
    populate(ws, {".env": secret, "later": later})
    printed(guard, "true")
    assert (secret in held_there(engine), later in held_there(engine)) == (False, True)
    printed(make_guard(f'[paths]\nhidden = ["later"]\n{RULES}{engine.toml()}'), "true")
    assert later not in held_there(engine)


def test_the_remote_copy_heals(guard, ws, tmp_path):
    populate(ws, {"d/f": "1", "g": "2"})
    populate(tmp_path, {"decoy/f": "decoy"})
    there = printed(guard, "pwd").strip()
    shutil.rmtree(f"{there}/d")
    os.symlink(tmp_path / "decoy", f"{there}/d")
    populate(there, {"g": "9", "stray": ""})
    assert printed(guard, "cat d/f g; ls") == "12d\ng\n"
    assert (tmp_path / "decoy/f").read_text() == "decoy"
    shutil.rmtree(os.path.dirname(os.path.dirname(there)))
    assert printed(guard, "cat d/f g") == "12"
    assert guard.status() is None


def test_what_was_built_from_a_discarded_edit_goes_with_it(guard, ws):
    populate(ws, {"a.c": "old"})
    guard.call("edit_file", {"path": "a.c", "old": "old", "new": "new"})
    printed(guard, "mkdir __pycache__; cp a.c __pycache__/a")
    assert printed(guard, "cat __pycache__/a") == "new"
    guard.call("discard_changes", {"path": "a.c"})
    assert printed(guard, "find . -type f") == "./a.c\n"


def test_what_comes_back_is_judged_like_any_change(guard, ws, tmp_path):
    populate(tmp_path, {"decoy": "decoy"})
    result = sh(guard, f"ln -s {tmp_path}/decoy out; mkfifo pipe; head -c 3000000 /dev/zero > big; : > empty")
    assert sorted(change.path for change in result.plan.changes) == ["big", "empty", "out"]
    assert "pipe" in result.output
    assert guard.call("read_file", {"path": "out"}).error.code == "outside_workspace"
    assert printed(guard, "wc -c < big") == "3000000\n"


def test_a_host_that_sends_more_than_it_listed_is_cut_off(make_guard, engine, tmp_path, monkeypatch):
    guard = make_guard(RULES + engine.toml())
    assert sh(guard, "echo x > first").plan.total == 1
    wrapper = tmp_path / "bin/ssh"
    script = f'case "$*" in *"xargs -0 cat"*) exec yes;; esac\nexec {shutil.which("ssh")} "$@"\n'
    populate(tmp_path, {"bin/ssh": "#!/bin/sh\n" + script})
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=":")
    result = sh(guard, "echo x > second")
    assert (result.error.code, guard.status().total) == ("backend_error", 1)
    assert "more than was asked for" in result.output


def test_what_cannot_be_brought_back_does_not_fail_the_next_command(guard):
    deep = "d=$(printf %0200d 0); for n in $(seq 30); do mkdir $d; cd -P $d; done; echo x > f"
    result = sh(guard, deep)
    assert (result.error.code, "could not fetch the changes" in result.output) == ("backend_error", True)
    assert printed(guard, "ls") == ""


def test_a_host_with_another_key_is_sent_nothing(make_guard, engine, ws, tmp_path):
    marker = os.urandom(8).hex().encode()
    host = (engine.folder / "known hosts").read_text().split()[0]
    populate(ws, {"a": marker})
    populate(tmp_path, {"other": f"{host} {(engine.folder / 'user.pub').read_text()}", "empty": ""})
    for known in ("other", "empty"):
        settings = engine.toml().replace(str(engine.folder / "known hosts"), str(tmp_path / known))
        result = sh(make_guard(RULES + settings), "true")
        assert result.status == "failed"
        assert "Host key verification failed" in result.output
    assert marker not in held_there(engine)
    printed(make_guard(RULES + engine.toml()), "true")
    assert marker in held_there(engine)


def test_a_dropped_connection_keeps_nothing_and_leaves_nothing(guard, engine):
    nap = sleeper()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sh, guard, f"echo x > half; {nap}")
        eventually(lambda: running(nap))
        # For an ordinary user, sshd serves a connection with two processes.
        below = psutil.Process(engine.server.pid).children(recursive=True)
        kill_own([process for process in below if process.name().startswith("sshd")])
        result = call.result(20)
    assert (result.error.code, result.plan) == ("backend_error", None)
    assert "connection dropped" in result.output
    eventually(lambda: not running(nap))
    assert not [child for child in psutil.Process().children() if child.name() == "ssh"]
    assert printed(guard, "ls") == ""
