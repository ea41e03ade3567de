"""`launch`: the user's own client, with the guard's tools in place of its own."""

import json
import os
import shlex
import sys
import tempfile
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path

import click

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.cli.clients.offer_dev import offer_dev
from agentguard.cli.clients.process import run_client
from agentguard.cli.clients.project import AsItIs, Project, open_project, project_folders, project_top
from agentguard.cli.clients.servers import Servers
from agentguard.cli.clients.setup.along import given_settings, option_values
from agentguard.cli.clients.setup.copies import LeftOut
from agentguard.cli.clients.setup.skills import own_skill_files, project_skills
from agentguard.cli.closing_review import offer_review
from agentguard.cli.options import Options
from agentguard.cli.terminal.output import at_terminal, say
from agentguard.core.policy.programs import installed
from agentguard.errors import Denied, Failed
from agentguard.guard import Guard
from agentguard.integrations import clients
from agentguard.integrations.clients.launch import (
    LISTED,
    SKILLS,
    SOCKET,
    linked_home,
    place_for_settings,
    settings_for,
    with_listings,
)
from agentguard.integrations.clients.settings import ClientSettings, layered
from agentguard.integrations.clients.versions import major, version_of


@click.command()
@click.argument("name", metavar="CLIENT", type=click.Choice(clients.NAMES))
@click.option(
    "--print", "only_print", is_flag=True, help="Show the command and its files, and start no session."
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
    client = clients.load(name)
    with redirect_stdout(sys.stderr):
        guard = options.guard()
        guard.tools()  # a broken policy is reported here, where the client cannot hide it
    top = project_top(guard, options.workspace)
    program = installed(name, top)  # never the project's own file of that name
    if not (program or only_print):
        hint = f"install {client.title}, as with `npm install -g {client.package}`, outside the project."
        raise Failed("not_found", f"{name} is not on PATH", hint)
    guard.hold_plan()
    folders = project_folders(client, options.workspace, top)
    with ExitStack() as stack:
        place = place_for_settings(folders[-1])
        temporary = tempfile.TemporaryDirectory(prefix="agentguard-launch-", dir=place)
        folder = Path(stack.enter_context(temporary))
        if program:
            project = stack.enter_context(closing(open_project(guard, client, folders, top)))
            version = version_of(program, preexec_fn=project.enter)  # there: mise chooses by the folder
            client = _tested(client, version)
            _introduce(client, version, project, guard.plan_name)
        settings, arguments = _with_given(
            client, settings_for(client, folder, options.workspace), arguments, options
        )
        if only_print or not program:
            say(_described(client, settings, folder, options.workspace, arguments))
            return
        offer_dev(options)
        settings = with_listings(client, program, project.enter, settings)
        settings.write(folder)
        _skills(client, guard, folders[: folders.index(top) + 1]).write(folder)
        environment = settings.environment | _places(folders) | guard.git_variables()
        servers = stack.enter_context(closing(Servers(folder / SOCKET, _server(options, guard, folder))))
        with linked_home(client, folder):
            status = run_client([program, *settings.arguments, *arguments], environment, project, servers)
        if not status and not (folder / LISTED).exists():
            say(f"{client.title} never asked for agentguard's tools.", err=True)
    with redirect_stdout(sys.stdout if at_terminal() else sys.stderr):  # a script reads the client's output
        is_settled = offer_review(options, guard)
    raise click.exceptions.Exit(status or int(not is_settled))


def _tested(client: clients.KnownClient, version: str | None) -> clients.KnownClient:
    """The settings for that version. Another major version may take ours, and keep its tools all the same."""
    name = client.program
    known = [client, *(clients.load(name, number) for number in clients.later_majors(name))]
    for candidate in known:
        if version and major(candidate.launch.tested) == major(version):
            return candidate
    problem = f"{client.title} {version} is untested" if version else f"`{name} --version` gave no version"
    tested = " and ".join(candidate.launch.tested for candidate in known)
    message = f"{problem}, so its own tools might stay on (tested: {tested})"
    raise Denied("command_denied", message, f"`agentguard wrap {name}` confines it, whatever tools it has.")


def _introduce(client: clients.KnownClient, version: str | None, project: Project, plan: str) -> None:
    lines = [f"{client.title} gets agentguard's tools. Its changes collect in the plan {plan}."]
    remaining = client.launch.remaining or "none"
    if version == client.launch.tested:
        lines.append(f"Built-in tools that could not be removed: {remaining}.")
    else:
        tested = f"Built-in tools that could not be removed from {client.launch.tested}: {remaining}."
        lines.append(f"{tested} Yours is {version}, which may have more.")
    if isinstance(project, AsItIs):
        lines.append(f"It can itself write the project, and read hidden files ({project.why}).")
    else:
        lines.append("It sees the project read-only, without hidden files.")
    lines.append(f"Still runs on the host: {client.launch.on_host}.")
    say("\n".join(lines), err=True)


def _with_given(
    client: clients.KnownClient, ours: ClientSettings, arguments: tuple[str, ...], options: Options
) -> tuple[ClientSettings, tuple[str, ...]]:
    """Settings on the person's command line would replace ours, so they are merged beneath them."""
    option = client.setup.option
    if not (option and option.file in ours.files):
        return ours, arguments
    values, others = option_values(option, arguments)
    given = (given_settings(option, value, options.workspace)[1] for value in values)
    return layered([*(ClientSettings(files={option.file: json.dumps(it)}) for it in given), ours]), tuple(
        others
    )


def _skills(client: clients.KnownClient, guard: Guard, folders: list[str]) -> ClientSettings:
    sight, left_out, where = guard.sight(), LeftOut(), client.launch.project_skills
    files = project_skills(where, folders, sight, left_out) if where else {}
    if own := own_skill_files(client, sight, left_out):
        files[SKILLS] = json.dumps(own)
    say("\n".join(map(visible_line, left_out.lines())), err=True)
    return ClientSettings(files=files)


def _places(folders: list[str]) -> dict[str, str]:
    variables = {"PWD": folders[0]}  # some clients believe it over the folder that they are in
    if is_within(os.path.realpath(tempfile.gettempdir()), folders[-1]):  # where it cannot write
        variables["TMPDIR"] = "/tmp"
    return variables


def _server(options: Options, guard: Guard, folder: Path) -> list[str]:
    python = [sys.executable, "-P", "-m", "agentguard"]
    return [*python, *options.flags_for(guard.plan_name), "mcp", "--launched", str(folder / LISTED)]


def _described(
    client: clients.KnownClient,
    settings: ClientSettings,
    folder: Path,
    workspace: str,
    arguments: tuple[str, ...],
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
