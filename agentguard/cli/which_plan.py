"""Which plan a person's command is about."""

import click

from agentguard.cli.options import Options
from agentguard.cli.terminal.output import at_terminal
from agentguard.cli.terminal.prompts import choose_plan
from agentguard.guard import Guard


def waiting(options: Options, *, ask: bool = False, digest: str | None = None) -> Guard:
    """The plan that was named; else the only one waiting, the digest's, or the person's choice.

    Its content is kept for as long as the command runs.
    """
    guard = _choose(options, ask, digest)
    click.get_current_context().with_resource(guard.reading())
    return guard


def _choose(options: Options, ask: bool, digest: str | None) -> Guard:
    guard = options.guard()
    names = [] if options.plan_was_named else guard.plans()
    if len(names) > 1 and digest:
        for name in names:
            other = options.guard(plan=name)
            if other.has_shown(digest):
                return other
        # No plan has it. One that is waiting gives the refusal, and logs it.
        names = [options.plan if options.plan in names else names[0]]
    elif len(names) > 1 and ask and at_terminal():
        names = [choose_plan(names)]
    return options.guard(plan=names[0]) if len(names) == 1 and names[0] != options.plan else guard
