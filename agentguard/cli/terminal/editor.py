"""Lines of a plan's file in the person's own editor."""

import re

import click

from agentguard.base.display import visible_line
from agentguard.cli.terminal.prompts import agrees
from agentguard.core.review.editing import Correction, editable, with_corrections
from agentguard.core.review.snapshot import Review
from agentguard.errors import GuardError


def edit_lines(review: Review, path: str, lines: range, earlier: Correction | None) -> Correction | None:
    """None if they were left as they are. It starts from the `earlier` edit of them, if there is one."""
    # For the editor's colours. The agent chose the name, which a shell is about to be given.
    suffix = found[0] if (found := re.search(r"\.[A-Za-z0-9]{1,10}\Z", path)) else ".txt"
    try:
        start = typed = earlier.text if earlier else editable(review.view, path, lines[0], lines[-1])
        unedited = (None, start, start.removesuffix("\n") + "\n")  # click ends the last line
        while (saved := click.edit(typed, extension=suffix, require_save=False)) not in unedited:
            correction = Correction(path, lines[0], lines[-1], typed := saved or "")
            if _fits(review, correction):
                return correction
            if not agrees("Edit your text again?"):
                break
    except (GuardError, click.ClickException, UnicodeError) as error:
        click.echo(visible_line(str(error)), err=True)
    click.echo("Nothing was edited.", err=True)
    return None


def _fits(review: Review, correction: Correction) -> bool:
    try:
        with_corrections(review.view, correction.path, [correction])
    except GuardError as error:
        click.echo(str(error), err=True)
        return False
    return True
