"""`try`: the person's own command or shell, on the plan's view."""

import os
import shutil
import signal
import sys
from functools import partial

import click

from agentguard.base.display import count
from agentguard.cli.options import Options
from agentguard.cli.publishing import listen, publish_option
from agentguard.cli.terminal import relay
from agentguard.cli.terminal.output import at_terminal, say
from agentguard.cli.which_plan import waiting
from agentguard.core.backend import Terminal


@click.command("try", context_settings={"allow_interspersed_args": False})
@publish_option
@click.argument("argv", nargs=-1, metavar="[-- ARGV...]")
@click.pass_obj
def try_out(options: Options, publish: tuple[int, ...], argv: tuple[str, ...]) -> None:
    """Run your own command, or a shell, on the plan.

    It sees the workspace as the plan would leave it. It is confined, has no network, and its changes are
    dropped. The exit status is its own.

    $ agentguard try
    $ agentguard try -- pytest -x --pdb
    $ agentguard try --publish 5173 -- npm run dev
    """
    terminal = Terminal(relay.size(), relay.TerminalLink().serving) if at_terminal() else None
    if not (argv or terminal):
        raise click.UsageError("a shell needs a terminal. Name a program: agentguard try -- pytest")
    guard = waiting(options, ask=True)
    if len(argv) == 1 and " " in argv[0]:  # as with `run`, that is a command string
        argv = ("sh", "-c", argv[0])
    if not argv:
        argv = (os.environ.get("SHELL") or shutil.which("bash") or "sh",)
        say(
            f"A shell on the plan {guard.plan_name}. Nothing that you change is kept; `exit` leaves.",
            err=True,
        )
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that the terminal's modes are put back
        earlier = signal.signal(number, lambda number, _: sys.exit(128 + number))
        click.get_current_context().call_on_close(partial(signal.signal, number, earlier))
    outcome = guard.try_out(list(argv), terminal, options.below, listen(publish, "the sandbox"))
    say(os.fsdecode(outcome.stdout))
    say(os.fsdecode(outcome.stderr), err=True)
    notes = [f"hint: {hint}" for hint in outcome.hints]
    if outcome.stopped:
        notes.append(f"It was stopped at the limit {outcome.stopped} under [limits].")
    if outcome.effects:
        notes.append(f"Its changes to {count(len(outcome.effects), 'path')} were dropped.")
    say("\n".join(notes), err=True)
    raise click.exceptions.Exit(outcome.exit_code)
