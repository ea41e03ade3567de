import os
import re
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agentguard import Guard
from tests.sandbox.engines import (
    IMAGE,
    RULES,
    eventually,
    kill_own,
    printed,
    run,
    running,
    sh,
    sleeper,
    started,
)
from tests.support import populate, snapshot

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["podman", "docker"])
def engine(request):
    with started(request.param) as engine:
        yield engine


def test_the_container_has_no_capabilities_and_none_of_the_hosts_variables(make_guard, engine, monkeypatch):
    for name in ("https_proxy", "UNLISTED", "LISTED"):
        monkeypatch.setenv(name, f"value-of-{name}")
    guard = make_guard(RULES + engine.toml() + 'env = ["LISTED"]')
    assert "Read-only file system" in printed(guard, "! touch /x 2>&1")
    lines = printed(guard, "grep -E 'CapBnd|NoNewPrivs' /proc/self/status; env | grep value-of")
    assert lines.split() == ["CapBnd:", "0" * 16, "NoNewPrivs:", "1", "LISTED=value-of-LISTED"]


def test_the_mirror_lies_on_the_workspaces_path_however_that_is_spelt(engine, tmp_path):
    ws = tmp_path / "a,b:c \"d\" 'e'"
    populate(tmp_path, {"policy.toml": 'extends = ["default"]\n' + RULES + engine.toml()})
    populate(ws, {"a": "1"})
    before = snapshot(ws)
    with Guard(ws, str(tmp_path / "policy.toml")) as guard:
        assert printed(guard, "pwd; echo 2 > a") == f"{ws}\n"
    assert snapshot(ws) == before


def test_memory_and_processes_are_limited(make_guard, engine):
    hog, forks = "dd if=/dev/zero of=/dev/null bs=100M count=1", "for n in $(seq 40); do sleep 9 & done"
    printed(make_guard(RULES + engine.toml()), f"{hog} && {forks}")
    guard = make_guard(f"[limits]\nmemory_mb = 32\nprocesses = 20\n{RULES}{engine.toml()}")
    assert "limits.memory_mb" in sh(guard, hog).output
    assert "fork" in sh(guard, forks).data["stderr"]


def test_a_secret_is_in_no_argument_and_not_in_the_containers_record(make_guard, engine, monkeypatch):
    secret, nap = os.urandom(12).hex(), sleeper()
    monkeypatch.setenv("DEPLOY_WORD", secret)
    guard = make_guard(RULES + engine.toml())
    program = f'BEGIN {{ if (ENVIRON["DEPLOY_WORD"]) system("{nap}") }}'
    with ThreadPoolExecutor() as pool:
        call = pool.submit(guard.call, "run_command", {"command": ["awk", program]})
        (process,) = eventually(lambda: running(nap))
        started_by_us = [*psutil.Process().children(recursive=True), *process.parents()[:3]]
        arguments = str([each.cmdline() for each in started_by_us])
        record = run(*engine.containers[:-2], "inspect", *engine.leftovers())
        run(*engine.containers[:-2], "kill", *engine.leftovers())
        result = call.result(20)
    assert IMAGE in arguments and IMAGE in record
    assert secret not in arguments + record
    assert (result.error.code, result.plan, engine.leftovers()) == ("backend_error", None, [])


def test_a_link_that_a_local_command_left_in_its_cache_is_not_mounted(make_guard, engine, tmp_path):
    populate(tmp_path, {"decoy/file": "decoy"})
    printed(make_guard(RULES), f"ln -s {tmp_path}/decoy $XDG_CACHE_HOME/{engine.name}")
    guard = make_guard(RULES + engine.toml())
    assert printed(guard, "ls $XDG_CACHE_HOME; echo kept > $XDG_CACHE_HOME/own") == ""
    assert printed(guard, "cat $XDG_CACHE_HOME/own; touch unwanted") == "kept\n"
    assert guard.reject().error is None
    assert printed(guard, "ls $XDG_CACHE_HOME") == ""


def test_a_missing_image_is_named_and_never_pulled(make_guard, engine):
    result = sh(make_guard(RULES + engine.toml().replace(IMAGE, "localhost/absent")), "true")
    assert result.error.code == "sandbox_unavailable"
    assert re.search("localhost/absent: image not known|No such image: localhost/absent", result.output)


def test_an_image_with_no_bash_is_named_when_a_command_needs_one(make_guard, engine):
    guard = make_guard(engine.toml(), preset="dev")
    for command in ("for n in 1; do echo $n > made; done", "echo $HOME | cat > made"):
        result = guard.call("run_command", {"command": command})
        assert (result.data["exit_code"], result.plan) == (127, None)
        assert "install bash" in result.output


@pytest.mark.parametrize("name", ["podman", "docker", "apptainer", "ssh"])
def test_a_missing_engine_or_setting_is_named(make_guard, name, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    backend = f'{RULES}[sandbox]\nbackend = "{name}"\n'
    assert "is not set" in sh(make_guard(backend), "true").output
    result = sh(make_guard(backend + 'image = "x"\nssh.host = "127.0.0.1"'), "true")
    assert (result.error.code, f"cannot start {name}" in result.output) == ("sandbox_unavailable", True)


def test_a_command_that_keeps_filling_scratch_is_stopped(make_guard, engine):
    guard = make_guard(f"[limits]\ndisk_mb = 2\n{RULES}{engine.toml()}")
    fill = "for n in $(seq 60); do head -c 1000000 /dev/zero > __pycache__/$n; done"
    assert sh(guard, f"mkdir __pycache__; {fill}; sleep 20").data["stopped"] == "disk_mb"


@pytest.mark.parametrize("name", ["podman", "ssh"])
def test_no_engine_and_no_helper_of_one_comes_from_the_workspace(make_guard, ws, tmp_path, monkeypatch, name):
    programs = {
        ws / "bin" / name: f": > {tmp_path}/planted",
        ws / "bin/helper": f": > {tmp_path}/planted",
        tmp_path / "bin" / name: f": > {tmp_path}/installed; helper",
    }
    for path, text in programs.items():
        populate(path.parent, {path.name: f"#!/bin/sh\n{text}"})
        path.chmod(0o755)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / name).symlink_to(ws / "bin" / name)
    monkeypatch.setenv("PATH", f"{ws}/bin:{tmp_path}/links:{tmp_path}/bin")
    run(name)
    (tmp_path / "planted").unlink()
    sh(make_guard(f'{RULES}[sandbox]\nbackend = "{name}"\nimage = "x"\nssh.host = "127.0.0.1"'), "true")
    assert ((tmp_path / "planted").exists(), (tmp_path / "installed").exists()) == (False, True)


def test_apptainer_is_held_to_the_limits_and_takes_no_mount_from_the_environment(
    make_guard, tmp_path, monkeypatch
):
    populate(tmp_path, {"decoy/file": "decoy"})
    monkeypatch.setenv("APPTAINER_BIND", f"{tmp_path}/decoy:/mnt")
    with started("apptainer") as engine:
        assert (
            run("apptainer", "exec", tomllib.loads(engine.settings)["image"], "cat", "/mnt/file") == "decoy"
        )
        guard = make_guard(f"[limits]\nprocesses = 60\n{RULES}{engine.toml()}")
        printed(guard, "test ! -e /mnt/file")
        assert sh(guard, "for n in $(seq 80); do sleep 20 & done; wait").data["stopped"] == "processes"


def test_a_stopped_apptainer_leaves_none_of_its_own_processes(make_guard, tmp_path):
    nap, cancel = sleeper(), threading.Event()
    with started("apptainer") as engine, ThreadPoolExecutor() as pool:
        folder = tomllib.loads(engine.settings)["image"]
        run("apptainer", "build", tmp_path / "image.sif", folder)
        guard = make_guard(RULES + engine.toml().replace(folder, str(tmp_path / "image.sif")))
        before = psutil.Process().children(recursive=True)
        call = pool.submit(sh, guard, nap, cancel=cancel)
        eventually(lambda: running(nap))
        family = [each for each in psutil.Process().children(recursive=True) if each not in before]
        cancel.set()
        assert call.result(20).data["stopped"] == "cancelled"
    _, alive = psutil.wait_procs(family, 10)
    kill_own(alive)
    assert family and not alive
