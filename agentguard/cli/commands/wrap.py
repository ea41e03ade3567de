"""`wrap`: an agent's own client, with its own tools, on the plan's view."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial

import click

from agentguard.base.display import visible_line
from agentguard.cli.clients.banner import show_banner
from agentguard.cli.clients.wrapped import program_for
from agentguard.cli.closing_review import offer_review
from agentguard.cli.options import Options
from agentguard.cli.terminal.output import at_terminal, say
from agentguard.cli.terminal.relay import TerminalLink, send, size
from agentguard.cli.terminal.stdin import passed_input
from agentguard.core.backend import Streams, Terminal
from agentguard.core.policy import machine
from agentguard.core.policy.load import WORKSPACE_POLICY
from agentguard.core.policy.model import Policy
from agentguard.core.wrap.given import Console, Program, Wrapped, has_model_tools
from agentguard.guard import Guard


@click.command("wrap", context_settings={"allow_interspersed_args": False})
@click.argument("client")
@click.argument("arguments", nargs=-1, metavar="[-- ARGS...]")
@click.pass_obj
def wrap(options: Options, client: str, arguments: tuple[str, ...]) -> None:
    """Run a client with its own tools, in the sandbox. Its changes join the plan.

    CLIENT is claude, codex, gemini, opencode or any other program. With no policy of yours, `dev` applies.
    The exit status is the client's.

    $ agentguard wrap claude
    $ agentguard wrap codex -- exec 'fix the failing test'
    """
    arguments = arguments[1:] if arguments[:1] == ("--",) else arguments
    has_policy = options.policy or os.path.lexists(f"{options.workspace}/{WORKSPACE_POLICY}")
    guard = options.guard(policy=options.policy if has_policy else "dev")
    policy = guard.policy()
    program = program_for(client, arguments, guard.sight(), model_tools=has_model_tools(policy))
    guard.hold_plan()
    signals: list[int] = []
    outcome, resume = _run(guard, program, signals)
    notes = list(outcome.hints)
    if outcome.stopped and not signals:
        notes.append(f"It was stopped {_where(outcome.stopped, policy)}; its changes are kept.")
    is_settled = True
    # Standard output is the client's alone. An OSError says that the terminal has gone.
    with redirect_stdout(sys.stdout if at_terminal() else sys.stderr), suppress(OSError):
        say("\n".join(map(visible_line, notes)), err=True)
        if not signals:
            is_settled = offer_review(options, guard)
        if resume:
            command = shlex.join(["agentguard", *_flags(options, guard), "wrap", client, "--", *resume])
            say(f"\nTo resume in the sandbox:\n  {visible_line(command)}", err=True)
    raise click.exceptions.Exit(128 + signals[0] if signals else outcome.exit_code or int(not is_settled))


def _flags(options: Options, guard: Guard) -> list[str]:
    """Those that select this workspace, policy and plan, where they are needed in this terminal."""
    words = options.flags_for(guard.plan_name)
    defaults = {"-C": os.path.realpath("."), "--plan": os.environ.get("AGENTGUARD_PLAN") or "default"}
    pairs = zip(words[::2], words[1::2], strict=True)
    return [word for flag, value in pairs if defaults.get(flag) != value for word in (flag, value)]


def _where(stopped: str, policy: Policy) -> str:
    if not hasattr(policy.limits, stopped):
        return "by the sandbox"
    return f"at the limit {machine.setting(policy, f'limits.{stopped}')} under [limits]"


def _run(guard: Guard, program: Program, signals: list[int]) -> Wrapped:
    """A signal ends the client and is added to `signals`. None cuts the staging short."""
    cancel, relay = threading.Event(), TerminalLink()

    def stop(number: int, _: object = None) -> None:
        signals.append(number)
        cancel.set()

    def show(stream: int, data: bytes, gives_up: Callable[[], bool]) -> None:
        try:
            send(1 + stream, data, gives_up)
        except OSError:
            stop(signal.SIGPIPE)

    begins = partial(show_banner, guard, program)
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, stop))
        if at_terminal():
            console = Console(
                Terminal(size(), relay.serving), relay.suspend, Streams(None, show), cancel, begins
            )
        else:
            stdin = None if os.isatty(0) else stack.enter_context(passed_input(0, []))
            console = Console(None, lambda: None, Streams(stdin, show), cancel, begins)
        return guard.wrap(program, console)
