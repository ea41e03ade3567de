"""Every load here is bounded in itself."""

import os
import subprocess

import pytest

from agentguard.sandbox.local import limits

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])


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

    monkeypatch.setattr("agentguard.sandbox.local.limits.Meter.check", lambda self: None)
    made = int(make_box("[limits]\nprocesses = 10").python(FORKS.format(400, 0)).data["stdout"])
    assert (made < 400) == (os.geteuid() != 0 or kernel_is_at_least(6, 14))


def test_too_much_memory_is_stopped_but_pages_that_forks_share_count_once(make_box):
    box = make_box("[limits]\nmemory_mb = 150")
    result = box.python("import time; held = b'x' * (250 << 20); time.sleep(30)")
    assert result.data["stopped"] == "memory_mb"
    assert result.data["usage"]["memory_mb"] > 150
    shared = box.python("held = b'x' * (60 << 20)\n" + FORKS.format(5, 0.5))
    assert (shared.data["stopped"], shared.data["stdout"]) == (None, "5\n")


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
def test_too_much_disk_is_stopped(make_box, script, state_dir, monkeypatch):
    def free(folder):
        """As on a disk of its own: what other tests free meanwhile would hide what the command takes."""
        used = subprocess.run(["du", "-sB1", state_dir], capture_output=True).stdout.split()[0]
        return real_free - int(used)

    real_free = limits._free(str(state_dir))
    monkeypatch.setattr(limits, "_free", free)
    box = make_box("[limits]\ndisk_mb = 4")
    assert box.run(["sh", "-c", script]).data["stopped"] == "disk_mb"
    assert box.changes() == {}
    assert box.sh("ls") == ""


@pytest.mark.sweep(1)
@pytest.mark.parametrize("depth", [140, 2500])
def test_what_lies_deeper_than_a_plan_can_hold_is_left_out_and_named(box, depth):
    result = box.python(f"import os\nopen('top', 'w')\nfor _ in range({depth}): os.mkdir('d'); os.chdir('d')")
    assert (result.data["exit_code"], result.data["stopped"]) == (0, None)
    assert "the path is more than 128 folders deep" in result.output
    assert box.sh("ls; find d | wc -l").split() == ["d", "top", "129"]


def test_a_command_whose_changes_are_dropped_for_their_size_does_not_exit_0(make_box):
    box = make_box("[limits]\ndisk_mb = 4")
    result = box.python("for name in 'abc': open(name, 'w').truncate(3 << 20)")
    assert (result.data["exit_code"], result.data["stopped"]) == (137, "disk_mb")
    assert box.sh("ls") == ""
