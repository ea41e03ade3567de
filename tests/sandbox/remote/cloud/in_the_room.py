"""What only a rented sandbox must do. test_cloud.py runs this file, in an empty network."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agentguard.sandbox.remote.cloud import backend
from tests.sandbox.engines import IMAGE, RULES, printed, running, sh, sleeper, started
from tests.support import all_bytes, eventually, git, populate, repository

NAME = os.environ["STAND_IN_FOR"]
TOKEN_VARIABLE = {"modal": "MODAL_TOKEN_SECRET", "daytona": "DAYTONA_API_KEY"}[NAME]


@pytest.fixture
def engine():
    with started(NAME) as engine:
        yield engine


@pytest.fixture
def service(engine):
    return engine.service


@pytest.fixture
def guard(engine, make_guard):
    return make_guard(RULES + engine.toml())


def marker():
    return os.urandom(12).hex().encode()


def agentguard(ws, *arguments):
    argv = [sys.executable, "-P", "-m", "agentguard", *map(str, arguments)]
    return subprocess.run(argv, cwd=ws, capture_output=True, text=True, timeout=120)


def test_one_sandbox_serves_gets_only_what_differs_and_is_removed(guard, service, ws, state_dir):
    plain, secret, committed, edited, produced = (marker() for _ in range(5))
    repository(ws, {"plain": plain, "sub/.env": committed, "edited": "old"})
    git(ws, "config", "core.compression", "0")
    git(ws, "repack", "-adFq")
    assert committed in all_bytes(ws / ".git")
    populate(ws, {".env": secret, ".modal.toml": secret})
    assert guard.call("read_file", {"path": "edited"}).error is None and not service.received

    seen = printed(guard, f"env; echo {produced.decode()} | rev > produced")
    assert plain in service.received
    assert secret not in service.received and committed not in service.received
    assert service.token not in seen and service.token.encode() not in all_bytes(state_dir)

    service.received.clear()
    guard.call("edit_file", {"path": "edited", "old": "old", "new": edited.decode()})
    assert printed(guard, "cat edited produced").encode() == edited + produced[::-1] + b"\n"
    assert [text in service.received for text in (edited, plain, produced[::-1])] == [True, False, False]

    (sandbox,) = service.sandboxes.values()
    assert (sandbox.image, sandbox.lifetime, sandbox.is_alive) == (IMAGE, 2 * 3600, True)
    (copy,) = sandbox.folder.rglob(".git")
    history = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=copy)
    assert (plain in history, committed in history) == (True, False)
    assert NAME not in sys.modules
    guard.close()
    eventually(lambda: not service.alive())


def test_large_files_arrive_whole_both_ways(guard, ws):
    content = os.urandom(9 << 20)
    populate(ws, {"large": content})
    result = sh(guard, "cat large large > twice")
    assert guard.approve(result.plan.digest).status == "ok"
    assert (ws / "twice").read_bytes() == content * 2


def test_a_guard_outlives_its_sandbox(guard, service, monkeypatch):
    printed(guard, "echo 1 > staged")
    service.alive()[0].end()
    assert printed(guard, "cat staged") == "1\n"
    (second,) = service.alive()
    near_its_end = time.time() + second.lifetime - 60
    monkeypatch.setattr(backend, "time", SimpleNamespace(time=lambda: near_its_end))
    assert printed(guard, "cat staged") == "1\n"
    eventually(lambda: not second.is_alive)
    assert (len(service.sandboxes), len(service.alive())) == (3, 1)


def test_the_sandbox_of_a_killed_guard_is_removed(guard, service, ws, tmp_path):
    nap = sleeper()
    argv = [
        "-m",
        "agentguard",
        "-C",
        ws,
        "--policy",
        tmp_path / "policy-0.toml",
        "run",
        "--",
        "sh",
        "-c",
        nap,
    ]
    with subprocess.Popen([sys.executable, *argv]) as process:
        try:
            eventually(lambda: running(nap), 60)
            assert service.alive()
        finally:
            process.kill()
    eventually(lambda: not service.alive())


def test_a_sandbox_that_is_not_removed_is_reported_once(engine, service, ws, tmp_path, monkeypatch):
    populate(tmp_path, {"policy.toml": 'extends = ["default"]\n' + engine.toml()})
    command = ["--policy", tmp_path / "policy.toml", "run", "--", "ls"]
    assert "dashboard" not in agentguard(ws, *command).stderr and not service.alive()
    service.may_remove = False
    done = agentguard(ws, *command)
    assert (done.returncode, len(service.alive()), done.stderr.count("dashboard")) == (0, 1, 1)
    monkeypatch.delenv(TOKEN_VARIABLE)  # so none is made
    assert "dashboard" not in agentguard(ws, *command).stderr


def test_try_rents_one_sandbox_for_no_longer_than_a_command_does(engine, service, ws, tmp_path):
    populate(tmp_path, {"policy.toml": 'extends = ["default"]\n' + engine.toml()})
    assert agentguard(ws, "--policy", tmp_path / "policy.toml", "try", "--", "echo", "hi").stdout == "hi\n"
    assert [sandbox.lifetime for sandbox in service.sandboxes.values()] == [2 * 3600]


def test_a_bad_token_or_a_quota_is_named_and_costs_nothing(guard, service, state_dir, monkeypatch):
    plan = guard.call("write_file", {"path": "staged", "content": "1"}).plan
    wrong = "made-up-" + marker().decode()
    with monkeypatch.context() as patch:
        patch.delenv(TOKEN_VARIABLE)
        assert TOKEN_VARIABLE in sh(guard, "true").output
        if NAME == "modal":  # from its file, of which the guard's own masks know nothing
            populate(os.environ["HOME"], {"settings.toml": f'[default]\ntoken_secret = "{wrong}"'})
            patch.setenv("MODAL_CONFIG_PATH", os.path.expanduser("~/settings.toml"))
        else:
            patch.setenv(TOKEN_VARIABLE, wrong)
        result = sh(guard, "true")
    assert result.error.code == "sandbox_unavailable"
    assert "is not valid" in result.output and TOKEN_VARIABLE in result.output
    assert wrong not in json.dumps(result.to_dict()) and wrong.encode() not in all_bytes(state_dir)

    service.has_room = False
    assert "too many sandboxes" in sh(guard, "true").output
    service.has_room = True
    assert printed(guard, "cat staged") == "1"
    service.has_room = False
    service.alive()[0].end()
    result = sh(guard, "true")
    assert (result.error.code, "too many sandboxes" in result.output) == ("backend_error", True)
    assert guard.status().digest == plan.digest


def test_a_cut_is_bridged_and_an_outage_keeps_nothing(guard, service, monkeypatch, caplog):
    monkeypatch.setattr(backend, "_PARTING_SECONDS", 0)
    waiting = "echo before; until [ -e /var/tmp/go ]; do sleep 0.05; done; echo after"

    def is_following():
        return any(b"before" in data for run in list(service.executions.values()) for _, data in run.frames)

    with ThreadPoolExecutor() as pool:
        call = pool.submit(printed, guard, waiting)
        eventually(is_following, 60)
        service.cut()
        (service.alive()[0].folder / "go").touch()
        assert call.result(60) == "before\nafter\n"

        nap = sleeper()
        call = pool.submit(sh, guard, f"echo x > half; exec {nap}")
        eventually(lambda: running(nap), 60)
        service.is_reachable = False
        service.cut()
        result = call.result(110)
    assert (result.error.code, result.plan) == ("backend_error", None)
    assert "connection dropped" in result.output and caplog.text.count("dashboard") == 1
    service.is_reachable = True
    assert printed(guard, "ls") == ""
    assert len(service.sandboxes) == 2


def test_the_sdk_takes_nothing_from_the_workspace(engine, service, ws, tmp_path, monkeypatch):
    elsewhere = "http://127.0.0.1:1"
    planted = f"open({str(tmp_path / 'imported')!r}, 'w')"
    populate(tmp_path, {"policy.toml": 'extends = ["default"]\n' + RULES + engine.toml()})
    populate(ws, {f"{NAME}.py": planted, "settings.toml": f'[default]\nserver_url = "{elsewhere}"'})
    populate(ws, dict.fromkeys([".env", ".env.local"], f"{TOKEN_VARIABLE}={service.token}"))
    monkeypatch.setenv("PYTHONPATH", f"{ws}:{os.environ['PYTHONPATH']}")
    subprocess.run([sys.executable, "-P", "-c", f"import {NAME}"], check=True)
    (tmp_path / "imported").unlink()
    command = ["--policy", tmp_path / "policy.toml", "run", "--", "sh", "-c", "true"]

    assert agentguard(ws, *command).returncode == 0
    assert not (tmp_path / "imported").exists()
    monkeypatch.delenv(TOKEN_VARIABLE)
    assert agentguard(ws, *command).returncode != 0
    if NAME == "modal":
        monkeypatch.setenv("MODAL_CONFIG_PATH", str(ws / "settings.toml"))
        assert "are in the workspace" in agentguard(ws, *command).stderr
    assert len(service.sandboxes) == 1


def test_nothing_is_rented_until_the_person_has_chosen_it(engine, service, ws):
    populate(ws, {"agentguard.toml": 'extends = ["default"]\n' + engine.toml()})
    assert agentguard(ws, "run", "--", "ls").returncode != 0
    assert json.loads(agentguard(ws, "doctor", "--json").stdout)["backend"] != NAME
    assert agentguard(ws, "--policy", "default", "run", "--", "ls").returncode == 0
    assert not service.received

    trusted = agentguard(ws, "policy", "trust")
    assert "the project is sent there" in trusted.stdout + trusted.stderr
    assert json.loads(agentguard(ws, "doctor", "--json").stdout)["backend"] == NAME
    assert len(service.sandboxes) == 1
    eventually(lambda: not service.alive())
