"""Complete a path that the plan changes, from the folder where the person stands. It may not be on disk."""

import os
from contextlib import suppress

import click

from agentguard.base.display import visible_line
from agentguard.cli.options import Options
from agentguard.cli.which_plan import waiting
from agentguard.core.state import has_been_used
from agentguard.errors import GuardError


def planned_paths(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    given = context.find_root().params
    options = Options(given["workspace"], given["policy"], given["plan"], prompts=False)
    with suppress(GuardError, OSError), context:
        options.look_upwards()
        plan = waiting(options).glance() if has_been_used(options.workspace) else None
        paths = [os.path.relpath(change.path, options.below) for change in plan.changes] if plan else []
        offered = (path for path in paths if start.startswith("..") or not path.startswith("../"))
        return [path for path in offered if path.startswith(start) and path == visible_line(path)]
    return []
