"""What `doctor` tells the owner of an Ubuntu machine or a container to do."""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from agentguard.sandbox.local import spawn
from tests.sandbox import engines
from tests.sandbox.test_backends import NO_USER_NAMESPACES, agentguard
from tests.support import need, populate

ROOT = Path(__file__).parents[3]
# In the test's own namespaces: the setting as Ubuntu has it.
LIKE_UBUNTU = f"""{NO_USER_NAMESPACES}
mount -t tmpfs none /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"""
# The tests may themselves run in a container.
DOCTOR = """from agentguard.sandbox.local import obstacles
from agentguard.cli.main import cli
obstacles._CONTAINERS.clear()
cli(["doctor"])"""


@pytest.fixture
def installed(ws, tmp_path, monkeypatch):
    """Run the commands that `doctor` prints, on folders of the test's. Returns the parser's arguments."""
    need("/usr/bin/python3")
    argv = ["unshare", "-Urm", "sh", "-ec", f'{LIKE_UBUNTU}; exec "$@"', "sh", sys.executable, "-c", DOCTOR]
    printed = subprocess.check_output(argv, cwd=ws, text=True)
    commands = printed[printed.index("\nsudo ") :].replace("/etc/apparmor.d", str(tmp_path))
    commands = commands.replace(spawn.INSTALLED, f"{tmp_path}/libexec")
    monkeypatch.setattr(spawn, "INSTALLED", f"{tmp_path}/libexec")
    stand_ins = 'sudo() { "$@"; }; apparmor_parser() { echo "$@"; }'
    return subprocess.check_output(["sh", "-ec", stand_ins + commands], text=True).split()


def test_the_profile_compiles_and_names_only_the_start_file(installed, tmp_path):
    need("apparmor_parser")
    if " version 3." in subprocess.check_output(["apparmor_parser", "--version"], text=True):
        pytest.skip("needs AppArmor 4")
    profile = Path(installed[-1])
    compiling = ["apparmor_parser", "--skip-kernel-load", "--skip-cache", *installed]
    assert subprocess.run(compiling).returncode == 0
    assert re.findall(r" (/\S+)", profile.read_text()) == [f"{tmp_path}/libexec/start"]
    profile.write_text(profile.read_text().replace("userns", "userspace"))
    assert subprocess.run(compiling).returncode != 0


def test_the_installed_launcher_runs_confined_commands_while_it_is_current(
    installed, make_guard, ws, tmp_path
):
    def started_from_it(backend="auto", more=""):
        rules = f'[sandbox]\nbackend = "{backend}"\n[commands.sh]\ndecision = "allow"\nany_args = true\n'
        command = ["sh", "-c", "cat /proc/$PPID/cmdline é"]
        result = make_guard(rules + more).call("run_command", {"command": command})
        assert result.data["stdout"].endswith("content"), result.output
        return "libexec/start" in result.data["stdout"]

    populate(ws, {"é": "content"})
    assert started_from_it("namespaces") and started_from_it("landlock")
    assert not started_from_it(more='unsandboxed = true\n[approvals]\nunsandboxed = "allow"')
    with open(tmp_path / "libexec/launcher/wire.py", "a") as file:
        file.write("# of another version\n")
    assert not started_from_it()


def test_no_profile_is_offered_where_namespaces_start(ws):
    assert json.loads(agentguard(ws, "doctor", "--json").stdout)["setup"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "store"), [("podman", engines.podman_store), ("docker", engines.docker_client)]
)
def test_the_manuals_flags_for_a_container_are_needed_and_enough(engine, store):
    section = (ROOT / "docs/remote.md").read_text().partition("## In a container")[2]
    rows = re.findall(rf"(?m)^\| {engine.title()}(.*?) \| `(.*?)` \|", section)
    flags = [option for _, option in rows]
    always_needed = [option for condition, option in rows if not condition]
    libraries = sysconfig.get_path("purelib")
    folders = {"/usr", "/lib", "/lib64", sys.base_prefix, libraries, str(ROOT)}
    mounts = [f"--volume={folder}:{folder}:ro" for folder in folders if os.path.exists(folder)]
    variables = ["--env=AGENTGUARD_STATE_DIR=/state/own", f"--env=PYTHONPATH={ROOT}:{libraries}"]
    with tempfile.TemporaryDirectory() as short, store(Path(short)) as arguments:

        def doctor(flags):
            options = ["--rm", "--network=none", "--volume=/state", "--workdir=/var/tmp", *engines.ULIMITS]
            options += [f"--security-opt={option}" for option in flags]
            command = [os.path.realpath(sys.executable), "-m", "agentguard", "doctor", "--json"]
            argv = [engine, *arguments, "run", *options, *mounts, *variables, engines.IMAGE, *command]
            return json.loads(engines.run(*argv))

        report = doctor(flags)
        assert report["backend"] == "namespaces" and all(report["backends"][0]["enforces"].values())
        assert always_needed
        for missing in always_needed:
            report = doctor(option for option in flags if option != missing)
            assert report["backend"] != "namespaces"
            advised = shlex.split(re.search(r"container with `(.*?)`", report["backends"][0]["reason"])[1])
            assert advised[1::2] == flags
