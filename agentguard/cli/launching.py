"""`launch`: the user's own client, with the guard's tools in place of its own."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

import click

from agentguard.cli.closing import offer_review
from agentguard.cli.options import Options
from agentguard.cli.serve import selecting
from agentguard.cli.terminal import at_terminal, say
from agentguard.core.places import state_home
from agentguard.errors import Failed
from agentguard.integrations import clients
from agentguard.integrations.clients.launch import (
    LISTED,
    linked_home,
    our_program,
    place_for_settings,
    settings_for,
    with_listings,
)
from agentguard.integrations.clients.settings import Settings


@click.command()
@click.argument("name", metavar="CLIENT", type=click.Choice(clients.NAMES))
@click.option(
    "--print", "only_print", is_flag=True, help="Show the command and its files, and start nothing."
)
@click.argument("arguments", nargs=-1, metavar="[-- ARGS...]")
@click.pass_obj
def launch(options: Options, name: str, only_print: bool, arguments: tuple[str, ...]) -> None:
    """Start a client with agentguard's tools in place of its own.

    CLIENT is claude, codex, gemini or opencode, and ARGS go to it. It keeps your login, and your
    configuration files are not changed. When it exits, you review the plan.

    $ agentguard launch claude
    $ agentguard launch codex -- exec "fix the failing test"
    """
    client, program = clients.load(name), shutil.which(name)
    if not (program or only_print):
        hint = f"install {client.title}, as with `npm install -g {client.package}`."
        raise Failed("not_found", f"{name} is not on PATH", hint)
    with redirect_stdout(sys.stderr):
        guard = options.guard()
        guard.tools()  # a broken policy is reported here, where the client cannot hide it
    guard.hold_plan()
    place = place_for_settings(options.workspace)
    with tempfile.TemporaryDirectory(prefix="agentguard-launch-", dir=place) as temporary:
        folder = Path(temporary)
        ours = [*our_program(state_home()), *selecting(options, guard.plan_name)]
        server = shlex.join([*ours, "mcp", "--launched", str(os.getpid()), str(folder / LISTED)])
        settings = settings_for(client, folder, options.workspace, server)
        _introduce(client, guard.plan_name)
        if only_print or not program:
            say(_described(client, settings, folder, options.workspace, arguments))
            return
        program = os.path.abspath(program)
        settings = with_listings(client, program, options.workspace, settings)
        settings.write(folder)
        with linked_home(client, folder):
            status = _run([program, *settings.arguments, *arguments], settings.environment, options.workspace)
        if not status and not (folder / LISTED).exists():
            say(f"{client.title} never asked for agentguard's tools.", err=True)
    with redirect_stdout(sys.stdout if at_terminal() else sys.stderr):  # a script reads the client's output
        is_settled = offer_review(options, guard)
    raise click.exceptions.Exit(status or int(not is_settled))


def _introduce(client: clients.Client, plan: str) -> None:
    say(f"{client.title} gets agentguard's tools. Its changes collect in the plan {plan}.", err=True)
    say(f"Built-in tools that could not be removed: {client.launch.remaining or 'none'}.", err=True)
    say(f"Still runs on the host, unconfined: {client.launch.on_host}.", err=True)


def _described(
    client: clients.Client, settings: Settings, folder: Path, workspace: str, arguments: tuple[str, ...]
) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in settings.environment.items()]
    command = shlex.join([client.program, *settings.arguments, *arguments])
    parts = [
        "# These files last only while `launch` runs. By hand, the server is `agentguard -C FOLDER mcp`.",
        f"cd {shlex.quote(workspace)}\n{' '.join([*variables, command])}",
    ]
    parts += [f"# {folder / path}\n{content.strip()}" for path, content in settings.files.items()]
    if catalog := client.launch.catalog:
        listing = shlex.join([client.program, *catalog.listing])
        parts.append(
            f"# {folder / catalog.file}: the output of `{listing}`, each model with\n{catalog.changes}"
        )
    if others := client.launch.other_servers:
        listing = shlex.join([client.program, *others.listing])
        parts.append(f"# Also, for each server in `{listing}`\n{shlex.join(others.arguments)}")
    if features := client.launch.features:
        listing, names = shlex.join([client.program, *features.listing]), ", ".join(features.names)
        parts.append(f"# Also, for each of these in `{listing}`: {names}\n{shlex.join(features.arguments)}")
    if client.launch.home_variable:
        parts.append(f"# The rest of {folder / 'home'} is links to what your own home holds.")
    return "\n\n".join(parts)


def _run(argv: list[str], environment: dict[str, str], workspace: str) -> int:
    told_to_end: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        told_to_end.append(number)
        client.send_signal(number)

    with ExitStack() as restore:
        # A client can leave the streams non-blocking, or the terminal raw. What was typed at it is dropped
        # too, since it is no answer to the review.
        for stream in (0, 1, 2):
            with suppress(OSError):  # it is closed
                restore.callback(os.set_blocking, stream, os.get_blocking(stream))
        if os.isatty(0):
            restore.enter_context(suppress(termios.error))  # it has hung up
            restore.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
        # Some clients believe PWD over the folder that they are in.
        client = subprocess.Popen(argv, cwd=workspace, env=os.environ | environment | {"PWD": workspace})
        for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends these to the client too
            restore.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, pass_on))
        status = client.wait()
    if told_to_end:  # so there is no review; the plan is kept
        raise click.exceptions.Exit(128 + told_to_end[0])
    return status if status >= 0 else 128 - status
