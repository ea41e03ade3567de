"""Choosing a backend, falling back, and `doctor`."""

import json
import os
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest

from agentguard.core.policy.model import Policy, Sandbox
from agentguard.errors import GuardError
from agentguard.sandbox import backends
from agentguard.sandbox.doctor import checkup
from tests.cli.sessions import CHECKOUT
from tests.support import populate, repository, snapshot

# Each runs as root of a user namespace of the test's own, so it changes nothing of the machine's.
NO_USER_NAMESPACES = "echo 0 > /proc/sys/user/max_user_namespaces"
A_MOUNT_BENEATH = "mount -t tmpfs none sub && echo mounted > sub/file"


def agentguard(ws, *arguments, after=None):
    argv = [sys.executable, "-m", "agentguard", *map(str, arguments)]
    if after:
        argv = ["unshare", "-Urm", "sh", "-ec", f'{after}; exec "$@"', "sh", *argv]
    return subprocess.run(argv, cwd=ws, capture_output=True, text=True, check=False)


def run(ws, command, *options, after):
    done = agentguard(ws, *options, "call", "run_command", json.dumps({"command": command}), after=after)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_auto_takes_namespaces_where_they_start(guard):
    assert guard.call("run_command", {"command": "ls"}).data["backend"] == "namespaces"


def test_with_no_user_namespaces_auto_takes_landlock_and_doctor_says_why(ws):
    result = run(ws, "echo hi > file", after=NO_USER_NAMESPACES)
    assert (result["data"]["backend"], result["plan"]["total"]) == ("landlock", 1)
    report = json.loads(agentguard(ws, "doctor", "--json", after=NO_USER_NAMESPACES).stdout)
    assert report["backend"] == "landlock"
    assert "user.max_user_namespaces" in report["backends"][0]["reason"]


def test_a_named_backend_that_cannot_start_runs_nothing(ws, tmp_path):
    toml = 'extends = ["default"]\n[approvals]\nunsandboxed = "allow"\n[sandbox]\nbackend = "namespaces"'
    populate(tmp_path, {"policy.toml": toml})
    result = run(ws, "echo hi > file", "--policy", tmp_path / "policy.toml", after=NO_USER_NAMESPACES)
    assert (result["error"]["code"], result["plan"]) == ("sandbox_unavailable", None)
    assert "user.max_user_namespaces" in result["error"]["message"]
    doctor = agentguard(ws, "--policy", tmp_path / "policy.toml", "doctor", after=NO_USER_NAMESPACES)
    assert (doctor.returncode, "user.max_user_namespaces" in doctor.stdout) == (1, True)
    assert run(ws, "echo hi > file", "--policy", tmp_path / "policy.toml", after="true")["plan"]["total"] == 1


def test_a_mirror_serves_where_the_overlay_cannot_mount(ws):
    populate(ws, {"sub/covered": "", ".env": "KEY=1"})
    before = snapshot(ws)
    result = run(ws, "cp sub/file copy && cat copy && ls -A && pwd", after=A_MOUNT_BENEATH)
    assert result["data"]["backend"] == "namespaces"
    assert result["data"]["stdout"] == f"mounted\ncopy\nsub\n{ws}\n"
    assert [change["path"] for change in result["plan"]["changes"]] == ["copy"]
    assert snapshot(ws) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_can_work_in_another_users_checkout(guard, ws):
    repository(ws, {"file": "old"})
    subprocess.run(["chown", "-R", "12345:12345", ws], check=True)
    result = guard.call("run_command", {"command": "echo new > file && git status --short"})
    assert result.data["stdout"] == " M file\n"


def test_with_no_backend_commands_fall_under_the_unsandboxed_approval(make_guard, ws, monkeypatch):
    monkeypatch.setattr(backends, "AUTOMATIC", ())
    assert make_guard().call("run_command", {"command": "ls"}).error.code == "sandbox_unavailable"
    guard = make_guard('[approvals]\nunsandboxed = "allow"')
    guard.call("write_file", {"path": "staged", "content": "x"})
    result = guard.call("run_command", {"command": "cp staged copy"})
    assert (result.data["backend"], result.plan.total) == ("none", 2)
    assert snapshot(ws) == {}


@pytest.mark.parametrize("name", ["none", "namespace"])
def test_an_unknown_backend_is_an_invalid_policy(name):
    with pytest.raises(GuardError, match="one of auto, namespaces") as caught:
        backends.choose(Policy(sandbox=Sandbox(backend=name)), "/absent")
    assert caught.value.code == "invalid_policy"


def test_another_package_can_add_a_backend_as_the_manual_shows(make_guard, ws, tmp_path, monkeypatch):
    manual = (CHECKOUT / "docs/remote.md").read_text()
    source = manual.partition("```python\n")[2].partition("```")[0]
    files = {"own_backend.py": source, "own-1.dist-info/METADATA": "Name: own\nVersion: 1\n"}
    populate(
        tmp_path,
        {**files, "own-1.dist-info/entry_points.txt": "[agentguard.backends]\nown = own_backend:Own"},
    )
    monkeypatch.syspath_prepend(tmp_path)
    guard = make_guard('[sandbox]\nbackend = "own"')
    guard.call("write_file", {"path": "a", "content": "staged"})
    result = guard.call("run_command", {"command": "cp a b && cat b absent"})
    assert [result.data[key] for key in ("backend", "stdout", "exit_code")] == ["own", "staged", 1]
    assert ([change.path for change in result.plan.changes], list(ws.iterdir())) == (["b"], [])


def test_doctors_probe_notices_when_nothing_is_enforced(state_dir):
    with closing(backends.unconfined(Policy())) as backend:
        found = checkup.probe(backend, Policy(), str(state_dir))
    expected = {
        "changes_go_to_the_plan",
        "hidden_files_absent",
        "loopback_for_tests",
        "shared_memory_for_tests",
    }
    assert {row for row, held in found.items() if held} == expected


@pytest.mark.parametrize(
    ("probe", "words"),
    [
        ("import time; time.sleep(60)", "did not finish in 1 s; the machine"),
        ("raise SystemExit(3)", "3: it printed nothing"),
    ],
)
def test_doctor_says_why_its_probe_gave_no_answer(ws, state_dir, monkeypatch, probe, words):
    monkeypatch.setattr(checkup, "_PROBE", probe)
    monkeypatch.setattr(checkup, "_PROBE_SECONDS", 1 if "sleep" in probe else 30)
    assert words in checkup.check_up("namespaces", Policy(), str(ws), str(state_dir))[2]


@pytest.mark.slow
def test_doctor_reports_real_launches_and_tracked_secrets(ws):
    repository(ws, {".env": "KEY=1"})
    report = json.loads(agentguard(ws, "doctor", "--json").stdout)
    namespaces, landlock = (each["enforces"] for each in report["backends"])
    assert all(namespaces.values())
    assert (landlock["no_chmod_outside"], landlock["outside_names_hidden"]) == (True, False)
    text = agentguard(ws, "doctor")
    assert text.returncode == 0
    assert "warning: git tracks hidden files (.env)" in text.stdout


def test_doctor_still_reports_under_a_broken_policy(ws, tmp_path):
    populate(tmp_path, {"policy.toml": "[sandbox"})
    done = agentguard(ws, "--policy", tmp_path / "policy.toml", "doctor")
    assert done.returncode == 1
    assert "every call is refused" in done.stdout


MOUNTS_BETWEEN_COMMANDS = f"""
import subprocess, sys, agentguard
from tests.sandbox.test_backends import has_a_prepared_sandbox
from tests.cli.sessions import CHECKOUT
from tests.support import eventually, run

workspace, policy, folder = sys.argv[1:]
with agentguard.Guard(workspace, policy) as guard:
    for turn in range(8):
        if turn == 5:
            eventually(has_a_prepared_sandbox)
            subprocess.run({A_MOUNT_BENEATH!r}, shell=True, cwd=folder, check=True)
        print(run(guard, f"sh -c 'cat {{folder}}/sub/file'").data["stdout"])
"""


def has_a_prepared_sandbox():
    """Whether a process of ours has its own copy of the mounts, and all of them wait for work."""
    with suppress(OSError, psutil.NoSuchProcess):  # the last command's is still ending
        family = psutil.Process().children(recursive=True)
        waiting = [it for it in family if it.status() == psutil.STATUS_SLEEPING]
        mounts = {os.readlink(f"/proc/{it.pid}/ns/mnt") for it in waiting}
        at_rest = all(it.status() in (psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE) for it in family)
        return at_rest and mounts - {os.readlink("/proc/self/ns/mnt")}
    return False


@pytest.mark.parametrize("name", ["ws", "sdk"])
@pytest.mark.slow
def test_a_sandbox_prepared_before_a_mount_was_made_is_not_used(ws, tmp_path, name):
    toml = f'extends = ["dev"]\n[sandbox]\nread = ["{tmp_path}/sdk"]'
    populate(tmp_path, {"policy.toml": toml, "ws/sub/file": "before\n", "sdk/sub/file": "before\n"})
    script = [sys.executable, "-c", MOUNTS_BETWEEN_COMMANDS, ws, tmp_path / "policy.toml", tmp_path / name]
    printed = subprocess.check_output(["unshare", "-Urm", *script], cwd=CHECKOUT, text=True)
    assert printed.split() == ["before"] * 5 + ["mounted"] * 3
