"""The entry points. A command's module is imported only when that command is asked for."""

import atexit
import contextlib
import functools
import gc
import importlib
import inspect
import io
import os
import sys
from typing import Any

import click

from agentguard.base.display import visible, visible_line
from agentguard.cli import signals
from agentguard.cli.options import Options
from agentguard.errors import GuardError, exit_status, from_os_error, shortage_as_os_error

_COMMANDS_OF = {
    "calls": "list read search write edit move delete job discard submit call",
    "decide": "status diff review approve reject restore refresh resolve export undo gc",
    "revise": "comment steps rewind wait jobs",
    "policy": "init check policy",
    "mcp": "mcp tools",
    "run": "run",
    "plan": "plan",
    "try_out": "try",
    "launch": "launch",
    "wrap": "wrap",
    "serve": "serve",
    "audit": "audit",
    "doctor": "doctor",
    "agent": "agent",
    "demo": "demo",
}
_MODULES = {name: module for module, names in _COMMANDS_OF.items() for name in names.split()}
_SECTIONS = {
    "Every day": "init launch wrap run review approve undo",
    "To look closer, and to steer": "status diff try jobs comment reject restore steps rewind refresh resolve"
    " export wait",
    "To set up, and to audit": "doctor demo policy check audit gc mcp serve tools agent",
    "An agent's tools, from the shell": f"{_COMMANDS_OF['calls']} plan",
}
_PERSONS = ("decide", "revise", "try_out", "audit", "policy", "doctor", "run", "plan")  # modules
WRAPPED = {"diff", "run", *(name for name, module in _MODULES.items() if module == "calls")}
_HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}


def _load(module: str, name: str) -> click.Command:
    members = vars(importlib.import_module(f"agentguard.cli.commands.{module}")).values()
    command = next(each for each in members if isinstance(each, click.Command) and each.name == name)
    for each in (command, *getattr(command, "commands", {}).values()):
        # A docstring ends with its examples, each after `$ `. Click leaves unwrapped what follows \b.
        text, *examples = inspect.cleandoc(each.help or "").split("\n$ ")
        if examples:
            each.help = "\n  ".join([f"{text}\n\b\nExample{'s' if examples[1:] else ''}:", *examples])
    return command


class _Reporting(click.Command):
    """Ends with a message and an exit status, not a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        # Python sets a stream that was closed at the start to None. These take the free numbers in turn, so
        # that no file of ours comes to be read or written in their place.
        if sys.stdin is None:
            os.open(os.devnull, os.O_RDONLY)
        sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
        sys.stderr = sys.stderr or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # for a locale that lacks a character
        try:
            try:
                with shortage_as_os_error():
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _drop_output()
            ctx.exit(141)
        except (KeyboardInterrupt, click.Abort) as stop:
            with contextlib.suppress(OSError):  # the terminal may be gone
                click.echo("\ninterrupted", err=True)
            ctx.exit(stop.status if isinstance(stop, signals.Ended) else 130)
        except OSError as error:
            failure: GuardError = from_os_error(error, _drop_output())
        except GuardError as error:
            failure = error
        click.echo(visible(str(failure)), err=True)
        raise click.exceptions.Exit(exit_status(failure.status, failure.code))


def _drop_output() -> str:
    """Its name, if the fault is its own. Python flushes once more as it exits, and would repeat that."""
    try:
        sys.stdout.flush()
    except OSError:
        name = os.path.realpath(f"/dev/fd/{sys.stdout.fileno()}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return name
    return ""


class _Commands(_Reporting, click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if not any(error.option_name in option.opts for option in self.params):
                raise
            message = f"{error.option_name} goes before the command, straight after `agentguard`."
            raise click.UsageError(message, ctx) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            return _load(_MODULES[cmd_name], cmd_name)
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        import difflib

        near = difflib.get_close_matches(cmd_name, _MODULES, 1)
        guess = f" Did you mean {near[0]!r}?" if near else ""
        raise click.UsageError(f"No such command {cmd_name!r}.{guess}", ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The commands first, so that the first screen is enough to start."""
        for heading, names in _SECTIONS.items():
            commands = (_load(_MODULES[name], name) for name in names.split())
            rows = [
                (f"{command.name:<7}", command.get_short_help_str(formatter.width - 11))
                for command in commands
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)
        click.Command.format_options(self, ctx, formatter)


@click.group("agentguard", cls=_Commands, context_settings=_HELP_OPTIONS)
@click.option(
    "-C",
    "workspace",
    metavar="WORKSPACE",
    type=click.Path(readable=False),
    envvar="AGENTGUARD_WORKSPACE",
    help="The project's folder. Default: AGENTGUARD_WORKSPACE, else the project that you stand in.",
)
@click.option(
    "--policy",
    metavar="FILE_OR_PRESET",
    type=click.Path(readable=False),
    envvar="AGENTGUARD_POLICY",
    help="Default: AGENTGUARD_POLICY, else the workspace's agentguard.toml, else `default`.",
)
@click.option(
    "--plan", metavar="NAME", envvar="AGENTGUARD_PLAN", help="Default: AGENTGUARD_PLAN, else `default`."
)
@click.version_option(package_name="agentguard", message="agentguard %(version)s")
@click.pass_context
def cli(ctx: click.Context, workspace: str | None, policy: str | None, plan: str | None) -> None:
    """An agent's edits, and the effects of its commands, collect in a plan. You approve one diff.

    \b
    Example:
      agentguard init --preset dev       # once, in your project
      agentguard launch claude           # the review comes when it exits
      agentguard run -- ruff format .    # or a dry run of your own; then approve
    """
    ctx.obj = Options(workspace, policy, plan)
    name = ctx.invoked_subcommand or ""
    if _MODULES.get(name) in ("calls", "run"):
        _tune_for_one_call()
    if name != "init" and _MODULES.get(name) in _PERSONS:
        ctx.obj.is_persons = True
        ctx.obj.look_upwards()
        if ctx.obj.below != ".":
            click.echo(f"workspace: {visible_line(ctx.obj.workspace)}", err=True)


def _tune_for_one_call() -> None:
    """Not for a server, whose garbage would pile up."""
    # Most of so short a run is imports and the plan, whose objects never become garbage. Spare the
    # collector's searches through them, the one at exit too.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def main() -> None:
    signals.treat_as_ctrl_c()
    # The wrappers start this program, not Python: pip quotes a path with a space only for entry points.
    if sys.argv[1:2] == ["--wrapper"] and sys.argv[2:] and sys.argv[2] in WRAPPED:
        name = sys.argv[2]
        del sys.argv[1:3]
        wrapper(name)
    else:
        cli.main(prog_name="agentguard")


def wrapper(name: str) -> None:
    """Run `ag-NAME`: a tool's command, with no way to choose workspace, policy or plan, or to approve."""
    _tune_for_one_call()
    if name == "run":
        from agentguard.sandbox.local.spawn import start_early

        start_early()
    settings = (os.environ.get(f"AGENTGUARD_{key}") for key in ("WORKSPACE", "POLICY", "PLAN"))
    wrapped(name, _Reporting).main(prog_name=f"ag-{name}", obj=Options(*settings, prompts=False))


@functools.cache
def wrapped(name: str, kind: type[click.Command]) -> click.Command:
    command = _load("calls", name)
    return kind(
        name,
        params=command.params,
        callback=command.callback,
        help=(command.help or "").replace("agentguard ", "ag-"),
        context_settings={**command.context_settings, **_HELP_OPTIONS},
    )
