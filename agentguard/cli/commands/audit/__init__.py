"""`agentguard audit`: read, check and export the log. None of it needs a working policy."""

import click

from agentguard.cli.commands.audit import proof, sharing, show, why

_COMMANDS = [
    *(show.show, show.drift, show.path_command, why.why),
    *(proof.verify_command, proof.sign, proof.head_command, sharing.report, sharing.export),
]


@click.group(commands=_COMMANDS)
def audit() -> None:
    """Read, check and export the log.

    It has all that was asked, refused, approved and applied.

    $ agentguard audit show --since 2h
    $ agentguard audit why src/calc.py:12
    $ agentguard audit verify
    """
