"""What a command needs before it starts, in the foreground or as a job."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from agentguard.base.display import visible_line
from agentguard.core import git
from agentguard.core.backend import Job
from agentguard.core.call.context import Context
from agentguard.core.call.permit import sees_execs
from agentguard.core.files import View, is_dir
from agentguard.core.plan.caches import Kind
from agentguard.core.plan.jobs import open_loopback
from agentguard.core.policy import machine, shell
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy
from agentguard.core.policy.programs import installed, on_path
from agentguard.core.policy.script import Script
from agentguard.core.run.hosts import HostQuestions, reached
from agentguard.core.run.judge import Judge
from agentguard.errors import Failed, Invalid


def lookups_in(view: View) -> Lookups:
    """What the policy's decisions may know of the plan's view and of this host."""
    workspace = view.workspace.path

    def locate(path: str, cwd: str) -> str:
        holder, real = view.locate(path, cwd)
        return holder.workspace.name(real)

    def held(real: str) -> tuple[View, str]:
        return view.locate(real) if real.startswith("/") else (view, real)

    return Lookups(
        workspace=workspace,
        home=os.path.expanduser("~"),
        virtual_env=os.environ.get("VIRTUAL_ENV", ""),
        resolve=view.resolve,
        locate=locate,
        type_of=lambda path: node.type if (node := View.stat(*held(path))) else None,
        names=lambda path: View.names(*held(path)),
        installed=partial(installed, workspace=workspace),
        on_path=partial(on_path, workspace=workspace),
    )


def timeout_for(policy: Policy, asked: float | None, default: float, key: str) -> float:
    """`key` is the limit on what may be asked for."""
    most = getattr(policy.limits, key)
    if asked is not None and not 0 < asked <= most:
        hint = f"leave it out for the default. {machine.who_can_change(policy, f'limits.{key}')}"
        raise Invalid("invalid_arguments", f"timeout_seconds must be above 0 and at most {most:g}", hint)
    return asked or default


def start_folder(view: View, cwd: str) -> str:
    folder = view.resolve(cwd)
    if not is_dir(view.stat(folder)):
        raise Failed("not_found", f"cwd {visible_line(cwd)} is not a folder", "list_files shows the folders.")
    return folder


def judge_for(context: Context, script: Script, agreed: bool) -> Judge | None:
    session = context.session
    if not script.shell or (not sees_execs(session) and shell.denies_no_program(context.policy)):
        return None
    return Judge(context.policy, lookups_in(context.view), session.state, agreed=agreed)


def announce(context: Context, script: Script, backend: str) -> None:
    facts = {"rules": list(script.rules), "backend": backend, "command": script.text}
    context.facts.update(facts)
    outward = script.network or script.unsandboxed
    context.log_start(sync=outward, **facts)
    if outward:
        context.taint(f"a command could reach the network: {visible_line(script.text[:200])}")
    elif context.session.untrusted:
        context.taint("a command ran, and it could read the paths that the policy marks untrusted")


@contextmanager
def shared_loopback(context: Context, script: Script) -> Iterator[int | None]:
    """The jobs' own. Not for a command with the network: any job could use its proxy."""
    ports = context.policy.network.host_ports
    fd = None if script.privileged else open_loopback(context.session.plan.folder, ports)
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)


def cache_kind(script: Script) -> Kind:
    if script.network and not script.unsandboxed:
        return "network"
    return "secret" if script.privileged else "ordinary"


def job_for(context: Context, script: Script, timeout: float) -> Job:
    session, policy = context.session, context.policy
    view = View(session.workspace, context.view.staged)
    caches, kind = session.plan.caches, cache_kind(script)
    sandbox = session.plan.sandbox_for(privileged=script.privileged, read_only=script.read_only)
    folders = sandbox, caches.private(kind)
    if kind == "network":
        caches.basis.add(view.staged.values())
    secrets = {name: os.environ[name] for it in script.stages for name in it.secrets if name in os.environ}
    proxy = None
    if script.network and not script.unsandboxed:
        record = partial(session.record, "network_connection", call=context.call)
        proxy = session.equipment.proxy(policy.network.allow, record, HostQuestions(context, script.text))
    is_scratch = partial(session.is_scratch, view)
    seen = git.prepare(view)
    script = git.refreshing(script, view)
    spans = context.masker.spans
    job = Job(script, seen, policy, *folders, timeout, is_scratch, secrets, proxy, context.cancel, spans)
    return dataclasses.replace(job, reached=partial(reached, session, context.call), caches=caches)
