"""An SDK runs only in an empty network, with a fresh home and a made-up token, so pytest is run there."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from agentguard.core.policy.model import SERVICES
from tests.cli.sessions import CHECKOUT
from tests.sandbox.engines import RULES, sh
from tests.support import need, populate

FILES = {"shared": "tests/sandbox/test_conformance.py", "own": "tests/sandbox/remote/cloud/in_the_room.py"}
# Every guard loads the SDK anew. These shared tests take several, or ask nothing new of a transport, and ssh
# takes them through the same far side. `ALL_SHARED_TESTS=1` runs them too.
LEFT_TO_SSH = """
    staged_edits locks scratch_lasts folder_modes size_and_mtime missing_program pipes_joins here_document
    a_reader half_written disk_mb each_stage name_the_backend worktrees_git replayed gits_folder folder_above
    cannot_enforce readable_folder cleaned
"""


@pytest.mark.slow
@pytest.mark.parametrize("tests", FILES)
@pytest.mark.parametrize("service", SERVICES)
def test_through_the_real_sdk(service, tests, tmp_path):
    need("unshare", "nsenter", "ip", "setsid")
    if not find_spec(service):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the {service} extra")
    variables = {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin",
        "PYTHONPATH": str(CHECKOUT),
        "LANG": "C.UTF-8",
        "STAND_IN_FOR": service,
    }
    as_root = ["--map-root-user"] if os.geteuid() else []
    room = ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    options = ["--slow", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/tests"]
    if not os.environ.get("ALL_SHARED_TESTS"):
        options += ["-k", f"not ({' or '.join(LEFT_TO_SSH.split())})"]
    argv = [*room, sys.executable, "-m", "pytest", *options, FILES[tests]]
    done = subprocess.run(argv, cwd=CHECKOUT, env=variables, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("service", SERVICES)
def test_a_missing_image_or_extra_is_named(make_guard, service, tmp_path, monkeypatch):
    backend = f'{RULES}[sandbox]\nbackend = "{service}"\n'
    assert "sandbox.image is not set" in sh(make_guard(backend), "true").output
    populate(tmp_path, {f"first/{service}.py": f"raise ModuleNotFoundError(name={service!r})"})
    # So the SDK itself is never loaded, as it must not be outside an empty network.
    monkeypatch.setattr(sys, "path", [str(tmp_path / "first"), *sys.path])
    result = sh(make_guard(backend + 'image = "tools"'), "true")
    assert (result.error.code, result.plan) == ("sandbox_unavailable", None)
    assert f"agentguard[{service}]" in result.output


def test_the_files_that_hold_the_services_tokens_are_hidden(guard, ws):
    names = [".modal.toml", ".config/daytona/config.json"]
    populate(ws, dict.fromkeys(names, "decoy"))
    assert [guard.call("read_file", {"path": name}).error.code for name in names] == ["hidden_path"] * 2
