"""`init`, `check` and `policy`: write a policy, and ask it questions. None of them runs a command."""

import json
import os

import click
import msgspec

from agentguard.base.display import count, visible_line
from agentguard.cli.options import Options
from agentguard.cli.starter_policy import CHOICE, trust_policy, write_starter
from agentguard.cli.terminal.output import at_terminal, finish
from agentguard.cli.terminal.output import show as show_text
from agentguard.cli.terminal.prompts import agrees, ask
from agentguard.core.log.read import events
from agentguard.core.policy.hosts import covers
from agentguard.core.policy.load import PRESETS, WORKSPACE_POLICY
from agentguard.core.policy.schema import is_preset, nearest
from agentguard.errors import Invalid
from agentguard.integrations import clients
from agentguard.reports.policy.examples import examples, failure
from agentguard.reports.policy.render import render, render_programs
from agentguard.reports.policy.suggest import Command, suggest
from agentguard.reports.timeline import dict_of, text_of

_MOST_REFUSALS = 100


def _agrees_to(shown: str) -> bool:
    show_text(shown)
    return not at_terminal() or agrees("Trust it?")


def _choose_preset() -> str:
    click.echo(CHOICE, err=True)
    while (answer := ask("Which? [DEFAULT/dev]").lower() or "default") not in PRESETS:
        click.echo(f"The presets are {', '.join(PRESETS)}.", err=True)
    return answer


@click.command()
@click.option("--preset", type=click.Choice(PRESETS), help="Where to start. Without it, a terminal is asked.")
@click.pass_obj
def init(options: Options, preset: str | None) -> None:
    """Write a short agentguard.toml for this project, and trust it.

    $ agentguard init
    $ agentguard init --preset dev
    """
    path = os.path.join(options.workspace, WORKSPACE_POLICY)
    if preset is None and at_terminal() and not os.path.lexists(path):
        preset = _choose_preset()
    write_starter(options, preset or "default")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--cwd", default=".", metavar="FOLDER", help="Where it would run. Default: here.")
@click.argument("argv", nargs=-1, required=True)
@click.pass_obj
def check(options: Options, cwd: str, argv: tuple[str, ...]) -> None:
    """Explain whether a command may run, without running it.

    Exits 0 if it may, at once or after approval; 2 if not; 3 if it names a path outside the workspace.

    $ agentguard check -- git push origin main
    $ agentguard check 'pytest -q 2>&1 | tail -5'
    """
    finish(options.guard().check(argv[0] if len(argv) == 1 else list(argv), options.path(cwd)))


@click.group("policy")
def policy_group() -> None:
    """Show, trust, test and extend the policy.

    $ agentguard policy show git
    """


@policy_group.command()
@click.argument("programs", nargs=-1, metavar="[PROGRAM]...")
@click.pass_obj
def show(options: Options, programs: tuple[str, ...]) -> None:
    """Print the merged policy and the hidden files, or some rules.

    $ agentguard policy show
    $ agentguard --policy readonly policy show git
    """
    guard = options.guard(plan="default")
    policy = guard.policy()
    for name in programs:
        if name not in policy.commands:
            unlisted = f'It falls under unlisted = "{policy.approvals.unlisted}" in [approvals].'
            hint = nearest(name, policy.commands) + unlisted
            raise Invalid("not_found", f'no rule lists "{visible_line(name)}"', hint)
    click.echo(
        render_programs(policy, programs) if programs else render(policy, guard.hidden_files()), nl=False
    )


@policy_group.command()
@click.pass_obj
def trust(options: Options) -> None:
    """Accept the workspace's agentguard.toml as it is now.

    A policy can let commands out of the sandbox, and load Python code, so you are shown what it allows
    beyond `default`. The trust covers the files that it extends, and ends when any of them changes. You are
    then shown what changed.

    $ agentguard policy trust
    """
    trust_policy(options, _agrees_to)


@policy_group.command("always")
@click.option("--host", metavar="HOST[:PORT]", help="Allow it in this workspace, also to what is running.")
@click.option("--forget", metavar="WORDS", help="Drop this rule, and be asked again.")
@click.option("--json", "as_json", is_flag=True, help="Print the rules, and the hosts lately refused.")
@click.pass_obj
def always_rules(options: Options, host: str | None, forget: str | None, as_json: bool) -> None:
    """List what you said "always" to here, or add a host.

    $ agentguard policy always
    $ agentguard policy always --host pypi.org
    $ agentguard policy always --forget 'git fetch origin'
    """
    guard = options.guard(plan="default")
    if host is not None:
        guard.allow_host(host)
    rules = guard.always_rules()
    if forget is not None:
        if forget not in rules:
            hint = nearest(forget, rules) + "`agentguard policy always` lists them."
            raise Invalid("not_found", f'no rule is "{visible_line(forget)}"', hint)
        guard.forget_always(forget)
        rules.remove(forget)
    if as_json:
        click.echo(json.dumps({"rules": rules, "refused_hosts": msgspec.to_builtins(guard.refused_hosts())}))
    else:
        click.echo("\n".join(map(visible_line, rules)) or "# There are none.")


@policy_group.command("test")
@click.pass_obj
def run_examples(options: Options) -> None:
    """Check each rule's allow and deny examples. Exits 1 if one fails.

    $ agentguard --policy team.toml policy test
    """
    guard = options.guard()
    click.get_current_context().with_resource(guard.reading())
    policy, lookups = guard.policy(), guard.lookups()
    totals = {"passed": 0, "failed": 0, "overridden": 0}
    for example in examples(policy):
        outcome = "passed"
        if problem := failure(example, policy, lookups):
            # Changing a preset's answer is what a policy file is for.
            outcome = "overridden" if policy.files and is_preset(example.source) else "failed"
            click.echo(visible_line(f"{outcome}: {example.source}: `{example.command}` {problem}"))
        totals[outcome] += 1
    summary = ", ".join(f"{number} {outcome}" for outcome, number in totals.items() if number)
    click.echo(count(sum(totals.values()), "example") + f": {summary}" * bool(summary))
    click.get_current_context().exit(1 if totals["failed"] else 0)


@policy_group.command("suggest")
@click.pass_obj
def suggest_rules(options: Options) -> None:
    """Print the narrowest rules for the log's refused commands. Changes nothing.

    $ agentguard policy suggest
    """
    guard = options.guard()
    click.get_current_context().with_resource(guard.reading())
    suggestion = suggest(guard.policy(), *_refusals(os.path.join(options.state(), "audit")), guard.lookups())
    click.echo(suggestion or "# The log has no refused command that the policy still refuses.\n", nl=False)


def _refusals(folder: str) -> tuple[list[Command], list[str]]:
    """The latest refused commands, and the refused hosts but for a client's telemetry."""
    asked: dict[str, Command] = {}
    refused: dict[str, Command] = {}
    hosts: dict[str, None] = {}
    telemetry: dict[str, list[str]] = {}  # by a wrapped client's turn
    for event in events(folder):
        arguments = event.get("arguments")
        if event["event"] == "tool_requested" and event.get("tool") == "run_command":
            if isinstance(arguments, dict) and isinstance(command := arguments.get("command"), str | list):
                words = command if isinstance(command, str) else [str(word) for word in command]
                asked[text_of(event, "call")] = (words, str(arguments.get("cwd") or ""))
        elif event["event"] == "tool_requested" and event.get("tool") == "wrap":
            client = text_of(dict_of(event, "arguments"), "command").partition(" ")[0]
            telemetry[text_of(event, "call")] = clients.telemetry(client)
        elif event["event"] == "tool_completed" and (found := asked.pop(text_of(event, "call"), None)):
            if dict_of(event, "error").get("code") == "command_denied":
                refused.pop(repr(found), None)
                refused[repr(found)] = found
        elif event["event"] == "network_connection" and not event.get("allowed"):
            host = f"{event.get('host')}:{event.get('port')}"
            if not covers(telemetry.get(text_of(event, "call"), ()), host):
                hosts[host] = None
    return list(refused.values())[-_MOST_REFUSALS:], list(hosts)[-_MOST_REFUSALS:]
