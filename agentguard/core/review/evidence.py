"""Which commands ran on a plan, how each ended, and whether that was on exactly these files."""

import re

from msgspec import Struct

from agentguard.base.display import count, some, stage_statuses
from agentguard.core.files import View, Workspace
from agentguard.core.plan.operations import Ran
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Version
from agentguard.core.review.since import Survey

_PIPE = re.compile(r"(?<![|\\])\|(?!\|)")


class Trial(Struct, frozen=True):
    ran: Ran
    fails: bool  # it failed, and the plan's files are still those that it ran on
    current: bool  # neither they nor the workspace's have changed since
    later_edits: int
    drifted: list[str]  # the workspace's files that have; looked for only while the plan's have not

    @property
    def ending(self) -> str:
        """`exit 0, before 2 later edits`."""
        ran = self.ran
        how = f"exit {ran.exit_code}" + (f" (stopped: {ran.stopped})" if ran.stopped else "")
        if ran.claimed:
            how = f"{'no exit status' if ran.exit_code is None else how} by the client's word"
            how += " (of a pipeline, only the last stage counts)" * bool(
                ran.exit_code == 0 and _PIPE.search(ran.command)
            )
        if ran.pipelines:
            how += (
                f" ({stage_statuses(ran.pipelines)})"
                if ran.exit_code
                else f", but {stage_statuses(ran.pipelines)}"
            )
        if self.current:
            # It may have tested first and changed them afterwards.
            return f"{how}, on this plan" + (f" (it changed {ran.changed} itself)" if ran.changed else "")
        if self.drifted:
            return f"{how}, before {some(self.drifted)} changed in the workspace"
        return (
            f"{how}, before {count(self.later_edits, 'later edit') if self.later_edits else 'later changes'}"
        )


def trials(workspace: Workspace, plan: PlanStore, version: Version) -> list[Trial]:
    """Oldest first: each command's last run, and a failure that no change to the plan has answered."""
    past, base, survey = plan.past(), plan.history.base(), Survey(View(workspace, version.staged))
    runs = [(it.ran, past.edits - it.edits) for it in past.commands if it.ran]
    last = {(ran.command, ran.cwd): ran for ran, _ in runs}
    found = []
    for ran, later_edits in runs:
        is_on_version = ran.files == version.files
        if is_on_version or ran.files == last[ran.command, ran.cwd].files:
            # An earlier release noted no listing.
            drifted = survey.changed_since(ran.ctime_ns, ran.listing) if is_on_version and ran.listing else []
            found.append(
                Trial(
                    ran=ran,
                    fails=is_on_version and ran.failed and ran.exit_code is not None,
                    current=is_on_version and ran.base == base and not drifted,
                    later_edits=later_edits,
                    drifted=drifted,
                )
            )
    return found
