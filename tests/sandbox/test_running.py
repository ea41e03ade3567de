"""Scripts, devices, limits and hangs. Every load here is bounded in itself."""

import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import psutil
import pytest

from agentguard.sandbox.output import Excerpt
from tests.sandbox.conftest import PROBES
from tests.support import git, populate, repository, snapshot

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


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
        box.sh('stat -c %a "$TMPDIR"; mktemp >/dev/null; touch "$TMPDIR/a" ~/a "$XDG_CACHE_HOME/a"')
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


def test_a_timeout_asks_then_kills_every_descendant_and_keeps_the_output(box, mark):
    script = f"""echo partial; echo x > dropped
(trap '' TERM; exec setsid sleep {mark}) &
trap 'echo asked' TERM; sleep {mark} & wait"""
    result = box.run(["sh", "-c", script], timeout_seconds=2)
    assert (result.data["exit_code"], result.data["timed_out"]) == (124, True)
    assert result.data["stdout"] == "partial\nasked\n"
    assert not sleepers(mark)
    assert box.changes() == {}


def test_what_a_command_leaves_running_is_ended(box, mark):
    assert box.sh(f"setsid sleep {mark} & sleep 0.2; echo done", timeout_seconds=30) == "done\n"
    assert not sleepers(mark)


def test_cancelling_ends_the_command(box, mark):
    cancel = threading.Event()
    watcher = threading.Thread(target=lambda: (until(lambda: sleepers(mark)), cancel.set()))
    watcher.start()
    result = box.guard.call("run_command", {"command": ["sh", "-c", f"sleep {mark}"]}, cancel=cancel)
    watcher.join()
    assert result.data["stopped"] == "cancelled"
    assert not sleepers(mark)


def test_an_interrupt_ends_the_command_before_the_call_returns(box, mark, monkeypatch):
    def interrupt(meter):
        if sleepers(mark):
            raise KeyboardInterrupt

    monkeypatch.setattr("agentguard.sandbox.limits.Meter.check", interrupt)
    with pytest.raises(KeyboardInterrupt):
        box.sh(f"echo > file; sleep {mark}")
    assert not sleepers(mark)
    assert box.out("ls") == ""


def test_a_redirection_from_a_fifo_does_not_hang(box):
    assert box.run("sh -c 'mkfifo pipe' && cat < pipe", timeout_seconds=20).data["timed_out"] is False


def test_killing_agentguard_leaves_no_process_and_no_change(ws, tmp_path, local_backend, mark):
    repository(ws, {"a": "old"})
    before = snapshot(ws)
    policy = tmp_path / "policy.toml"
    policy.write_text(f'extends = ["default"]\n{PROBES}\n[sandbox]\nbackend = "{local_backend}"')
    command = [sys.executable, "-m", "agentguard", "-C", ws, "--policy", policy]
    with subprocess.Popen([*command, "run", "--", "sh", "-c", f"echo new > a; setsid sleep {mark}"]) as host:
        try:
            until(lambda: sleepers(mark))
            family = psutil.Process(host.pid).children(recursive=True)
            assert snapshot(ws) == before
        finally:
            host.kill()

    until(lambda: not any(map(alive, family)))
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
    family = until(launcher.children)
    launcher.send_signal(signal.SIGKILL)
    until(lambda: not any(map(alive, [launcher, *family])))
    assert box.sh("echo again") == "again\n"


def test_many_commands_leave_nothing_behind(box, state_dir):
    def held():
        return psutil.Process().num_fds(), len(psutil.Process().children()), threading.active_count()

    for _ in range(3):
        box.sh("true")
    before, files = held(), sum(len(found[1] + found[2]) for found in os.walk(state_dir))
    for _ in range(50):
        box.sh('touch "$TMPDIR/x"')
    assert held() == before
    assert (
        sum(len(found[1] + found[2]) for found in os.walk(state_dir)) <= files + 8
    )  # the next sandbox may be renewing its folders
    box.guard.close()
    assert held()[1] == before[1] - 1


def test_a_flood_of_output_is_stopped_in_flat_memory(make_box):
    box = make_box("[limits]\noutput_bytes = 50_000_000\nshown_bytes = 1000")
    box.sh("true")
    tracemalloc.start()
    result = box.run(["sh", "-c", "echo first; yes | head -c 5000000000"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.data["stopped"], result.data["truncated"]) == ("output_bytes", True)
    assert result.data["stdout"].startswith("first\n")
    assert len(result.data["stdout"]) < 1100
    assert peak < 5_000_000


@pytest.mark.parametrize("size", [0, 9, 10, 11, 100])
@pytest.mark.parametrize("step", [1, 7, 1000])
def test_output_keeps_its_start_and_end(size, step):
    data, capture = bytes(range(size)), Excerpt(10)
    for start in range(0, size, step):
        capture.add(data[start : start + step])
    gap = b"\n[... %d bytes left out ...]\n" % (size - 10)
    assert capture.value() == (data if size <= 10 else data[:5] + gap + data[-5:])


FORKS = """import os, time
made = 0
try:
    while made < {0}:
        if not os.fork():
            time.sleep(30)
            os._exit(0)
        made += 1
except OSError:
    pass
print(made, flush=True)
time.sleep({1})"""


def test_too_many_processes_are_stopped(make_box):
    result = make_box("[limits]\nprocesses = 10").python(FORKS.format(40, 30))
    assert result.data["stopped"] == "processes"
    assert result.data["usage"]["processes"] > 10


@only_namespaces
def test_the_kernel_bounds_forks_between_two_looks_even_for_root(make_box, monkeypatch):
    from agentguard.sandbox.launcher.linux import kernel_is_at_least

    monkeypatch.setattr("agentguard.sandbox.limits.Meter.check", lambda self: None)
    made = int(make_box("[limits]\nprocesses = 10").python(FORKS.format(400, 0)).data["stdout"])
    assert (made < 400) == (os.geteuid() != 0 or kernel_is_at_least(6, 14))


def test_too_much_memory_is_stopped_but_pages_that_forks_share_count_once(make_box):
    box = make_box("[limits]\nmemory_mb = 150")
    result = box.python("import time; held = b'x' * (250 << 20); time.sleep(30)")
    assert result.data["stopped"] == "memory_mb"
    assert result.data["usage"]["memory_mb"] > 150
    assert box.python("held = b'x' * (60 << 20)\n" + FORKS.format(5, 0.5)).data["stopped"] is None


@pytest.mark.parametrize(
    "script",
    [
        "head -c 40000000 /dev/zero > big",
        "for n in 1 2 3 4 5 6 7 8 9; do truncate -s 3M sparse$n; done",
        'cd "$TMPDIR"; head -c 40000000 /dev/zero > big',
        "mkdir __pycache__; for n in $(seq 30); do head -c 3M /dev/zero > __pycache__/$n; done; sleep 30",
        'for n in $(seq 30); do head -c 3000000 /dev/zero > "$XDG_CACHE_HOME/$n"; done; sleep 30',
    ],
    ids=["one file", "sparse", "temporary", "scratch", "cache"],
)
def test_too_much_disk_is_stopped(make_box, script):
    box = make_box("[limits]\ndisk_mb = 4")
    assert box.run(["sh", "-c", script]).data["stopped"] == "disk_mb"
    assert box.changes() == {}
    assert box.sh("ls") == ""


@only_namespaces
def test_a_tree_deeper_than_a_plan_can_hold_is_dropped(box):
    result = box.python("import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')")
    assert result.data["stopped"] == "disk_mb"
    assert box.sh("ls") == ""


@only_namespaces
def test_a_denial_comes_with_the_setting_that_lifts_it(box, ws):
    populate(ws, {"folder/file": ""})
    assert "`mirror = true`" in box.python("import os; os.rename('folder', 'other')").output
    source = (
        "from socket import *; s = socket(); s.bind(('127.0.0.1', 0)); create_connection(s.getsockname())"
    )
    assert "`network = true`" in box.python(source).output
    assert "hint:" not in box.run(["sh", "-c", "echo failed; exit 1"]).output


def test_output_that_tells_of_a_missing_network_gets_the_hint(box):
    failed = box.run(["sh", "-c", "echo 'Could not resolve host: example.org' >&2; exit 6"])
    assert "`allow` under [network]" in failed.output
    assert "hint:" not in box.run(["sh", "-c", "echo 'Could not resolve host'"]).output


def test_a_script_may_signal_its_own_group_and_a_timeout_starts_no_further_stage(box):
    assert box.out("""sh -c 'trap "" TERM; kill 0' && echo next""") == "next\n"
    assert box.run("sh -c 'exec sleep 30'; echo next", timeout_seconds=0.3).data["stdout"] == ""
