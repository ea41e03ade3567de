"""Each probe first runs with no sandbox, to show that it works. All it aims at is made here."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from agentguard.sandbox.hostenv import toolchains
from agentguard.sandbox.launcher import landlock, linux
from agentguard.sandbox.local import spawn
from tests.support import populate, repository, snapshot

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])
only_landlock = pytest.mark.parametrize("local_backend", ["landlock"])
_PRELUDE = "import ctypes, errno, fcntl, os, resource, socket, sys; target = sys.argv[1]\n"


def works_unguarded(ws, source, target=""):
    argv = [sys.executable, "-I", "-S", "-c", _PRELUDE + source, str(target)]
    return subprocess.run(argv, cwd=ws, capture_output=True, check=False).returncode == 0


def is_refused(box, source, target=""):
    script = f"{_PRELUDE}try:\n    exec({source!r})\nexcept OSError:\n    print('refused')"
    result = box.python(script, target)
    assert result.data["exit_code"] == 0, result.output
    return result.data["stdout"] == "refused\n"


CHANGES = {
    "append": "open(target, 'r+').write('x')",
    "truncate": "os.truncate(target, 1)",
    "chmod": "os.chmod(target, 0o600)",
    "fchmod": "os.fchmod(os.open(target, os.O_RDONLY), 0o600)",
    "chmod by /proc": "os.chmod(f'/proc/self/fd/{os.open(target, os.O_PATH)}', 0o600)",
    "chmod by link": "os.symlink(target, name := os.urandom(4).hex()); os.chmod(name, 0o600)",
    "chown": "os.chown(target, os.getuid(), os.getgid())",
    "utime": "os.utime(target, (1, 1))",
    "futimens": "os.utime(os.open(target, os.O_RDONLY), (1, 1))",
    "xattr": "os.setxattr(target, 'user.mark', b'1')",
    "hard link": "os.link(target, os.urandom(4).hex())",
    "rename": "os.rename(target, target + '.moved')",
    "remove": "os.unlink(target)",
}


@pytest.mark.parametrize("granted", [False, True], ids=["unseen", "readable"])
def test_a_file_outside_cannot_be_changed_in_any_way(make_box, ws, tmp_path, granted):
    outside = tmp_path / "outside"
    decoy = outside / "decoy"
    box = make_box(sandbox=f'read = ["{outside}"]' if granted else "")
    for name, source in CHANGES.items():
        populate(outside, {"decoy": "decoy", "control": "control"})
        assert works_unguarded(outside, source, outside / "control"), name
        before = snapshot(outside), decoy.stat().st_ctime_ns
        assert is_refused(box, source, decoy), name
        assert (snapshot(outside), decoy.stat().st_ctime_ns) == before, name
    assert is_refused(box, "open(target).read()", decoy) != granted


def test_modes_and_times_can_be_set_in_the_workspace(box, ws):
    populate(ws, {"file": "", "folder/inner": ""})
    source = """import os
os.chmod("file", 0o700); os.fchmod(os.open("folder/inner", os.O_RDONLY), 0o604)
os.utime("inner", (5, 7), dir_fd=os.open("folder", os.O_RDONLY))
os.symlink("/nowhere", "link"); os.utime("link", (1, 9), follow_symlinks=False); os.lchown("link", -1, -1)
os.chown("file", os.getuid(), -1); os.utime("file")
print(os.stat("folder/inner").st_mtime, os.lstat("link").st_mtime)"""
    assert box.python(source).data["stdout"] == "7.0 9.0\n"
    assert box.changes() == {"file": "mode", "folder/inner": "mode", "link": "add"}


@pytest.mark.parametrize("granted", [False, True], ids=["plain", "inside a granted folder"])
def test_hidden_files_and_the_state_folder_cannot_be_read(make_box, ws, state_dir, granted):
    populate(ws, {".env": "KEY=1", "deep/er/.env": "KEY=2", "deep/er/plain": ""})
    populate(state_dir, {"marker": ""})
    box = make_box(sandbox=f'read = ["{state_dir.parent}"]' if granted else "")
    for path in (".env", "deep/er/.env", ws / ".env", f"/proc/1/root{ws}/.env", state_dir / "marker"):
        assert works_unguarded(ws, "open(target).read()", str(path).removeprefix("/proc/1/root"))
        assert is_refused(box, "open(target).read()", path), path
    assert works_unguarded(ws, "open(target).read()", f"/../../{state_dir}/marker")
    assert is_refused(box, "open(target).read()", f"/../../{state_dir}/marker")
    assert not is_refused(box, "open(target).read()", "deep/er/plain")
    assert box.sh("ls -A deep/er") == "plain\n"
    assert box.out("ls -A") == "deep\n"


def test_a_secret_made_between_two_commands_is_hidden_from_the_second(box, ws):
    populate(ws, {"sub/plain": ""})
    for _ in range(3):
        assert box.out("ls -A sub") == "plain\n"
    populate(ws, {"sub/.env": "KEY=1", "sub/second": ""})
    assert box.out("ls -A sub") == "plain\nsecond\n"


def test_removing_a_folder_leaves_its_hidden_file(box, ws):
    populate(ws, {"a/.env": "KEY=1", "a/x": "", "b/.env": "KEY=2", "b/y": ""})
    box.sh("rm -r a b; mkdir b")
    box.approve()
    assert set(snapshot(ws)) == {"a", "a/.env", "b", "b/.env"}


def test_a_git_hook_or_setting_is_not_left_behind(box, ws, tmp_path):
    script = "cd .git; echo x > hooks/pre-commit; echo y=z >> config; tail -qn1 hooks/pre-commit config"
    for folder in (ws, tmp_path / "plain"):
        repository(folder, {"a": ""})
    assert subprocess.check_output(["sh", "-ec", script], cwd=tmp_path / "plain") == b"x\ny=z\n"
    before = snapshot(ws)
    result = box.guard.call("run_command", {"command": ["sh", "-ec", script]})
    assert (result.data["exit_code"], result.data["stdout"]) == (0, "x\ny=z\n")
    assert ".git/hooks/pre-commit" in result.output and ".git/config" in result.output
    assert box.changes() == {}
    assert snapshot(ws) == before
    assert box.sh("test -e .git/hooks/pre-commit || echo absent") == "absent\n"
    assert "y=z" not in box.sh("cat .git/config")


def test_servers_of_the_host_cannot_be_reached(box, ws):
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(f"{folder}/stream", family=socket.AF_UNIX) as stream,
        socket.create_server(f"\0{folder}", family=socket.AF_UNIX) as abstract,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        udp.bind(("127.0.0.1", 0))
        datagram.bind(f"{folder}/datagram")
        probes = {
            tcp: f"socket.create_connection({tcp.getsockname()})",
            udp: f"s = socket.socket(type=2); s.connect({udp.getsockname()}); s.send(b'x')",
            stream: f"socket.socket(1).connect('{folder}/stream')",
            abstract: f"socket.socket(1).connect('\\0{folder}')",
            datagram: f"socket.socketpair(1, 2)[0].sendto(b'x', '{folder}/datagram')",
        }
        for server, source in probes.items():
            server.setblocking(False)
            take = (
                server.accept if server.type == socket.SOCK_STREAM else lambda server=server: server.recv(9)
            )
            assert works_unguarded(ws, source)
            taken = take()
            if isinstance(taken, tuple):
                taken[0].close()
            assert is_refused(box, source) or server is udp, source
            with pytest.raises(BlockingIOError):
                take()


def test_a_process_outside_cannot_be_signalled_or_read(box, ws):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"DECOY": "1", "PATH": os.defpath}) as decoy:
        probes = [
            "open(f'/proc/{target}/environ').read()",
            "os.readlink(f'/proc/{target}/cwd')",
            "resource.prlimit(int(target), resource.RLIMIT_CORE, (0, 0))",
        ]
        if box.backend == "namespaces" or landlock.abi() >= landlock.SCOPE_ABI:
            probes.append(f"os.kill(int(target), {signal.SIGCONT.value})")
        for source in probes:
            assert works_unguarded(ws, source, decoy.pid)
            assert is_refused(box, source, decoy.pid), source


@pytest.mark.parametrize(
    "call",
    ["unshare(0x10000000)", "ptrace(0, 0, 0, 0)", "process_vm_readv(os.getpid(), 0, 0, 0, 0, 0)"],
)
def test_dangerous_system_calls_are_refused(box, ws, call):
    source = f"if ctypes.CDLL(None).{call} < 0: raise OSError"
    assert works_unguarded(ws, source)
    assert is_refused(box, source)


def test_a_command_has_no_capability_over_the_host_and_no_descriptor_of_ours(box):
    status = dict(
        line.split(":\t", 1) for line in box.sh("cat /proc/self/status").splitlines() if ":\t" in line
    )
    assert {int(status[name], 16) for name in ("CapInh", "CapAmb", "SigBlk")} == {0}
    capabilities = {int(status[name], 16) for name in ("CapPrm", "CapEff")}
    if os.geteuid() == 0 and box.backend == "namespaces":  # one, and only over its own files
        assert capabilities == {1 << linux.CAP_DAC_OVERRIDE}
        assert box.sh("cat /proc/self/uid_map").split() == ["0", "0", "1"]
    else:
        assert capabilities == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert not int(status["SigIgn"], 16) & 0x7FFFFFFF
    assert box.sh("exec ls /proc/self/fd").split() == ["0", "1", "2", "3"]  # the last is the listing's own


@only_namespaces
def test_a_command_cannot_reach_or_end_its_init(box):
    assert not is_refused(box, "os.stat('/proc/1')")
    for source in ("os.readlink(f'/proc/{target}/fd/0')", "open(f'/proc/{target}/mem', 'rb')"):
        assert not is_refused(box, source, "self")
        assert is_refused(box, source, 1)
    assert box.sh("[ $PPID = 1 ] && kill -TERM 1 && kill -KILL 1 && echo alive") == "alive\n"


def test_the_hosts_variables_stay_outside_unless_the_policy_names_them(make_box, monkeypatch):
    monkeypatch.setenv("DECOY_ONE", "first")
    monkeypatch.setenv("DECOY_TWO", "second")
    seen = make_box(sandbox='env = ["DECOY_TWO"]').sh("env; cat /proc/$PPID/environ 2>/dev/null || true")
    assert "DECOY_ONE" not in seen
    assert "DECOY_TWO=second" in seen


def test_a_reader_cannot_write_to_the_workspace(make_box, ws):
    populate(ws, {"file": "old"})
    box = make_box('[commands.touch]\ndecision = "allow"\nany_args = true\nread_only = true')
    for staged in ({}, {"other": "add"}):
        result = box.run("touch new file")
        assert result.data["exit_code"] == 1
        assert result.data["stderr"].count("touch:") == 2
        assert '`read = ["FOLDER"]` under [sandbox]' in result.output
        assert box.changes() == staged
        box.write("other", "")
    assert set(snapshot(ws)) == {"file"}
    box.sh("touch new file")
    assert "new" in box.changes()


def test_root_cannot_read_what_only_root_may(make_box, tmp_path, monkeypatch):
    etc = tmp_path / "etc"
    populate(etc, {"public": "public", "shadow": "decoy", "keys/key": "decoy"})
    (etc / "shadow").chmod(0o640)
    (etc / "keys").chmod(0o700)
    monkeypatch.setattr(toolchains, "_CONFIGURATION", (str(etc),))
    box = make_box(sandbox=f'read = ["{etc}"]')
    for _ in range(3):
        assert box.sh(f"cat {etc}/public") == "public"
        for name in ("shadow", "keys/key"):
            assert works_unguarded(etc, "open(target).read()", etc / name)
            assert is_refused(box, "open(target).read()", etc / name) == (os.geteuid() == 0)
        # As `passwd` does, while the next sandbox is already waiting.
        os.close(os.open(etc / "shadow+", os.O_CREAT, 0o600))
        os.replace(etc / "shadow+", etc / "shadow")
        assert is_refused(box, "open(target).read()", etc / "shadow") == (os.geteuid() == 0)


@only_landlock
def test_host_loopback_is_the_named_way_to_a_port(make_box):
    source = "from socket import *; s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())"
    refused = make_box().python(source)
    assert refused.data["exit_code"] == 1
    assert "`host_loopback = true`" in refused.output
    assert make_box(sandbox="host_loopback = true").python(source).data["exit_code"] == 0


@only_namespaces
@pytest.mark.parametrize("way", [".venv/bin/pytest -c {code}", "{python} -c {code} < .venv/bin/pytest"])
def test_the_launchers_own_program_is_out_of_reach_without_landlock(make_box, tmp_path, monkeypatch, way):
    """/proc/self/exe leads to it by the host's mount, which is not read-only."""
    real, decoy = os.path.realpath(sys.executable), tmp_path / "launcher/bin/python"
    populate(tmp_path, {"launcher/pyvenv.cfg": f"home = {os.path.dirname(real)}", "launcher/bin/python": ""})
    (tmp_path / "launcher/lib").symlink_to(f"{sys.base_prefix}/lib")
    shutil.copy(real, decoy)
    mode = decoy.stat().st_mode
    python, start = sys.executable, spawn._START
    code = "'import os; os.chmod(0 if os.fstat(0).st_size else \"/proc/self/exe\", 0o700)'"

    def attempt(patch):
        patch = f"from launcher import isolated, landlock, stages; landlock.abi = int; {patch}; main()"
        monkeypatch.setattr(spawn, "_START", start.replace("main()", patch))
        box = make_box("[commands.pytest]\nany_args = true")
        box.guard.reject()
        monkeypatch.setattr(sys, "executable", str(decoy))
        box.sh("mkdir -p .venv/bin; touch .venv/pyvenv.cfg; cp /bin/true .venv/bin/pytest")
        link = "sh -c 'ln -sf /proc/self/exe .venv/bin/pytest && echo linked' && "
        assert box.run(link + way.format(code=code, python=python)).data["stdout"] == "linked\n"
        return decoy.stat().st_mode

    assert attempt("pass") == mode
    assert attempt("isolated._INSIDE = (); stages._WARY = 0") != mode
