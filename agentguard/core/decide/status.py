"""A plan as a person's program sees it, now or once it is submitted."""

import math
import time

from msgspec.structs import replace

from agentguard.core.plan.conflicts import find_conflicts, held_open
from agentguard.core.plan.store import PlanStore, stored_plans
from agentguard.core.plan.version import Version
from agentguard.core.review.evidence import Trial, trials
from agentguard.core.session import Session
from agentguard.results import Evidence, Plan

_POLL_SECONDS = 0.1
_MOST_DRIFTED = 100


def status(session: Session, store: PlanStore | None = None, version: Version | None = None) -> Plan | None:
    """Unless a `version` has them, it is without a running client's latest changes."""
    store = store or session.plan
    with session.reading():
        version = version or store.version()
        conflicts = find_conflicts(session.workspace, version)
        if (plan := version.for_result(store.name, version.staged.values(), conflicts)) is None:
            return None
        evidence = list(map(_evidence, trials(session.workspace, store, version)))
    held = held_open(session.workspace, version.staged.values())
    return replace(plan, evidence=evidence, held_open=held, client_running=store.has_client())


def _evidence(trial: Trial) -> Evidence:
    return Evidence(
        command=trial.ran.command,
        exit_code=trial.ran.exit_code,
        current=trial.current,
        failed=trial.ran.failed,
        pipelines=list(map(list, trial.ran.pipelines)),
        drifted=trial.drifted[:_MOST_DRIFTED],
        claimed=trial.ran.claimed,
        output=trial.ran.output,
    )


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
