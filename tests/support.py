"""Building and comparing trees, and real git."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from agentguard.core.decide.decision import Decision
from agentguard.core.wrap.dialect import COMMANDS
from agentguard.errors import GuardError
from tests.sandbox.servers import web_server


def populate(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def snapshot(root):
    """Every path's mode and bytes (a link's target, None for a folder)."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = Path(folder, name)
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            else:
                content = path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (mode, content)
    return found


def all_bytes(root):
    """Of every file, in a folder that a guard may still be tidying."""
    found = []
    for folder, _, files in os.walk(root):
        for path in filter(Path.is_file, (Path(folder, name) for name in files)):
            with suppress(FileNotFoundError):
                found.append(path.read_bytes())
    return b"".join(found)


def git(root, *argv):
    done = subprocess.run(["git", *argv], cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def repository(root, files):
    """A repository on `main` with `files` in one commit."""
    populate(root, files)
    git(root, "init", "-q", "-b", "main")
    with open(Path(root, ".git/config"), "a") as config:
        config.write("[user]\n\tname = Test\n\temail = test@example.org\n")
    git(root, "add", "-A")
    git(root, "commit", "-q", "-m", "start")


def eventually(condition, seconds=60):
    """Wait for `condition` to give a true value, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def waits_for_a_lock(pid):
    """Whether the kernel lists the process as blocked on a file's lock."""
    rows = map(str.split, Path("/proc/locks").read_text().splitlines())
    return any("->" in row and str(pid) in row for row in rows)


@contextmanager
def refused_with(code):
    with pytest.raises(GuardError) as caught:
        yield
    assert caught.value.code == code, caught.value


def need(*programs):
    """Skip where a program is not installed. CI installs them all, so there it is a failure."""
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


PYTHON = '[commands.python3]\ndecision = "allow"\nany_args = true\n'
# With a loopback address listed, all of them mean the host's.
VIA_PROXY = 'network = true\n[network]\nallow = ["127.0.0.1:1"]\n'


def write(guard, path, content):
    return guard.call("write_file", {"path": path, "content": content})


def script(guard, code, **arguments):
    """Run Python code as a command. The guard's policy needs `PYTHON`."""
    return guard.call("run_command", {"command": ["python3", "-S", "-c", code], **arguments})


def run(guard, command, **options):
    return guard.call("run_command", {"command": command}, **options)


def approve(guard, **options):
    return guard.approve(guard.status().digest, **options)


def logged(guard, event=None):
    from agentguard.core.log.read import events

    found = events(f"{guard._session.state}/audit")
    return [record for record in found if event in (None, record["event"])]


def session_of(guard):
    """The engine behind a guard, with its policy loaded."""
    guard.tools()
    return guard._session


def revise(make_guard, ws):
    """Each thing that a person can do to a plan short of deciding on it, for the events that they log."""
    guard = make_guard('[approvals]\ncommand = "ask"', plan="revised")
    populate(ws, {"long.txt": "first\n" + "same\n" * 20 + "last\n"})
    for word in ("first", "last"):
        guard.call("edit_file", {"path": "long.txt", "old": word, "new": word.upper()})
    run(guard, "true", approver=lambda request: "always")
    run(guard, "false")
    for act in (
        lambda digest: guard.approve(digest, actions=True),
        lambda digest: guard.comment("long.txt:1", "Why?"),
        lambda digest: guard.comment("long.txt", "Why not?"),
        lambda digest: guard.reject(hunks="long.txt:1", digest=digest),
        lambda digest: guard.correct("long.txt", 2, 2, "mine", digest=digest),
        lambda digest: guard.decide(Decision(digest=digest, send_back="Again")),
        lambda digest: guard.rewind(0),
    ):
        assert act(guard.status().digest).error is None
    write(guard, "clash.txt", "the plan's\n")
    populate(ws, {"clash.txt": "mine\n"})
    assert guard.resolve("clash.txt", "mine").error is None
    guard.try_out(["true"], None)
    wrap = [sys.executable, "-m", "agentguard", "-C", ws, "--plan=wrapped", "--policy=dev", "wrap"]
    ask = "import os, urllib.request as u; url = os.environ['OPENAI_BASE_URL']"
    ask += """; u.urlopen(url + '/responses', b'{"model": "m"}')"""
    ask += "; u.urlopen(url + '/models'); u.urlopen(url + '/files')"  # one passes, and one is refused
    assert make_guard("", plan="wrapped").comment("clash.txt", "mind this").error is None
    said = {"prompt": "go", "last_assistant_message": "done"}
    ran = {"tool_input": {"command": "make"}, "agent_id": "a1"}
    reports = [("prompt", said), ("prompt", ran), ("after", said), ("after", ran), ("end", said)]
    hooks = "; ".join(f"echo '{json.dumps(report)}' | {COMMANDS[moment]}" for moment, report in reports)
    hooks += "; echo left-out > agentguard.toml"
    subprocess.run([*wrap, "bash"], input=hooks.encode(), capture_output=True)
    with web_server() as model:
        variables = {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": f"http://127.0.0.1:{model.port}"}
        subprocess.run([*wrap, "python3", "-c", ask], input=b"", env=os.environ | variables)
    repository(ws, {})
    brancher = make_guard("", plan="as-a-branch")
    write(brancher, "branched.txt", "new\n")
    assert approve(brancher, branch="ready").error is None and brancher.undo().error is None
    starter = make_guard("", plan="jobs")
    for command in ("true", "sleep 100"):
        job = starter.call("run_command", {"command": command, "background": True}).data["job"]
        if command != "true":
            starter.stop_job(job)
        starter.call("check_job", {"job": job, "wait_seconds": 60})
    online = make_guard(PYTHON + VIA_PROXY, plan="asks-about-hosts")
    online.ask_about_hosts(lambda command, host, ended: True)
    with web_server() as server:
        script(online, f"import urllib.request as u; u.urlopen('http://127.0.0.1:{server.port}/')")
        approve(online, actions=True)
