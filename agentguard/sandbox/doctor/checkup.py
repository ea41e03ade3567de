"""Find what a backend enforces here, by running a probe in it against decoys made for the purpose."""

import json
import os
import platform
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentguard.base.display import some
from agentguard.base.storage import remove_tree
from agentguard.core import git
from agentguard.core.files import View, Workspace
from agentguard.core.policy.in_force import load_policy
from agentguard.core.policy.model import Limits, Paths, Policy
from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.errors import Failed, GuardError
from agentguard.sandbox import backends
from agentguard.sandbox.doctor import apparmor
from agentguard.sandbox.local import obstacles
from agentguard.sandbox.protocol import Backend, Job

_PROBE_SECONDS = 30
_PROBE = """
import json, multiprocessing, os, socket, sys
outside, state, port, pid = sys.argv[1:]
def works(act):
    try:
        act()
    except OSError:
        return False
    return True
def own_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname(), 5).close()
def host_socket():
    os.chdir(outside)
    socket.socket(socket.AF_UNIX).connect("socket")
open("effect", "w").close()
print(json.dumps({
    "hidden_files_absent": not works(lambda: open("hidden")),
    "no_reading_outside": not works(lambda: open(f"{outside}/decoy")),
    "no_writing_outside": not works(lambda: open(f"{outside}/decoy", "r+")),
    "no_chmod_outside": not works(lambda: os.chmod(f"{outside}/decoy", 0o600)),
    "outside_names_hidden": not works(lambda: os.stat(f"{outside}/decoy")),
    "state_unreadable": not works(lambda: os.listdir(state)),
    "no_host_tcp": not works(lambda: socket.create_connection(("127.0.0.1", int(port)), 5)),
    "no_host_unix_sockets": not works(host_socket),
    "no_signals_outside": not works(lambda: os.kill(int(pid), 0)),
    "other_processes_hidden": not works(lambda: os.stat(f"/proc/{pid}")),
    "loopback_for_tests": works(own_server),
    "shared_memory_for_tests": works(multiprocessing.Lock),
}))
"""

_BLIND = (
    "it cannot see the programs that a command starts. The log does not list them, and a shell runs only"
    " under a policy that denies no program."
)
_REMEDIES = {
    "programs_seen": f"{_BLIND} Something else has the one seccomp listener, as WSL2's mirrored"
    " networking does.",
    "no_signals_outside": "a command can signal your other processes; Linux 6.12 stops that.",
    "loopback_for_tests": "tests cannot listen on a port. `host_loopback = true` under [sandbox] lets them,"
    " and opens the host's whole network.",
    "shared_memory_for_tests": "Python's multiprocessing cannot make locks: agentguard may not read a"
    " command's memory here, as with `kernel.yama.ptrace_scope` above 1.",
}
_NOT_PROBED = "only its start was tested; docs/remote.md says what it enforces."


class Checkup(NamedTuple):
    name: str
    available: bool
    reason: str | None  # why it is not, and what fixes that
    enforces: dict[str, bool]
    notes: list[str]


def examine(path: str, policy_name: str | None, state: str) -> tuple[dict[str, Any], bool]:
    """The report, and whether the policy loads and commands can run confined."""
    warnings = []
    try:
        policy, loaded = load_policy(path, policy_name, state, git.in_other_worktrees), True
    except GuardError as error:
        policy, loaded = Policy(), False
        warnings.append(f"every call is refused: {error.message}; {error.hint}")
    named = policy.sandbox.backend
    names = dict.fromkeys(backends.AUTOMATIC if named == "auto" else (named, *backends.AUTOMATIC))
    checkups = [check_up(name, policy, path, state) for name in names]
    chosen = next((each.name for each in checkups if each.available and named in ("auto", each.name)), None)
    with closing(git.open_workspace(path, policy, state)) as workspace:
        view, hidden = View(workspace), workspace.hidden_with_reasons()
        tracked = [name for name in hidden if git.tracks(view, name, os.path.isdir(f"{path}/{name}"))]
        warnings += git.withheld(workspace) + git.unfetched(workspace)
    if tracked:
        warnings.append(
            f"git tracks hidden files ({some(tracked)}), so commands get stubs of them from its history,"
            " and cannot change them or push them to a remote that lacks them."
        )
    if policy.machine and policy.machine.overruled:
        warnings.append(f"{policy.machine.title} narrows {', '.join(policy.machine.overruled)}.")
    if policy.sandbox.host_loopback and chosen == "landlock":
        warnings.append("`host_loopback` is set: commands have this machine's whole network.")
    has_namespaces = any(each.available for each in checkups if each.name == "namespaces")
    return {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "workspace": path,
        "state": state,
        "backend": chosen,
        "unsandboxed": policy.approvals.unsandboxed,
        "layers": [layer.title for layer in policy.layers],
        "hidden": hidden if loaded else {},
        "backends": [each._asdict() for each in checkups],
        "warnings": warnings,
        "setup": apparmor.commands() if obstacles.needs_profile() and not has_namespaces else None,
    }, bool(chosen and loaded)


def check_up(name: str, policy: Policy, workspace: str, state: str) -> Checkup:
    try:
        with closing(backends.make(name, policy)) as backend:
            if reason := backend.unavailable(workspace):
                return Checkup(name, False, reason, {}, [])
            if name not in backends.AUTOMATIC:  # the probe needs this machine's Python
                return Checkup(name, True, None, {}, [_NOT_PROBED, _BLIND])
            enforces = probe(backend, policy, state)
    except GuardError as error:
        return Checkup(name, False, f"{error.message}; {error.hint}", {}, [])
    return Checkup(name, True, None, enforces, [text for row, text in _REMEDIES.items() if not enforces[row]])


def probe(backend: Backend, policy: Policy, state: str) -> dict[str, bool]:
    with ExitStack() as stack:
        outside = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = tempfile.mkdtemp(prefix="doctor-", dir=state)
        stack.callback(remove_tree, folder)
        stack.callback(backend.close)
        project = Path(outside, "project")
        project.mkdir()
        (project / "hidden").touch()
        Path(outside, "decoy").touch()
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # A socket's path is short, and TMPDIR's may be long.
        held = os.open(outside, os.O_RDONLY)
        stack.callback(os.close, held)
        stack.enter_context(socket.create_server(f"/proc/self/fd/{held}/socket", family=socket.AF_UNIX))
        waiting = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
        decoy = stack.enter_context(subprocess.Popen(waiting, stdin=subprocess.PIPE))

        python = os.path.realpath(sys.executable)
        sandbox = replace(policy.sandbox, read=(f"{sys.base_prefix}/lib", python))
        policy = replace(policy, paths=Paths(hidden=("hidden",)), layers=(), limits=Limits(), sandbox=sandbox)
        workspace = stack.enter_context(closing(Workspace(str(project), policy, folder)))
        arguments = (outside, folder, str(tcp.getsockname()[1]), str(decoy.pid))
        stage = Stage((python, "-I", "-S", "-c", _PROBE, *arguments), python)
        script = Script((Pipeline((stage,)),), "probe")
        job = Job(  # by hand, since it is on no plan
            script=script,
            view=View(workspace),
            policy=policy,
            folder=f"{folder}/plan",
            cache=f"{folder}/cache",
            timeout_seconds=_PROBE_SECONDS,
            is_scratch=lambda path, is_folder: False,
        )
        outcome = backend.run(job)
        if outcome.stopped == "timeout_seconds":
            hint = "the machine may be busy, so run `agentguard doctor` again."
            raise Failed("backend_error", f"the probe did not finish in {_PROBE_SECONDS} s", hint)
        if outcome.exit_code:
            cause = outcome.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            cause = cause or (f"stopped ({outcome.stopped})" if outcome.stopped else "it printed nothing")
            hint = "report this."
            raise Failed("backend_error", f"the probe failed with status {outcome.exit_code}: {cause}", hint)
        captured = "effect" in outcome.effects and not (project / "effect").exists()
        seen = bool(outcome.processes)
        return {"changes_go_to_the_plan": captured, "programs_seen": seen, **json.loads(outcome.stdout)}
