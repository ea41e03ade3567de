"""What a command needs before it starts, in the foreground or as a job."""

import os
import shlex
from functools import partial

from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.core.call.context import Context
from agentguard.core.call.permit import sees_execs
from agentguard.core.files import View, is_dir
from agentguard.core.policy import machine, shell
from agentguard.core.policy.model import Policy
from agentguard.core.policy.script import Script, Stage
from agentguard.core.run.hosts import HostQuestions
from agentguard.core.run.judge import Judge
from agentguard.core.run.lookups import lookups_in
from agentguard.core.run.run import Ties
from agentguard.errors import Denied, Failed, Invalid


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


def with_variables(context: Context, script: Script, *, waits: bool = False) -> Script:
    """Those of the person's `--env`. A script that `waits` is stored, so it names those that it passes on."""
    variables = context.shell.variables if context.shell else {}
    if not variables:
        return script
    if barred := machine.barred_variables(context.policy, variables):
        hint = machine.who_can_change(context.policy, "sandbox.env")
        raise Denied(
            "command_denied", f"this machine's policy does not let a command get {some(barred)}", hint
        )
    given = {name: value for name, value in variables.items() if value is not None}
    if "PATH" in given and not script.shell:
        _refuse_bare_names(script)
    passed = tuple(name for name in variables if name not in given)
    values = given if waits else given | {name: os.environ[name] for name in passed}

    def with_them(stage: Stage) -> Stage:
        return replace(stage, env=(*values.items(), *stage.env), secrets=stage.secrets + passed * waits)

    pipelines = (replace(line, stages=tuple(map(with_them, line.stages))) for line in script.pipelines)
    words = [*(f"{name}={shlex.quote(value)}" for name, value in given.items()), *passed]
    return replace(script, pipelines=tuple(pipelines), text=f"export {' '.join(words)}; {script.text}")


def _refuse_bare_names(script: Script) -> None:
    """With no shell, each program was found before it was judged, and another PATH would be passed over."""
    if names := [stage.argv[0] for stage in script.stages if stage.argv and "/" not in stage.argv[0]]:
        message = f"--env PATH would not choose which {some(names)} runs: that is looked up on your own PATH"
        raise Invalid("invalid_arguments", message, "give its path, or put PATH=... before `agentguard`.")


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


def ties_for(context: Context, script: Script, judge: Judge | None) -> Ties:
    session, proxy = context.session, None
    if script.network and not script.unsandboxed:
        record = partial(session.record, "network_connection", call=context.call)
        ask = HostQuestions(session, context.call, script.text, context.hints, may_ask=bool(context.approved))
        proxy = session.equipment.proxy(context.policy.network.allow, record, ask)
    streams = context.shell.streams if context.shell else None
    return Ties(
        call=lambda: context.call,
        streams=streams,
        cancel=context.cancel,
        judge=judge,
        proxy=proxy,
        joins_jobs=True,
    )
