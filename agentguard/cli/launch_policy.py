"""The one question about `dev`, for a workspace that has no policy."""

import os

import click
from msgspec import Struct

from agentguard.cli.options import Options
from agentguard.cli.policy import init
from agentguard.cli.prompts import ask
from agentguard.cli.starter import CHOICE
from agentguard.cli.terminal import at_terminal
from agentguard.core.policy.load import WORKSPACE_POLICY
from agentguard.core.storage import load_if_sound, save

_QUESTION = f"Use dev? Yes writes {WORKSPACE_POLICY} here; no keeps default. You are asked once. [y/n]"


class Answers(Struct):
    declined_dev: bool


def offer_dev(options: Options) -> None:
    """A yes becomes the workspace's own policy, so every later command follows it, `approve` included."""
    if options.policy or os.path.lexists(f"{options.workspace}/{WORKSPACE_POLICY}") or not at_terminal():
        return
    path = f"{options.state()}/launch.json"
    earlier = load_if_sound(path, Answers)
    if earlier and earlier.declined_dev:
        return
    click.echo(f"This folder has no policy of its own.\n{CHOICE}", err=True)
    answer = ""
    while answer not in ("y", "yes", "n", "no"):  # a bare Enter is too little for an answer that lasts
        answer = ask(_QUESTION).lower()
    if answer.startswith("y"):
        click.get_current_context().invoke(init, preset="dev")
    else:
        save(path, Answers(declined_dev=True))
        click.echo("To change your mind: agentguard init --preset dev", err=True)
