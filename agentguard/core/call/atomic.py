"""Several calls that join the plan together, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentguard.core.apply.apply import recover
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.past import Past
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Version
from agentguard.core.session import Session


@contextmanager
def atomic(session: Session) -> Iterator[None]:
    """Calls made inside only stage. If it is left by an exception, the plan is as it was before."""
    with session.writing():
        recover(session)
        plan = session.plan
        before, known = plan.version(), plan.history.operations(plan.name)
        session.rehearsing = True
        try:
            yield
        except BaseException:
            _revert(plan, before, known)
            session.record("plan_reverted", digest=before.digest)
            raise
        finally:
            session.rehearsing = False


def _revert(plan: PlanStore, before: Version, known: list[Operation]) -> None:
    """The calls leave no step and no evidence."""
    ids = {operation.id for operation in known}

    def added() -> list[Operation]:
        return [it for it in plan.past().operations if it.id not in ids]

    if any(operation.kind == "step" for operation in added()):
        with plan.taking_back():  # even if a step removed what an earlier one wrote and ran
            plan.go_back(Operation(kind="revert", by="plan"), before)
    plan.history.forget(added())
    if plan.past().ending is None:  # how a command ended before is evidence again, in its old place
        commands = Past(known).commands
        plan.history.forget(commands)
        plan.history.add_all([(operation, None) for operation in commands])
