"""Scripts, devices and hangs."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.sandbox.conftest import PROBES
from tests.support import eventually, git, populate, repository, snapshot


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def sleepers(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", mark]]


@pytest.fixture
def mark():
    """A length of sleep that no other process has."""
    return f"60.{int.from_bytes(os.urandom(4))}"


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    "script",
    [
        "cat words | sort | head -n 1",
        "cat missing || echo second && echo third; echo last",
        "cat missing && echo never",
        "cat missing 2>&1 | wc -l",
        "cat missing words > out 2>&1; wc -l < out",
        "cat missing 2>&1 > /dev/null | wc -l",
        "echo one > out; echo two >> out; cat out",
        "cd sub && cat inner && cd .. && cat words",
        "cat missing | wc -l",
        "cat big | head -c 3",
    ],
)
def test_a_script_does_what_sh_would(box, ws, script):
    populate(ws, {"words": "b\na\n", "sub/inner": "inner\n", "big": "x" * 500_000})
    ours = box.run(script).data
    theirs = subprocess.run(["sh", "-c", script], cwd=ws, capture_output=True, text=True, check=False)
    assert (ours["exit_code"], ours["stdout"]) == (theirs.returncode, theirs.stdout)
    assert bool(ours["stderr"]) == bool(theirs.stderr)


def test_a_missing_program_and_a_signal_have_the_usual_statuses(make_box):
    box = make_box('[commands.not-installed]\ndecision = "allow"')
    missing = box.run("not-installed").data
    assert (missing["exit_code"], missing["stderr"]) == (127, "not-installed: command not found\n")
    assert box.run(["sh", "-c", "kill -TERM $$"]).data["exit_code"] == 143


def test_temporary_and_home_folders_are_private_and_the_cache_lasts(box, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/does/not/exist")
    assert (
        box.sh('stat -L -c %a "$TMPDIR"; mktemp >/dev/null; touch "$TMPDIR/a" ~/a "$XDG_CACHE_HOME/a"')
        == "700\n"
    )
    assert (
        box.sh('for d in "$TMPDIR" ~ "$XDG_CACHE_HOME"; do test -e "$d/a" && echo 1 || echo 0; done')
        == "0\n0\n1\n"
    )
    assert box.changes() == {}


@pytest.mark.parametrize("read_only", ["true", "false"])
def test_the_standard_devices_work(make_box, read_only):
    box = make_box(f'[commands.dash]\ndecision = "allow"\nany_args = true\nread_only = {read_only}')
    script = (
        "echo x >/dev/null; head -c3 /dev/zero | wc -c; head -c2 /dev/urandom | wc -c; echo y >/dev/stdout"
    )
    assert box.out(["dash", "-ec", script]) == "3\n2\ny\n"


def test_standard_input_is_the_null_device(box):
    assert box.out("cat", timeout_seconds=20) == ""
    assert box.sh("readlink /proc/self/fd/0") == "/dev/null\n"


def test_git_waits_for_no_pager_or_editor(box, ws):
    repository(ws, {"a": ""})
    git(ws, "config", "core.pager", "sleep 60")
    git(ws, "config", "core.editor", "sleep 60;:")
    assert "start" in box.sh("git --paginate log", timeout_seconds=20)
    assert "empty commit message" in box.sh("git commit --allow-empty 2>&1 || true", timeout_seconds=20)


@pytest.mark.sweep(1)
@pytest.mark.slow
def test_a_timeout_asks_then_kills_every_descendant_and_keeps_the_output(box, mark):
    script = f"""echo partial; echo x > kept
(trap '' TERM; exec setsid sleep {mark}) &
trap 'echo asked' TERM; sleep {mark} & wait"""
    with ThreadPoolExecutor() as pool:
        call = pool.submit(box.run, ["sh", "-c", script], timeout_seconds=2)
        eventually(lambda: len(sleepers(mark)) == 2)
    result = call.result()
    assert (result.data["exit_code"], result.data["timed_out"]) == (124, True)
    assert result.data["stdout"] == "partial\nasked\n"
    assert not sleepers(mark)
    assert list(box.changes()) == ["kept"]


def test_what_a_command_leaves_running_is_ended(box, mark):
    script = f"mkfifo $TMPDIR/up; setsid sh -c ': > $TMPDIR/up; exec sleep {mark}' & cat $TMPDIR/up"
    assert box.sh(f"{script}; kill -0 $!; echo done", timeout_seconds=30) == "done\n"
    assert not sleepers(mark)


def test_cancelling_ends_the_command(box, mark):
    cancel = threading.Event()
    watcher = threading.Thread(target=lambda: (eventually(lambda: sleepers(mark)), cancel.set()))
    watcher.start()
    result = box.guard.call("run_command", {"command": ["sh", "-c", f"sleep {mark}"]}, cancel=cancel)
    watcher.join()
    assert result.data["stopped"] == "cancelled"
    assert not sleepers(mark)


def test_an_interrupt_ends_the_command_before_the_call_returns(box, mark, monkeypatch):
    def interrupt(meter):
        if sleepers(mark):
            raise KeyboardInterrupt

    monkeypatch.setattr("agentguard.sandbox.local.limits.Meter.check", interrupt)
    with pytest.raises(KeyboardInterrupt):
        box.sh(f"echo > file; sleep {mark}")
    assert not sleepers(mark)
    assert box.out("ls") == "file\n"


def test_a_redirection_from_a_fifo_does_not_hang(box):
    result = box.run("sh -c 'mkfifo pipe' && cat < pipe && echo read", timeout_seconds=20)
    assert (result.data["timed_out"], result.data["stdout"]) == (False, "read\n")


@pytest.mark.slow
def test_killing_agentguard_leaves_no_process_and_no_change(ws, tmp_path, local_backend, mark):
    repository(ws, {"a": "old"})
    before = snapshot(ws)
    policy = tmp_path / "policy.toml"
    policy.write_text(f'extends = ["default"]\n{PROBES}\n[sandbox]\nbackend = "{local_backend}"')
    command = [sys.executable, "-m", "agentguard", "-C", ws, "--policy", policy]
    with subprocess.Popen([*command, "run", "--", "sh", "-c", f"echo new > a; setsid sleep {mark}"]) as host:
        try:
            eventually(lambda: sleepers(mark))
            family = psutil.Process(host.pid).children(recursive=True)
            assert snapshot(ws) == before
        finally:
            host.kill()

    eventually(lambda: not any(map(alive, family)))
    assert snapshot(ws) == before
    assert subprocess.check_output([*command, "run", "--", "cat", "a"], text=True).count("old") == 1


def test_the_launcher_outlives_the_thread_that_started_it_and_is_replaced_if_killed(box):
    before = set(psutil.Process().children())
    thread = threading.Thread(target=box.sh, args=("true",))
    thread.start()
    thread.join()
    (launcher,) = set(psutil.Process().children()) - before
    box.sh("true")
    assert set(psutil.Process().children()) - before == {launcher}
    family = eventually(launcher.children)
    launcher.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(alive, [launcher, *family])))
    assert box.sh("echo again") == "again\n"


@pytest.mark.sweep(1)
def test_many_commands_leave_nothing_behind(box, state_dir):
    def held():
        return psutil.Process().num_fds(), len(psutil.Process().children()), threading.active_count()

    for _ in range(3):
        box.sh("true")
    before, files = held(), sum(len(found[1] + found[2]) for found in os.walk(state_dir))
    for _ in range(50):
        assert box.sh('echo x > "$TMPDIR/x"; cat "$TMPDIR/x"') == "x\n"
    assert held() == before
    assert (
        sum(len(found[1] + found[2]) for found in os.walk(state_dir)) <= files + 8
    )  # the next sandbox may be renewing its folders
    box.guard.close()
    assert held()[1] == before[1] - 1


def test_a_script_may_signal_its_own_group_and_a_timeout_starts_no_further_stage(box):
    assert box.out("""sh -c 'trap "" TERM; kill 0' && echo next""") == "next\n"
    assert box.out("sh -c 'exec sleep 0'; echo next") == "next\n"
    result = box.run("sh -c 'exec sleep 30'; echo next", timeout_seconds=0.3)
    assert (result.data["timed_out"], result.data["stdout"]) == (True, "")
