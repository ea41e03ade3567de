"""What each of a person's decisions has around it: the lock, the log of a refusal, and a result."""

import math
import time
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from msgspec.structs import replace

from agentguard.core.apply.apply import recover
from agentguard.core.call.context import Reply
from agentguard.core.call.record import plan_result, refusal_facts
from agentguard.core.plan.conflicts import find_conflicts
from agentguard.core.plan.store import PlanStore, Version, stored_plans
from agentguard.core.review.evidence import trials
from agentguard.core.session import Session
from agentguard.errors import Failed, GuardError
from agentguard.results import Evidence, Plan, Result, as_guard_error, error_result

P = ParamSpec("P")
_POLL_SECONDS = 0.1


def status(session: Session, store: PlanStore | None = None) -> Plan | None:
    store = store or session.plan
    version = store.version()
    conflicts = find_conflicts(session.workspace, version, version.staged)
    plan = plan_result(store.name, version, version.staged.values(), conflicts)
    evidence = [Evidence(it.ran.command, it.ran.exit_code, it.current) for it in trials(store, version)]
    return plan and replace(plan, evidence=evidence)


def wait(session: Session, timeout: float | None, any_plan: bool) -> Plan | None:
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    stores = {session.plan.name: session.plan}
    while True:
        for name in stored_plans(session.state) if any_plan else ():
            stores[name] = stores.get(name) or PlanStore(session.state, name)
        for store in stores.values():
            if store.version().submitted and (plan := status(session, store)) and plan.submitted:
                return plan
        if not time.monotonic() < deadline:
            return None
        time.sleep(_POLL_SECONDS)


def operation(act: Callable[Concatenate[Session, P], Reply]) -> Callable[Concatenate[Session, P], Result]:
    """Run with the plan locked, and make a result of whatever happens."""

    @wraps(act)
    def run(session: Session, /, *arguments: P.args, **keywords: P.kwargs) -> Result:
        try:
            session.load()
            session.masker()
            try:
                with session.writing():
                    recover(session)
                    reply = act(session, *arguments, **keywords)
                return Result("ok", reply.text, reply.data, status(session))
            except (GuardError, OSError) as caught:
                facts = refusal_facts(as_guard_error(caught))
                session.record("operation_refused", operation=act.__name__, by=session.approver_name, **facts)
                return replace(error_result(caught), plan=status(session))
        except (GuardError, OSError) as caught:
            return error_result(caught)

    return run


def occupied(session: Session) -> Version:
    version = session.plan.version()
    if version.empty:
        hint = "`agentguard status` lists plans."
        raise Failed("empty_plan", f"the plan {session.plan.name} is empty", hint)
    return version
