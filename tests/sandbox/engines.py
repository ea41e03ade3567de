"""Real engines and a real sshd, each with a store, keys and sockets of the test's own."""

import importlib
import json
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from agentguard.core.policy.model import SERVICES
from tests.sandbox.remote.cloud.service import Service
from tests.support import eventually, need

IMAGE = "localhost/agentguard-test"
# Below the hard limits of most machines; an engine's defaults can be above them.
ULIMITS = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
RULES = """
[commands.sh]
decision = "allow"
any_args = true

[commands.awk]
decision = "allow"
any_args = true
secrets = ["DEPLOY_WORD"]

[commands.touch]
decision = "allow"
any_args = true
read_only = true

[commands.no-such-program]
any_args = true
"""


class Engine(NamedTuple):
    name: str
    settings: str = ""  # more TOML for [sandbox]
    containers: list[str] | None = None  # the command that lists them
    server: subprocess.Popen | None = None
    folder: Path | None = None
    service: Service | None = None

    def toml(self):
        return f'[sandbox]\nbackend = "{self.name}"\n{self.settings}\n'

    def leftovers(self):
        return run(*self.containers).split() if self.containers else []


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def sh(guard, script, *arguments, cancel=None, **options):
    return guard.call(
        "run_command", {"command": ["sh", "-c", script, "sh", *arguments], **options}, cancel=cancel
    )


def printed(guard, script, *arguments):
    result = sh(guard, script, *arguments)
    assert result.data.get("exit_code") == 0, result.output
    return result.data["stdout"]


def sleeper():
    """A `sleep` that no other process on this machine shares its arguments with."""
    return f"sleep 90.{int.from_bytes(os.urandom(5))}"


def running(command):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == command.split()]


def table(**values):
    return "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in values.items())


@contextmanager
def serving(argv, ready, log):
    with open(log, "wb") as output:
        server = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        eventually(lambda: ready() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield server
    finally:
        server.terminate()
        server.wait()


def busybox_folder(folder):
    need("busybox")
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (folder / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "bin/busybox")
    for applet in set(run("busybox", "--list").split()) - {"busybox"}:
        (folder / "bin" / applet).symlink_to("busybox")
    return folder


def busybox_archive(folder):
    run("tar", "-C", busybox_folder(folder / "image"), "-cf", folder / "image.tar", ".")
    return folder / "image.tar"


@contextmanager
def podman_store(folder):
    need("podman", "runc", *(["newuidmap"] if os.geteuid() else []))
    arguments = [f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir")]
    arguments += [
        "--runtime=runc",
        "--cgroup-manager=cgroupfs",
        "--events-backend=file",
        "--storage-driver=vfs",
    ]
    run("podman", *arguments, "import", "-q", busybox_archive(folder), IMAGE)
    try:
        yield arguments
    finally:
        run("podman", *arguments, "rm", "--all", "--force", "--time=0")


@contextmanager
def podman(folder):
    with podman_store(folder) as store:
        yield Engine(
            "podman", table(image=IMAGE, engine_args=store, run_args=ULIMITS), ["podman", *store, "ps", "-aq"]
        )


@contextmanager
def docker_client(folder):
    """Yields the options that lead to our own engine. It has no network, and a /run of its own."""
    need("docker", "dockerd", "unshare")
    if os.geteuid():
        pytest.skip("Docker's engine needs root")
    settings = {
        "hosts": [f"unix://{folder}/api"],
        **{name: f"{folder}/{name}" for name in ("data-root", "exec-root", "pidfile", "deprecated-key-path")},
        "storage-driver": "vfs",
        "iptables": False,
        "bridge": "none",
    }
    (folder / "daemon.json").write_text(json.dumps(settings))
    apart = ["unshare", "--net", "--mount", "sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "sh"]
    log = folder / "log"
    argv = [*apart, "dockerd", f"--config-file={folder}/daemon.json"]
    with serving(argv, lambda: "API listen on" in log.read_text(), log):
        client = [f"--host=unix://{folder}/api", f"--config={folder}/client"]
        run("docker", *client, "import", busybox_archive(folder), IMAGE)
        yield client


@contextmanager
def docker(folder):
    with docker_client(folder) as client:
        settings = table(image=IMAGE, engine_args=client, run_args=ULIMITS)
        yield Engine("docker", settings, ["docker", *client, "ps", "-aq"])


@contextmanager
def apptainer(folder):
    need("apptainer", "unshare")
    with pytest.MonkeyPatch.context() as patch:
        if os.geteuid() == 0:  # it is made for ordinary users, so be one
            wrapper = folder / "apptainer"
            program = shutil.which("apptainer")
            wrapper.write_text(f'#!/bin/sh\nexec unshare --map-user=1000 --map-group=1000 "{program}" "$@"\n')
            wrapper.chmod(0o755)
            patch.setenv("PATH", str(folder), prepend=":")
        patch.setenv("APPTAINER_CONFIGDIR", str(folder / "config"))
        yield Engine("apptainer", table(image=busybox_folder(folder / "image")))


@contextmanager
def ssh(folder):
    sshd = shutil.which("sshd") or "/usr/sbin/sshd"
    need("ssh", "ssh-keygen", sshd)
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"SetEnv HOME={folder}\nPidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        "PermitUserRC no\nKexAlgorithms curve25519-sha256\n"
    )
    argv = [sshd, "-D", "-e", "-f", folder / "config"]
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # an empty folder that sshd insists on
        # So that modes stop the remote account, as they stop an ordinary one.
        argv = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *argv]
    log = folder / "log"
    with serving(argv, lambda: "listening" in log.read_text(), log) as server:
        settings = table(engine_args=["-F", "none", "-oIdentityAgent=none"]) + "[sandbox.ssh]\n"
        settings += table(
            host=f"{pwd.getpwuid(os.getuid()).pw_name}@127.0.0.1",
            port=port,
            identity_file=folder / "user",
            known_hosts=folder / "known hosts",
            folder=folder / "far side's",
        )
        yield Engine("ssh", settings, server=server, folder=folder)


@contextmanager
def cloud(name, folder):
    """The maker's own SDK, with a stand-in for the service."""
    assert [interface for _, interface in socket.if_nameindex()] == ["lo"], (
        "an SDK runs only in an empty network"
    )
    api = importlib.import_module(f"tests.sandbox.remote.cloud.{name}_api")
    with Service(folder) as service, api.serving(service) as variables, pytest.MonkeyPatch.context() as patch:
        for variable, value in variables.items():
            patch.setenv(variable, value)
        yield Engine(name, table(image=IMAGE), service=service)


@contextmanager
def started(name):
    starters = {"podman": podman, "docker": docker, "apptainer": apptainer, "ssh": ssh}
    starters |= {service: partial(cloud, service) for service in SERVICES}
    if name not in starters:
        yield Engine(name)
        return
    # Not under pytest's folder: sockets and Podman's run folder need short paths.
    with tempfile.TemporaryDirectory(prefix="ag") as folder, starters[name](Path(folder)) as engine:
        yield engine


def kill_own(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
