"""Start a client, and see its changes into the plan however it ends."""

import dataclasses
import math
import os
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from agentguard.base.display import some
from agentguard.core.apply.apply import recover
from agentguard.core.backend import CLIENT_HOME, Client, LiveBackend
from agentguard.core.call.effects import starting
from agentguard.core.call.stage import write_denied
from agentguard.core.decide.refresh import BY_ITSELF, catch_up, keep_current
from agentguard.core.live.follower import changes_in
from agentguard.core.policy import always, machine
from agentguard.core.policy.model import Policy
from agentguard.core.policy.programs import installed
from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.core.run.run import Run, Ties, ending_facts
from agentguard.core.run.try_out import persons_variables
from agentguard.core.session import Session
from agentguard.core.wrap.following import ClientFollower
from agentguard.core.wrap.given import Console, Program, Wrapped
from agentguard.core.wrap.home import home_for, set_earlier_home_aside, shared_home
from agentguard.core.wrap.hooks.serving import Hooks
from agentguard.core.wrap.listing import listed
from agentguard.core.wrap.models import models_for
from agentguard.core.wrap.starts import Starts
from agentguard.core.wrap.traffic import Traffic
from agentguard.core.wrap.turns import Turns, begun
from agentguard.errors import Conflict, Denied, GuardError, Invalid
from agentguard.results import ClientInfo

_SUSPENDED = "agentguard-suspended"
# The kernel discards Ctrl-Z for a program with no parent in its session, so a shell with job control is that.
_AS_A_JOB = f"""exec 3>&2 2>/dev/null
go_on() {{
    [ -n "$(jobs -sp)" ] || exit "$1"
    (exec true {_SUSPENDED}); fg >/dev/null; go_on $?
}}
"$@" 2>&3 3>&-; go_on $?"""


def wrap(session: Session, program: Program, console: Console) -> Wrapped:
    backend = _backend(session)
    with ExitStack() as stack:
        with session.writing(), starting(session) as outset:
            _check_free(session, backend)
            keep_current(session)
            changes = changes_in(session.workspace)
            run = _run_of(session, program, console)
            if program.without_key and not (run.policy.network.allow or run.policy.network.host_ports):
                message = f"{program.name} has no key, so it would reach no model"
                raise Invalid("invalid_arguments", message, program.without_key)
            moved = set_earlier_home_aside(session, program)
            client = ClientInfo(via="wrap", name=program.name, version=program.version)
            turns = stack.enter_context(begun(session, run, backend, outset, client))
            follower = ClientFollower(session, run, turns, changes)
        traffic, home = Traffic(turns), shared_home(session, program)
        hooks = Hooks(turns, follower, program, home, may_idle=bool(console.terminal))
        stack.enter_context(run.on_its_own_backend())
        try:
            outcome = run.to_end(_ties(run.policy, program, console, turns, traffic, follower, hooks))
            turns.context.facts |= ending_facts(dataclasses.replace(outcome, processes=None))
        except GuardError as error:
            turns.failure = error
            raise
        finally:
            with follower.alone():
                follower.finish()
                turns.end(_about_late_secrets(turns.check_out.briefly_unhidden))
                catch_up(session, BY_ITSELF)
    hints = (*moved, *outcome.hints, *traffic.refusals(), *hooks.remarks(), *turns.remarks.values())
    return Wrapped(dataclasses.replace(outcome, hints=hints), hooks.resume)


def _check_free(session: Session, backend: LiveBackend) -> None:
    recover(session)
    if session.plan.has_client():
        message = f"a wrapped client is already working on the plan {session.plan.name}"
        raise Conflict("plan_busy", message, "name another plan with --plan.")
    if why := backend.cannot_wrap(session.workspace):
        raise _unavailable(why)


def _about_late_secrets(paths: set[str]) -> dict[str, str]:
    remark = f"{some(sorted(paths))} came while the client ran, and was briefly not hidden"
    return {"wrap:unhidden": remark} if paths else {}


def _unavailable(why: str) -> Denied:
    hint = "`agentguard doctor` says what this machine lacks. `agentguard launch` works with any backend."
    return Denied("sandbox_unavailable", f"a client cannot be wrapped here: {why}", hint)


def _backend(session: Session) -> LiveBackend:
    approvals, named = session.policy.approvals, session.policy.sandbox.backend
    if approvals.write == "deny":
        raise write_denied(session.policy)
    if approvals.command != "allow":
        setting = machine.setting(session.policy, "approvals.command")
        message = f"commands have {setting}, and a wrapped client has nobody to ask"
        raise Denied("command_denied", message, "use `agentguard launch`, or `--policy dev`.")
    if named not in ("auto", "namespaces"):
        raise _unavailable(f'that takes the namespaces backend, and the policy has backend = "{named}"')
    if not isinstance(backend := session.backend(), LiveBackend):
        strict = replace(session.policy, sandbox=replace(session.policy.sandbox, backend="namespaces"))
        session.equipment.backend(
            strict, session.path, True
        ).close()  # which raises with the cause and its fix
        raise _unavailable("that takes the namespaces backend")
    return backend


def _run_of(session: Session, program: Program, console: Console) -> Run:
    policy = session.policy
    hosts = (*policy.network.allow, *always.hosts(session.state, policy))
    allow = hosts if policy.approvals.network != "deny" else ()
    named = os.path.isabs(program.argv[0]) and installed(program.argv[0], session.path)
    own = [path for path in (named, program.own) if path]
    policy = replace(
        policy,
        network=replace(policy.network, allow=allow),
        sandbox=replace(policy.sandbox, read=(*policy.sandbox.read, *own)),
    )
    variables = {
        **(persons_variables() if console.terminal else {}),
        **program.variables,
        "HOME": CLIENT_HOME,
    }
    source = _AS_A_JOB if console.terminal else 'exec -- "$@"'
    argv = "bash", "-mc" if console.terminal else "-c", source, "wrap", *program.argv
    stage = Stage(argv, installed("bash", session.path), "", tuple(variables.items()))
    script = Script((Pipeline((stage,)),), program.command, shell=True, network=True)
    return Run(
        session, script, math.inf, policy=policy, folder=f"{session.plan.wrap_folder}/sandbox", is_client=True
    )


def _ties(
    policy: Policy,
    program: Program,
    console: Console,
    turns: Turns,
    traffic: Traffic,
    follower: ClientFollower,
    hooks: Hooks,
) -> Ties:
    session, allow = turns.context.session, policy.network.allow
    models = models_for(program.servers, policy, traffic.request)._replace(sending=hooks.delivery.see_request)
    proxy = traffic.proxy(program, models)
    if session.untrusted or allow or not models.tools_off:
        turns.context.taint("a wrapped client could reach the network, or paths that are marked untrusted")
    console.begins(allow)
    signs = {**hooks.signs, _SUSPENDED: lambda start: follower.suspend(console.suspend)}
    client = Client(
        folder=session.plan.wrap_folder,
        home=home_for(session, program),
        files=program.files,
        judge=Starts(turns, program.argv, program.own, signs, follower.before_start),
        listed=partial(listed, session, turns.context.call, program.command),
    )
    return Ties(
        call=lambda: turns.context.call,
        cancel=console.cancel,
        proxy=proxy,
        terminal=console.terminal,
        streams=console.streams,
        client=client,
        follow=hooks.following,
    )
