"""Whether a command may start: the rules' verdict, [approvals], and what the sandbox at hand can do."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from agentguard.base.display import some, visible_line
from agentguard.core.backend import is_offline, no_network
from agentguard.core.files import Staged, View
from agentguard.core.policy import always, machine, shell
from agentguard.core.policy.commands import decide
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy, Verdict
from agentguard.core.policy.rules import rule_for
from agentguard.core.policy.script import Script
from agentguard.core.run.lookups import lookups_in
from agentguard.core.session import Session
from agentguard.errors import Denied, Failed, GuardError

Command = str | list[str]


class Permit(NamedTuple):
    script: Script
    asks: bool  # it may run only with a person's yes
    why: str


def permit_for(session: Session, command: Command, cwd: str, view: View) -> Permit:
    if own := session.plan.own_files.shown(view, session.plan.history.base()):
        view = View(view.workspace, Staged(view.staged | own, stand_ins=frozenset(own)))
    lookups = lookups_in(view)
    permit = _placed(session, command, cwd, lookups)
    if permit.script.network and not permit.script.unsandboxed:
        _refuse_if_offline(session)
    if permit.script.unsandboxed and session.policy.paths.readable:
        # With no sandbox, nothing would keep those folders unchanged, or their hidden files unseen.
        why = "paths.readable is closed to a command that has no sandbox: use read_file or search_files."
        in_workspace = dataclasses.replace(lookups, locate=lookups.resolve)
        with _because(why):
            decide(_without_shell(session.policy), command, cwd, in_workspace)
    return permit


def _placed(session: Session, command: Command, cwd: str, lookups: Lookups) -> Permit:
    """For the sandbox that this machine has."""
    policy = session.policy
    try:
        script = decide(policy, command, cwd, lookups)
    except GuardError as error:
        from agentguard.core.policy.remedies import advise

        advise(error, policy, lambda other: decide(other, command, cwd, lookups), cwd, lookups)
        raise
    permit = weigh(session, script)
    if permit.script.unsandboxed:
        return permit
    if missing := _missing_sandbox(session):  # then a command is an unsandboxed one, and is judged as that
        if policy.approvals.unsandboxed == "deny":
            hint = f'{missing.hint} Or an operator can set unsandboxed = "ask" under [approvals].'
            if machine.decides(policy, "approvals.unsandboxed"):
                hint = f"{missing.hint} {machine.who_can_change(policy, 'approvals.unsandboxed')}"
            raise Denied("sandbox_unavailable", missing.message, hint.strip())
        why = "With no sandbox, a command needs a rule, and gets no shell."
        listed_only = replace(policy, approvals=replace(policy.approvals, unlisted="deny"))
        script = _decide_without(listed_only, command, cwd, lookups, why)
        return weigh(session, replace(script, unsandboxed=True))
    if permit.script.shell and not sees_execs(session) and not shell.denies_no_program(policy):
        why = "This backend cannot see what a shell starts, so one runs only if no program is denied."
        return weigh(session, _decide_without(policy, command, cwd, lookups, why))
    return permit


def _decide_without(policy: Policy, command: Command, cwd: str, lookups: Lookups, why: str) -> Script:
    """With no shell, whatever the policy says, and no wrapper that it allows for the sake of one."""
    shell_less = _without_shell(policy)
    with _because(why):
        script = decide(shell_less, command, cwd, lookups)
        for stage in script.stages if policy.approvals.shell != "deny" else ():
            rule = rule_for(policy, os.path.basename(stage.argv[0])) if stage.argv else None
            if (
                rule
                and rule.wrapper
                and not decide(shell_less, list(stage.argv), stage.cwd, lookups).read_only
            ):
                message = f"{visible_line(stage.argv[0])} would start programs that nothing judges"
                raise Denied("command_denied", message, "run the program directly.")
    return script


def _without_shell(policy: Policy) -> Policy:
    return replace(policy, approvals=replace(policy.approvals, shell="deny"))


@contextmanager
def _because(why: str) -> Iterator[None]:
    try:
        yield
    except GuardError as error:
        error.hint = f"{error.hint} {why}".strip()
        raise


def _refuse_if_offline(session: Session) -> None:
    with ExitStack() as stack:
        if session.policy.sandbox.backend == "auto":
            backend = session.backend()
        else:  # trying a named one could reach another machine
            backend = stack.enter_context(closing(session.equipment.untried_backend(session.policy)))
        if is_offline(backend):
            raise no_network(backend.name)


def _missing_sandbox(session: Session) -> Failed | None:
    if session.policy.sandbox.backend != "auto":  # trying a named one could reach another machine
        return None
    try:
        session.backend()
    except Failed as error:
        if error.code != "sandbox_unavailable":
            raise
        return error
    return None


def sees_execs(session: Session) -> bool:
    is_local = session.policy.sandbox.backend in ("auto", "namespaces", "landlock")
    return is_local and getattr(session.backend(), "sees_execs", False)


def weigh(session: Session, script: Script) -> Permit:
    """The rules' verdict with [approvals] on top: deny beats ask beats allow."""
    policy, approvals = session.policy, session.policy.approvals
    reasons: dict[Verdict, list[str]] = {"deny": [], "ask": [], "allow": []}

    def setting(name: str) -> str:
        return machine.setting(policy, f"approvals.{name}")

    outward = []
    if script.unsandboxed:
        why = "it runs outside the sandbox, and can read and change anything that you can"
        outward.append(f"{why} ({setting('unsandboxed')})")
        reasons[approvals.unsandboxed].append(outward[-1])
    if script.network:
        listed = [*policy.network.allow, *always.hosts(session.state, policy)]
        hosts = ", ".join(listed) or "no host is listed under [network] allow"
        if policy.machine and "network.allow" in policy.machine.keys:
            hosts += f", within {policy.machine.title}"
        outward.append(f"it uses the network: {hosts} ({setting('network')})")
        reasons[approvals.network].append(outward[-1])
    reasons[approvals.command].append(f"commands have {setting('command')}")
    reasons[script.verdict].append(_rules_reason(policy, script))
    if script.shell and approvals.shell == "ask":
        reasons["ask"].append(f"it needs a shell ({setting('shell')})")
        script = replace(script, asked=())
    if (
        reasons["ask"]
        and always.is_open_to(policy, script)
        and always.covers(session.state, policy, script.asked)
    ):
        reasons["ask"] = []
    if outward and session.plan.exposure.taints():
        reasons["ask"].append(f"the agent has taken in untrusted content, and {outward[0]}")
    if reasons["deny"]:
        hint = f"do without it. {machine.who_can_change(policy, _denying_key(policy, script))}"
        raise Denied("command_denied", f"{visible_line(script.text)}: {'; '.join(reasons['deny'])}", hint)
    return Permit(script, bool(reasons["ask"]), "; ".join(reasons["ask"]))


def _denying_key(policy: Policy, script: Script) -> str:
    if script.unsandboxed and policy.approvals.unsandboxed == "deny":
        return "approvals.unsandboxed"
    return (
        "approvals.network" if script.network and policy.approvals.network == "deny" else "approvals.command"
    )


def _rules_reason(policy: Policy, script: Script) -> str:
    unlisted = [argv[0] for argv in script.asked if argv[0] not in policy.commands]
    if unlisted and policy.approvals.unlisted == "ask":
        programs = some(list(dict.fromkeys(unlisted)))
        return f"no rule lists {programs} ({machine.setting(policy, 'approvals.unlisted')})"
    return f'its rule says "{script.verdict}"'
