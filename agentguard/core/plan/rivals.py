"""Other plans that change the same files. Whichever lands second has to be merged."""

from contextlib import closing, suppress

from agentguard.base.display import some
from agentguard.core.files import Change
from agentguard.core.plan.store import PlanStore, stored_plans
from agentguard.errors import GuardError


def rivals(state: str, name: str, changes: list[Change]) -> list[str]:
    """A line for each, beside the plan `name` with these changes."""
    paths, lines = {change.path for change in changes if not change.is_folder}, []
    for other in stored_plans(state) if paths else ():
        with (
            suppress(GuardError),
            closing(PlanStore(state, other)) as plan,
        ):  # its own review says what is wrong
            if other != name and (shared := sorted(paths.intersection(plan.version().staged))):
                lines.append(f"the plan {other} also changes {some(shared)}")
    return lines
