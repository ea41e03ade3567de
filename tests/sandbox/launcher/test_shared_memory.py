"""Semaphores and shared memory work, and are the command's own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import populate

only_landlock = pytest.mark.parametrize("local_backend", ["landlock"])
POOL = """
import concurrent.futures, multiprocessing, sys
from multiprocessing import shared_memory

def fill(name, lock, value):
    with lock:
        memory = shared_memory.SharedMemory(name)
        memory.buf[0] = value.value

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(2) as pool, concurrent.futures.ProcessPoolExecutor(2, context) as executor:
        print(pool.map(abs, [-1, -2]), list(executor.map(abs, [-3])))
    memory = shared_memory.SharedMemory(create=True, size=1)
    lock, value = context.Lock(), context.Value("i", 7)
    child = context.Process(target=fill, args=(memory.name, lock, value))
    child.start()
    child.join()
    print(memory.buf[0])
    memory.unlink()
"""


@pytest.fixture
def decoy():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        Path(file.name).write_text("decoy")
        yield Path(file.name)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pools_work(box, ws, method):
    populate(ws, {"pool.py": POOL})
    assert box.out([sys.executable, "-S", "pool.py", method]) == "[1, 2] [3]\n7\n"


def test_the_hosts_shared_memory_is_out_of_reach_and_ours_does_not_last(box, decoy):
    source = f"""import _posixshmem as shm, os
for act in (lambda: shm.shm_open("/{decoy.name}", os.O_RDWR),
            lambda: shm.shm_open("/{decoy.name}", os.O_RDONLY),
            lambda: open("{decoy}"), lambda: open("/dev/shm/./{decoy.name}", "r+")):
    try:
        act()
        print("reached")
    except OSError:
        print("refused")"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True).split() == 4 * ["reached"]
    assert box.python(source).data["stdout"].split() == 4 * ["refused"]
    own = f"""import _posixshmem as shm, os
os.write(shm.shm_open("/{decoy.name}", os.O_RDWR | os.O_CREAT | os.O_EXCL), b"ours")
print(os.read(shm.shm_open("/{decoy.name}", os.O_RDONLY), 9))"""
    for ending in ("", f"\nshm.shm_unlink('/{decoy.name}')"):
        assert box.python(own + ending).data["stdout"] == "b'ours'\n"
    assert decoy.read_text() == "decoy"


@only_landlock
def test_the_supervisor_acts_on_nothing_outside_the_commands_shared_memory(box, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("decoy")
    source = f"""import os
private = os.path.dirname(os.environ["HOME"]) + "/shm"
assert os.path.isdir(private)
os.open("/dev/shm/own", os.O_RDWR | os.O_CREAT)
for act in (
    lambda: os.open("/dev/shm/{"../" * 30}{outside}", os.O_RDWR),
    lambda: os.unlink("/dev/shm/{"../" * 30}{outside}"),
    lambda: os.link("{outside}", "/dev/shm/linked"),
    lambda: os.link("/dev/shm/own", "{outside}2"),
    lambda: os.symlink("{outside}", private + "/planted"),
    lambda: os.rename(private, private + "2"),
):
    try:
        act()
    except OSError:
        print("refused")"""
    assert box.python(source).data["stdout"].split() == 6 * ["refused"]
    assert (outside.read_text(), outside.stat().st_nlink, os.path.exists(f"{outside}2")) == (
        "decoy",
        1,
        False,
    )


@only_landlock
@pytest.mark.parametrize("command", ["echo > {}", sys.executable + ' -Sc \'open("{}", "w")\''])
def test_a_literal_tmp_fails_with_a_hint_that_says_why(box, command):
    with tempfile.NamedTemporaryFile(dir="/tmp") as decoy:
        result = box.run(["sh", "-c", command.format(decoy.name)])
    assert "use $TMPDIR. /tmp holds other programs' files" in result.output


@pytest.mark.sweep(1)
@pytest.mark.slow
def test_a_command_that_is_told_to_stop_can_still_remove_its_files(box):
    source = """import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: (os.unlink("partial"), print("tidied", flush=True), os._exit(1)))
open("partial", "w").close()
time.sleep(60)"""
    result = box.guard.call(
        "run_command", {"command": [sys.executable, "-Sc", source], "timeout_seconds": 1.5}
    )
    assert result.data["stdout"] == "tidied\n"


@pytest.mark.sweep(1)
@pytest.mark.slow
def test_a_command_that_is_told_to_stop_is_told_once(box):
    source = """import signal, time
signal.signal(signal.SIGTERM, lambda *_: print("told", flush=True))
time.sleep(60)"""
    result = box.guard.call("run_command", {"command": [sys.executable, "-Sc", source], "timeout_seconds": 2})
    assert result.data["stdout"] == "told\n"
