"""What only the overlay can get wrong."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from agentguard.base.storage import remove_tree
from tests.support import eventually, populate

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])
BUILD = '[paths]\nscratch = ["build/"]'

_PATHS = st.sampled_from(["a", "b", "a/x", "a/y", "b/x", "a/x/z", "build", "build/o", "a/build", "a/build/o"])
_STEPS = st.one_of(
    st.builds("echo {} > {}".format, st.integers(0, 3), _PATHS),
    st.builds("mkdir -p {}".format, _PATHS),
    st.builds("rm -rf {}".format, _PATHS),
    st.builds("rm -rf {0}; mkdir {0}".format, _PATHS),
    st.builds("chmod {} {}".format, st.sampled_from(["700", "755"]), _PATHS),
    st.builds(
        "test -e {0} || ln -s /nowhere/at/all {0}".format, _PATHS.filter(lambda path: "build" not in path)
    ),
)
_LISTING = "find . -mindepth 1 ! -name build -printf '%p %y %m\\n' | sort; grep -r . . | sort; find . | sort"


@only_namespaces
@pytest.mark.slow
@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25, phases=[Phase.generate]
)
@given(st.lists(st.lists(_STEPS, min_size=1, max_size=3), min_size=1, max_size=5))
def test_commands_see_what_they_would_in_a_plain_copy(make_box, ws, tmp_path, state_dir, commands):
    plain = tmp_path / "plain"
    for folder in (ws, plain, state_dir):
        remove_tree(str(folder))
    for folder in (ws, plain):
        populate(folder, {"a/x": "old\n", "a/build/o": "old\n", "b": "old\n"})
    box = make_box(BUILD)
    for steps in [*commands, []]:
        script = f"{_LISTING}; " + "".join(f"({step}); " for step in steps) + "true"
        expected = subprocess.run(["sh", "-c", script], cwd=plain, capture_output=True, text=True, check=True)
        assert sorted(box.out(["sh", "-c", script]).splitlines()) == sorted(expected.stdout.splitlines())
    box.guard.close()


@only_namespaces
def test_odd_characters_in_the_workspace_and_state_paths(make_box, tmp_path, monkeypatch):
    from agentguard import Guard

    odd = tmp_path / "a,b:c\\d e"
    populate(odd, {"ws/file": "old"})
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(odd / "state"))
    with Guard(odd / "ws") as guard:
        guard.call("run_command", {"command": "echo new > file"})
        assert guard.call("run_command", {"command": "cat file"}).data["stdout"] == "new\n"
    assert list(odd.glob("state/**/overlay/plan/work/file"))
    assert not list(odd.glob("state/**/mirror"))


@only_namespaces
def test_a_layer_left_half_made_is_built_again(make_box, monkeypatch):
    box = make_box()
    box.write("one", "1")
    box.sh("true")
    for name in ("one", "two"):
        box.write(name, "2")
    with monkeypatch.context() as patch:
        patch.setattr("agentguard.sandbox.effects.tree.write_content", lambda fd, chunks: os.write(-1, b""))
        assert box.guard.call("run_command", {"command": "cat one"}).error.code == "io_error"
    assert box.out("cat one two") == make_box().out("cat one two") == "22"


@only_namespaces
def test_the_next_command_finds_new_files_as_the_plan_holds_them(box):
    """The layer takes a command's own files where it can, and those can carry more than a plan does."""
    box.sh("echo same > plain; echo same > twin; echo one > linked; ln linked other")
    marking = """import os
open("marked", "w").write("m"); os.setxattr("marked", "user.note", b"1"); print(os.listxattr("marked"))
open("tool", "w").write("t"); os.chmod("tool", 0o4755)"""
    assert box.python(marking).data["stdout"] == "['user.note']\n"
    assert box.python("import os; print(os.listxattr('marked'))").data["stdout"] == "[]\n"
    assert box.sh("cat plain twin linked other; stat -c %h linked; stat -c %a tool").split() == [
        *("same", "same", "one", "one"),
        *("1", "755"),
    ]


@only_namespaces
def test_the_layer_keeps_no_blocks_that_lie_past_a_files_end(box):
    source = """import ctypes, os
fd = os.open("small", os.O_WRONLY | os.O_CREAT)
ctypes.CDLL(None).fallocate(fd, 1, ctypes.c_long(0), ctypes.c_long(8 << 20)); print(os.fstat(fd).st_blocks)"""
    assert int(box.python(source).data["stdout"]) > 1000 > int(box.sh("stat -c %b small"))


@only_namespaces
def test_a_commands_own_file_is_kept_only_while_a_plan_has_its_content(make_box, state_dir):
    def kept():
        assert box.guard.gc().error is None
        return [path.read_text() for path in state_dir.glob("*/blobs/*.spare")]

    box = make_box("[effects]\nmax_bytes_written = 10")
    command = ["sh", "-c", "echo more than fits > new"]
    assert box.guard.call("run_command", {"command": command}).status == "denied"
    box.sh("echo fits > new")
    assert kept() == ["fits\n"]
    assert box.guard.reject().status == "ok" and kept() == []


@only_namespaces
@pytest.mark.parametrize("has_restarted", [False, True])
def test_a_commands_own_file_is_not_trusted_after_a_power_cut(box, state_dir, has_restarted):
    box.sh("echo whole > new")
    [spare] = state_dir.glob("*/blobs/*.spare")
    spare.write_text("")
    if has_restarted:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        spare.rename(spare.with_name(spare.name.replace(boot, "earlier")))
    assert box.sh("cat new") == ("whole\n" if has_restarted else "")


HOLDER = """import os, socket
with socket.create_server("/tmp/socket", family=socket.AF_UNIX) as server:
    print("ready", flush=True)
    (fd,) = socket.recv_fds(server.accept()[0], 1, 1)[1]
    server.accept()
    os.write(fd, b" and unreviewed")"""
SENDER = """import socket
with open("new", "w") as file, socket.socket(socket.AF_UNIX) as holder:
    file.write("reviewed")
    holder.connect("/tmp/socket")
    socket.send_fds(holder, [b"."], [file.fileno()])"""


@only_namespaces
@pytest.mark.parametrize("toml", ["", "[network]\nhost_ports = [4000]"], ids=["one loopback", "two"])
def test_a_job_that_was_sent_a_new_file_cannot_write_to_the_plans(make_box, toml):
    first = make_box(sandbox="keep_tmp = true")
    job = first.call("run_command", command=[sys.executable, "-Sc", HOLDER], background=True).data["job"]
    eventually(lambda: "ready" in first.call("check_job", job=job).data["stdout"])
    box = make_box(toml, sandbox="keep_tmp = true")
    box.python(SENDER)
    box.python("import socket; socket.socket(socket.AF_UNIX).connect('/tmp/socket')")
    assert first.call("check_job", job=job, wait_seconds=60).data["exit_code"] == 0
    assert box.sh("cat new") == "reviewed"


@only_namespaces
def test_bytecode_outlasts_a_new_source_only_where_python_would_compile_it_again(box, ws):
    def shown():
        return box.python("import sys; sys.path.insert(0, ''); import m; print(m.x)").data["stdout"]

    stamp = "touch -d 2020-01-01 m.py"
    box.sh(f"echo x=1 > m.py; {stamp}")
    assert shown() == "1\n"
    box.sh(f"echo x=22 > m.py; {stamp}")
    assert box.sh("ls __pycache__").startswith("m.") and shown() == "22\n"
    box.sh(f"echo x=33 > m.py; {stamp}")
    assert shown() == "33\n"
