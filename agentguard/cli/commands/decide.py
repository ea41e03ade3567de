"""The person's side: look at a plan, then approve, reject or undo it."""

import json
import os
from itertools import chain

import click
import msgspec

from agentguard.base.display import some, visible_line
from agentguard.cli.commands.revise import job_lines
from agentguard.cli.completion import planned_paths
from agentguard.cli.options import Options
from agentguard.cli.subfolder import FROM_TOP
from agentguard.cli.terminal.hunk_review import walk
from agentguard.cli.terminal.output import at_terminal, finish, progress, say, say_parts, show
from agentguard.cli.terminal.prompts import agrees, confirm, confirm_actions, prepare_review
from agentguard.cli.which_plan import waiting
from agentguard.core.review.summary import summary
from agentguard.core.state import set_aside
from agentguard.errors import Denied, Invalid
from agentguard.results import RefusedHost

_all = click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Fold nothing: list every path, and show what commands wrote in ignored folders.",
)
_only = click.option(
    "--only",
    metavar="GLOB",
    multiple=True,
    shell_complete=planned_paths,
    help="Just the paths that match (gitignore syntax). Repeatable.",
)


def _host_line(refused: RefusedHost) -> str:
    barred = f"  ({refused.barred})" if refused.barred else ""
    return visible_line(f"  {refused.host}  [{refused.plan}] {refused.program}{barred}")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON, or null when it is empty.")
@_all
@click.pass_obj
def status(options: Options, as_json: bool, everything: bool) -> None:
    """Summarise the plan, risks first, and name the other plans.

    $ agentguard status --json | jq -r .digest
    """
    guard = waiting(options)
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(guard.status())))
        return
    with progress("preparing the summary"):
        text = summary(guard.review(), everything)
    if jobs := job_lines(guard.jobs()):
        heading = "Jobs (`agentguard jobs --stop JOB` ends one, and `--publish PORT` opens a port):"
        text += "\n".join([heading, *jobs, ""])
    if hosts := list(map(_host_line, guard.refused_hosts())):
        heading = "Refused hosts (`agentguard policy always --host HOST` allows one, with no restart):"
        text += "\n".join([heading, *hosts, ""])
    if others := [name for name in guard.plans() if name != guard.plan_name]:
        text += f"Other plans (choose with --plan NAME): {some(others, len(others))}"
    show(text, page=everything)
    for folder in () if os.path.exists(f"{options.state()}/audit") else set_aside(options.workspace):
        note = "note: another folder was at this path before. Its plans, undo and log follow it, and wait in"
        click.echo(f"{note} {visible_line(folder)}", err=True)


@click.command()
@click.option("--patch", is_flag=True, help="Print a patch for `git apply` instead.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the plan changes anything, else with 0.")
@_all
@click.argument("paths", nargs=-1, metavar="[PATH]...", shell_complete=planned_paths)
@click.pass_obj
def diff(options: Options, patch: bool, exit_code: bool, everything: bool, paths: tuple[str, ...]) -> None:
    """Show the summary, then every change, or those at some paths.

    $ agentguard diff
    $ agentguard diff src/app.py
    $ agentguard diff --patch > plan.patch
    $ agentguard run -- ruff format . && agentguard diff --exit-code
    """
    options.plan_was_named |= exit_code  # a check is about the plan that `run` used, never an agent's other
    guard, patterns = waiting(options), options.patterns(paths)
    with progress("preparing the diff"):
        parts = guard.diff_parts(patterns, patch, everything)
        first = next(parts, "")
        # A patch leaves out commits, actions and empty folders.
        changes = bool(first) or (exit_code and patch and not guard.review(patterns).empty)
    if paths and not changes and not (exit_code and all(_may_exist(options, path) for path in paths)):
        hint = "`agentguard status --all` lists them."
        if options.below != ".":
            hint += f" Paths start in the current folder, or at the project's top after `{FROM_TOP}`."
        raise Invalid("not_found", "no change in the plan matches", hint)
    if not (first or patch or paths):
        first = summary(guard.review())
    if first:
        (say_parts if patch else show)(chain([first], parts))
    if exit_code and changes:
        raise click.exceptions.Exit(1)


def _may_exist(options: Options, typed: str) -> bool:
    """A check of a misspelt path must not pass."""
    is_pattern = any(sign in typed for sign in "*?[!")
    return is_pattern or os.path.lexists(os.path.join(options.workspace, options.path(typed)))


@click.command()
@_all
@click.option("--web", is_flag=True, help="Review in a browser. The first line printed is the address.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="For --web. Default: a free one.")
@click.option("--no-open", is_flag=True, help="For --web: start no browser.")
@click.pass_obj
def review(options: Options, everything: bool, web: bool, port: int | None, no_open: bool) -> None:
    """Go through the plan hunk by hunk, or in a browser.

    Accept, skip, reject, edit or comment on each. Git data and actions are offered only when all is accepted.

    $ agentguard review
    $ agentguard review --web
    """
    if web:
        from agentguard.web.server import serve

        start = {"plan": options.plan} if options.plan_was_named else {}
        start |= {"all": "1"} if everything else {}
        return serve(options.workspace, options.policy, port or 0, start, open_browser=not no_open)
    if port is not None or no_open:
        raise click.UsageError("--port and --no-open go with --web.")
    if not at_terminal():
        hint = (
            "use --web, or read `agentguard diff` and run `agentguard approve --digest DIGEST [--only GLOB]`."
        )
        raise Invalid("approval_required", "review asks questions, and this is not a terminal", hint)
    guard = waiting(options, ask=True)
    shown = prepare_review(guard)
    if shown.empty:
        show(summary(shown))
        return None
    if result := walk(guard, shown, everything):
        finish(result)
    return say("Nothing was applied. The plan is kept.")


@click.command()
@click.option(
    "--digest", metavar="DIGEST", help="What you reviewed: whole, or its first 12 or more characters."
)
@_only
@click.option("--actions", is_flag=True, help="Only run the waiting actions, on the plan as it is.")
@click.option("--branch", metavar="NAME", help="Write it as commits on this new branch, and touch no file.")
@_all
@click.pass_obj
def approve(
    options: Options,
    digest: str | None,
    only: tuple[str, ...],
    actions: bool,
    branch: str | None,
    everything: bool,
) -> None:
    """Apply the plan to the workspace.

    At a terminal this shows the diff and asks. Elsewhere it needs --digest. A digest that is out of date
    applies nothing.

    $ agentguard approve
    $ agentguard approve --digest 3f9a1c07b2e4 --only 'docs/**'
    $ agentguard approve --actions
    $ agentguard approve --branch fix-login
    """
    if actions and only:
        raise click.UsageError("--actions applies no file, so it takes no --only.")
    if branch is not None and (actions or only):
        raise click.UsageError("--branch takes the whole plan, and neither --only nor --actions.")
    guard, only = waiting(options, ask=True, digest=digest), options.patterns(only)
    if digest is not None:
        with progress("applying"):
            result = guard.approve(digest, only=only, actions=actions, branch=branch)
        finish(result)
    if not at_terminal():
        raise Invalid(
            "approval_required",
            "approve needs --digest when it is not at a terminal",
            "read `agentguard diff` for the digest, then repeat this command with `--digest DIGEST`.",
        )
    shown = prepare_review(guard, only)
    if shown.empty and guard.status() is None:
        show(summary(shown))
        return
    if actions:
        outcome = confirm_actions(guard, shown)
    else:
        outcome = confirm(guard, shown, whole=not only, everything=everything, branch=branch)
    if outcome is None:
        raise Denied("declined", "nothing was applied, and the plan is kept", "`agentguard reject` drops it.")
    finish(outcome)


@click.command()
@_only
@click.option("-m", "--message", metavar="WHY", default="", help="Reaches the agent with its next result.")
@click.option(
    "--hunk",
    "hunks",
    metavar="PATH:N",
    multiple=True,
    shell_complete=planned_paths,
    help="As `diff` numbers it. Repeatable.",
)
@click.option("--digest", metavar="DIGEST", help="Reject only if this is still the plan. --hunk needs it.")
@click.pass_obj
def reject(
    options: Options, only: tuple[str, ...], message: str, hunks: tuple[str, ...], digest: str | None
) -> None:
    """Drop the plan, or a part of it. `restore` brings it back.

    $ agentguard reject -m 'keep the old name'
    $ agentguard reject --hunk src/app.py:2 --digest 3f9a1c07b2e4
    """
    if hunks and digest is None:
        raise click.UsageError("--hunk needs --digest, which `agentguard diff` prints above the hunks.")
    guard = waiting(options, ask=True, digest=digest)
    with progress("rejecting"):
        places = list(map(options.path, hunks))
        result = guard.reject(message, only=options.patterns(only), hunks=places, digest=digest)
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

    Its commits are replayed on yours, and it gets a new digest. Lines that clash get git's markers.

    $ agentguard refresh && agentguard approve
    """
    guard = waiting(options, ask=True)
    with progress("merging"):
        result = guard.refresh()
    finish(result)


@click.command()
@click.argument("path", shell_complete=planned_paths)
@click.option(
    "--keep", type=click.Choice(["mine", "plan"]), required=True, help="Whose side, where they clash."
)
@click.option("--digest", metavar="DIGEST", help="Only if this is still the plan.")
@click.pass_obj
def resolve(options: Options, path: str, keep: str, digest: str | None) -> None:
    """Settle a conflict in the plan, and in its commits. The file's other changes stay.

    $ agentguard resolve CHANGELOG.md --keep plan
    """
    guard = waiting(options, ask=True, digest=digest)
    with progress("resolving"):
        result = guard.resolve(options.path(path), keep, digest=digest)
    finish(result)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(readable=False))
@click.pass_obj
def export(options: Options, folder: str) -> None:
    """Write out the workspace as the plan would leave it.

    $ agentguard export ../preview
    """
    guard = waiting(options, ask=True)
    with progress("exporting"):
        result = guard.export(folder)
    finish(result)


@click.command()
@click.option("--redo", is_flag=True, help="Apply again what was last undone.")
@click.option("--even-if-pushed", is_flag=True, help="Do not ask about commits that a remote has.")
@click.pass_obj
def undo(options: Options, redo: bool, even_if_pushed: bool) -> None:
    """Take back the last approval. Repeat it to go further back.

    With --plan, that plan's last, unless a later one depends on it.

    $ agentguard undo
    $ agentguard --plan docs undo
    $ agentguard undo --redo
    """
    guard, plan = options.guard(), options.plan if options.plan_was_named else None
    with progress("redoing" if redo else "undoing"):
        result = guard.undo(redo=redo, plan=plan, even_if_pushed=even_if_pushed)
    if result.error and result.error.code == "already_pushed" and at_terminal():
        say(result.error.message, err=True)
        if not agrees("Undo it here, though the remote keeps it?"):
            raise Denied("declined", "nothing was undone", "`git revert` takes a commit back for everyone.")
        with progress("undoing"):
            result = guard.undo(plan=result.data["plan"], digest=result.data["digest"], even_if_pushed=True)
    finish(result)


@click.command()
@click.pass_obj
def gc(options: Options) -> None:
    """Free what nothing needs in the state folder, and show the rest.

    Plans, undo and the log stay. It is safe while an agent works.

    $ agentguard gc
    """
    with progress("freeing"):
        result = options.guard().gc()
    finish(result)
