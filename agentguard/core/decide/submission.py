"""What the agent has submitted stays submitted, whatever the person then does to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentguard.core.plan.notes import Notes
from agentguard.core.plan.store import PlanStore
from agentguard.core.plan.version import Version


def has_lasting_summary(version: Version) -> bool:
    """One that an earlier release stored has no format, and lapses as it did there."""
    return version.notes.summary is not None and bool(version.notes.summary_format)


@contextmanager
def staying_submitted(plan: PlanStore) -> Iterator[None]:
    """Around a person's change to the plan. A clash suspends the submission until it is resolved."""
    before = plan.version()
    was_submitted = before.submitted or bool(before.notes.clashes and before.notes.submitted)
    yield
    after = plan.version()
    if was_submitted and has_lasting_summary(after) and not (after.submitted or after.notes.clashes):
        plan.annotate(Notes(submitted=after.digest))
