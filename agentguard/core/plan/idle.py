"""Plans that nobody is working in, whose layers, mirrors and caches can go."""

import fcntl
import os
import time
from contextlib import AbstractContextManager, closing, suppress

from agentguard.base.storage import locked
from agentguard.core.plan.store import PlanStore, stored_plans
from agentguard.errors import GuardError

_FORGOTTEN_SECONDS = 24 * 3600


def between_calls(plan: PlanStore) -> AbstractContextManager[None]:
    """Raises `BlockingIOError` while a call changes the plan, or a command runs in it."""
    return locked(plan.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_idle(plan: PlanStore) -> bool:
    """A wrapped client's run can hold changes that are not staged yet."""
    return plan.version().empty and not plan.has_jobs() and not os.path.exists(f"{plan.folder}/wrap")


def release_others(state: str, name: str) -> None:
    """When the plan `name` ends. It keeps its own, since the next task is likely to be its own too."""
    for other in stored_plans(state):
        holds_any = any(os.path.exists(f"{state}/plans/{other}/{it}") for it in ("sandbox", "caches"))
        if other != name and holds_any:
            with suppress(OSError, GuardError), closing(PlanStore(state, other)) as plan:
                _release(plan)


def _release(plan: PlanStore) -> None:
    is_forgotten = time.time() - os.stat(plan.folder).st_mtime > _FORGOTTEN_SECONDS  # a command touches it
    if is_forgotten or plan.past().ending:
        with between_calls(plan), locked(f"{plan.folder}/server.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
            if is_idle(plan):
                plan.clear_scratch()
                if is_forgotten:
                    plan.caches.drop()
