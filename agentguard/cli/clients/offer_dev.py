"""The one question about `dev`, for a workspace that has no policy."""

import os
import shlex

import click
from msgspec import Struct

from agentguard.base.display import visible_line
from agentguard.base.storage import load_if_sound, save
from agentguard.cli.options import Options
from agentguard.cli.starter_policy import CHOICE, write_starter
from agentguard.cli.terminal.output import at_terminal
from agentguard.cli.terminal.prompts import ask
from agentguard.core.policy.layers import project_files
from agentguard.core.policy.load import WORKSPACE_POLICY

_QUESTION = f"Use dev? Yes writes {WORKSPACE_POLICY} here; no keeps default. You are asked once. [y/n]"


class Answers(Struct):
    declined_dev: bool


def offer_dev(options: Options) -> None:
    """A yes becomes the workspace's own policy, so every later command follows it, `approve` included."""
    own, *above = project_files(options.workspace)
    if options.policy or os.path.lexists(own):
        return
    if projects := next(filter(os.path.lexists, above), None):  # a yes would set aside what that one refuses
        flag = visible_line(f"--policy {shlex.quote(projects)}")
        click.echo(f"Commands here follow default. For the project's policy, give {flag}", err=True)
    elif at_terminal():
        _ask_once(options)


def _ask_once(options: Options) -> None:
    path = f"{options.state()}/launch.json"
    earlier = load_if_sound(path, Answers)
    if earlier and earlier.declined_dev:
        return
    click.echo(f"This folder has no policy of its own.\n{CHOICE}", err=True)
    answer = ""
    while answer not in ("y", "yes", "n", "no"):  # a bare Enter is too little for an answer that lasts
        answer = ask(_QUESTION).lower()
    if answer.startswith("y"):
        write_starter(options, "dev")
    else:
        save(path, Answers(declined_dev=True))
        click.echo("To change your mind: agentguard init --preset dev", err=True)
