"""The review with which an agent's run ends."""

from collections.abc import Callable

import click

from agentguard.base.display import visible_line
from agentguard.cli.options import Options
from agentguard.cli.terminal.output import at_terminal, say, show
from agentguard.cli.terminal.prompts import confirm_plan
from agentguard.guard import Guard


def offer_review(options: Options, guard: Guard, revise: Callable[[], None] | None = None) -> bool:
    """False if the person approved and the plan could not be applied."""
    if guard.status() is None:
        return True
    click.echo()
    if not at_terminal():
        show(guard.diff_parts())
    elif result := confirm_plan(guard, revise):
        say(result.output, err=result.error is not None)
        return result.error is None
    if plan := guard.status():
        command = f"{options.command_for(plan.name)} approve --digest {plan.digest[:12]}"
        click.echo(f"\nThe plan has not been applied. To apply it:\n  {visible_line(command)}")
    return True
