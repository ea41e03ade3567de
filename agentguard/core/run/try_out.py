"""A person's own program, confined, on the plan's view. Its effects are dropped. No tool reaches it."""

import fcntl
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentguard.base.storage import locked, remove_tree
from agentguard.core.backend import LiveBackend, Outcome, Terminal
from agentguard.core.plan.refresh import with_files_merged
from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.core.run.publish import refuse_openings
from agentguard.core.run.run import Run, Ties
from agentguard.core.session import Session
from agentguard.errors import Denied

if TYPE_CHECKING:
    from socket import socket

_SECONDS = 7 * 24 * 3600
_WITH_TERMINALS = ("namespaces", "landlock")
# An agent's commands are told that nobody is there.
_QUIETED = ("TERM", "COLORTERM", "NO_COLOR", "PAGER", "GIT_PAGER", "EDITOR", "VISUAL")


def persons_variables() -> dict[str, str]:
    return {name: os.environ.get(name, "") for name in _QUIETED}


def try_out(
    session: Session, argv: list[str], terminal: Terminal | None, cwd: str, published: Sequence["socket"]
) -> Outcome:
    """It has layers of its own and takes no lock on the plan, so the agent and the review go on meanwhile."""
    backend = session.backend()
    if terminal and backend.name not in _WITH_TERMINALS:
        message = f"the {backend.name} backend has no terminal"
        raise Denied("command_denied", message, "name a program, and run it with `</dev/null`.")
    if published and not isinstance(backend, LiveBackend):
        message = f"the {backend.name} backend has no private loopback whose ports could be published"
        raise Denied("command_denied", message, "`agentguard doctor` says how to get namespaces.")
    refuse_openings([it.getsockname()[1] for it in published], session.policy.network.host_ports)
    variables = tuple(persons_variables().items()) if terminal else ()
    # Through sh, so that the name is looked up as in the sandbox, with the project's venv first.
    start = f'cd {shlex.quote(f"./{cwd}")} && exec "$@"'
    stage = Stage(("sh", "-c", start, "sh", *argv), "/bin/sh", env=variables)
    script = Script((Pipeline((stage,)),), shlex.join(argv), shell=True)
    limits = session.policy.limits
    policy = replace(session.policy, limits=replace(limits, shown_bytes=limits.output_bytes))
    session.masker()
    with _own_folder(f"{session.plan.folder}/try") as folder, session.reading():
        version, call = session.plan.version(), os.urandom(6).hex()
        merged = with_files_merged(session.plan, session.workspace, version)
        run = Run(session, script, _SECONDS, policy=policy, folder=folder, version=merged)
        session.record("plan_tried", by=session.approver_name, digest=version.digest, command=script.text)
        return run.to_end(Ties(call=lambda: call, terminal=terminal, published=published))


@contextmanager
def _own_folder(shared: str) -> Iterator[str]:
    """The last to leave removes them all, and so also what a killed one left."""
    try:
        with locked(f"{shared}.lock", fcntl.LOCK_SH):
            os.makedirs(shared, 0o700, exist_ok=True)
            yield tempfile.mkdtemp(dir=shared)
    finally:
        with suppress(BlockingIOError), locked(f"{shared}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
            remove_tree(shared)
