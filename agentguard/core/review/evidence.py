"""Which commands ran on a plan, how each last ended, and whether that was on exactly these files."""

from msgspec import Struct

from agentguard.base.display import count
from agentguard.core.plan.operations import Ran
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Version


class Trial(Struct, frozen=True):
    ran: Ran
    current: bool
    later_edits: int

    @property
    def ending(self) -> str:
        """`exit 0, before 2 later edits`."""
        how = f"exit {self.ran.exit_code}" + (f" (stopped: {self.ran.stopped})" if self.ran.stopped else "")
        if self.current:
            # It may have tested first and changed them afterwards.
            own = f" (it changed {self.ran.changed} itself)" if self.ran.changed else ""
            return f"{how}, on this plan{own}"
        return (
            f"{how}, before {count(self.later_edits, 'later edit') if self.later_edits else 'later changes'}"
        )


def trials(plan: PlanStore, version: Version) -> list[Trial]:
    """Oldest first."""
    past, now = plan.past(), (version.files, plan.history.base())
    return [
        Trial(ran=it.ran, current=(it.ran.files, it.ran.base) == now, later_edits=past.edits - it.edits)
        for it in past.commands
        if it.ran
    ]
