"""The person's side: look at a plan, then approve, reject or undo it."""

import json
import os
import sys

import click
import msgspec

from agentguard.cli.options import Options
from agentguard.cli.prompts import choose_plan, confirm, prepare_review, review_by_file
from agentguard.cli.terminal import at_terminal, finish, progress, say, show, status_of
from agentguard.core.display import some, visible_line
from agentguard.core.review.summary import render, summary
from agentguard.core.state import set_aside
from agentguard.errors import Denied, Invalid
from agentguard.guard import Guard

_all = click.option("--all", "everything", is_flag=True, help="List every path; fold nothing in the summary.")
_only = click.option(
    "--only", metavar="GLOB", multiple=True, help="Just the paths that match (gitignore syntax). Repeatable."
)


def _waiting(options: Options, *, ask: bool = False, digest: str | None = None) -> Guard:
    """The plan that was named; else the only one waiting, the digest's, or the person's choice."""
    guard = options.guard()
    names = [] if options.plan_was_named else guard.plans()
    if len(names) > 1 and digest:
        for name in names:
            other = options.guard(plan=name)
            if (plan := other.status()) and plan.digest.startswith(digest.lower()):
                return other
        # No plan has it. One that is waiting gives the refusal, and logs it.
        names = [options.plan if options.plan in names else names[0]]
    elif len(names) > 1 and ask and at_terminal():
        names = [choose_plan(names)]
    return options.guard(plan=names[0]) if len(names) == 1 and names[0] != options.plan else guard


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON, or null when it is empty.")
@_all
@click.pass_obj
def status(options: Options, as_json: bool, everything: bool) -> None:
    """Summarise the plan, risks first, and name the other plans.

    $ agentguard status --json | jq -r .digest
    """
    guard = _waiting(options)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(guard.status())))
        return
    with progress("preparing the summary"):
        text = summary(guard.review(), everything)
    if others := [name for name in guard.plans() if name != guard.plan_name]:
        text += f"Other plans (choose with --plan NAME): {some(others, len(others))}"
    show(text, page=everything)
    for folder in () if os.path.exists(f"{options.state()}/audit") else set_aside(options.workspace):
        note = "note: another folder was at this path before. Its plans, undo and log follow it, and wait in"
        click.echo(f"{note} {visible_line(folder)}", err=True)


@click.command()
@click.option("--patch", is_flag=True, help="Print a patch for `git apply` instead.")
@_all
@click.pass_obj
def diff(options: Options, patch: bool, everything: bool) -> None:
    """Show the summary, then every change in full.

    $ agentguard diff
    $ agentguard diff --patch > plan.patch
    """
    guard = _waiting(options)
    with progress("preparing the diff"):
        text = guard.diff(patch=True) if patch else render(guard.review(), everything)
    (say if patch else show)(text)


@click.command()
@click.pass_obj
def review(options: Options) -> None:
    """Go through the plan file by file, as with `git add -p`.

    Accept, skip or reject each file. Git data and actions are offered only when every file is accepted.

    $ agentguard review
    """
    if not at_terminal():
        hint = "read `agentguard diff`, then run `agentguard approve --digest DIGEST [--only GLOB]`."
        raise Invalid("approval_required", "review asks questions, and this is not a terminal", hint)
    guard = _waiting(options, ask=True)
    shown = prepare_review(guard)
    if shown.empty:
        show(summary(shown))
        return
    results = review_by_file(guard, shown)
    for result in results:
        say(result.output, err=result.error is not None)
    if not results:
        say("Nothing was applied. The plan is kept.")
    sys.exit(max(map(status_of, results), default=0))


@click.command()
@click.option(
    "--digest", metavar="DIGEST", help="What you reviewed: whole, or its first 12 or more characters."
)
@_only
@click.pass_obj
def approve(options: Options, digest: str | None, only: tuple[str, ...]) -> None:
    """Apply the plan to the workspace.

    At a terminal this shows the diff and asks. Elsewhere it needs --digest. A digest that is out of date
    applies nothing.

    $ agentguard approve
    $ agentguard approve --digest 3f9a1c07b2e4 --only 'docs/**'
    """
    guard = _waiting(options, ask=True, digest=digest)
    if digest is not None:
        with progress("applying"):
            result = guard.approve(digest, only=only)
        finish(result)
    if not at_terminal():
        raise Invalid(
            "approval_required",
            "approve needs --digest when it is not at a terminal",
            "read `agentguard diff`, which gives the digest, then run `agentguard approve --digest DIGEST`.",
        )
    shown = prepare_review(guard, only)
    if shown.empty and guard.status() is None:
        show(summary(shown))
    elif outcome := confirm(guard, shown, whole=not only):
        finish(outcome)
    else:
        raise Denied("declined", "nothing was applied, and the plan is kept", "`agentguard reject` drops it.")


@click.command()
@_only
@click.option("-m", "--message", metavar="WHY", default="", help="Reaches the agent with its next result.")
@click.pass_obj
def reject(options: Options, only: tuple[str, ...], message: str) -> None:
    """Drop the plan, or a part of it. `restore` brings it back.

    $ agentguard reject -m 'keep the old name'
    """
    guard = _waiting(options, ask=True)
    with progress("rejecting"):
        result = guard.reject(message, only=only)
    if not result.error and (name := guard.plan_name) != options.plan:
        say(f"This is the plan {name}, so restoring it takes --plan {name}.")
    finish(result)


@click.command()
@click.pass_obj
def restore(options: Options) -> None:
    """Bring back what was last rejected.

    $ agentguard restore
    """
    with progress("restoring"):
        result = options.guard().restore()
    finish(result)


@click.command()
@click.pass_obj
def refresh(options: Options) -> None:
    """Merge your own changes to the workspace into the plan.

    The plan gets a new digest. Where both sides changed the same lines, the conflict stays.

    $ agentguard refresh && agentguard approve
    """
    guard = _waiting(options, ask=True)
    with progress("merging"):
        result = guard.refresh()
    finish(result)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(readable=False))
@click.pass_obj
def export(options: Options, folder: str) -> None:
    """Write out the workspace as the plan would leave it.

    $ agentguard export ../preview
    """
    guard = _waiting(options, ask=True)
    with progress("exporting"):
        result = guard.export(folder)
    finish(result)


@click.command()
@click.option("--redo", is_flag=True, help="Apply again what was last undone.")
@click.pass_obj
def undo(options: Options, redo: bool) -> None:
    """Take back the last approval. Repeat it to go further back.

    $ agentguard undo
    $ agentguard undo --redo
    """
    with progress("redoing" if redo else "undoing"):
        result = options.guard().undo(redo=redo)
    finish(result)
