"""`audit verify`, `sign` and `head`: whether the log has been changed."""

import os

import click

from agentguard.base.display import count, visible_line
from agentguard.cli.commands.audit.reading import (
    log_folder,
    print_lines,
    verified,
)
from agentguard.cli.options import Options
from agentguard.core.log import chain, read
from agentguard.core.log.verify import Verdict, parse_head
from agentguard.errors import Failed, Invalid


@click.command("verify")
@click.argument("file", type=click.Path(exists=True), required=False)
@click.option("--head", metavar="CHECKPOINT", help="What `audit head` printed earlier.")
@click.option(
    "--signers",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="Check the log's signature against these keys, listed as for ssh-keygen.",
)
@click.pass_obj
def verify_command(options: Options, file: str | None, head: str | None, signers: str | None) -> None:
    """Check the chain and its evidence. Exit 1, naming the first bad line, if it is broken.

    FILE is one file of a log, or a copy of a log's folder. Default: this workspace's whole log.

    $ agentguard audit verify --head "$(cat checkpoint.txt)"
    $ agentguard audit verify --signers ~/.ssh/allowed_signers
    """
    checkpoint = None if head is None else parse_head(head)
    if file and os.path.isdir(file) and not any(True for _ in read.files(file)):
        raise Invalid("not_found", f"{file} holds no log", "name a .jsonl file, or the folder that has them.")
    path = file or log_folder(options)
    if signers:
        click.get_current_context().exit(0 if _verify_signed(options, path, checkpoint, signers) else 1)
    click.get_current_context().exit(0 if _tell(verified(path, checkpoint)) else 1)


def _tell(verdict: Verdict) -> bool:
    """True if the chain holds."""
    print_lines([str(verdict), *(f"note: {visible_line(note)}" for note in verdict.notes)])
    return verdict.fault is None


def _verify_signed(options: Options, path: str, checkpoint: chain.Head | None, signers: str) -> bool:
    from agentguard.reports import signature

    signed = signature.stored(os.path.dirname(path) if os.path.isfile(path) else path)
    if signed is None:
        click.echo(f"not signed: there is no {signature.FILE} with the log; `agentguard audit sign` makes it")
        return False
    try:
        name = signature.signer(signed, signers, options.workspace)
    except signature.NotSigned as why:
        click.echo(f"bad signature: {why}")
        return False
    verdict = verified(path, signed.checkpoint)
    absent = verdict.absent
    if checkpoint and verdict.fault is None:
        verdict = verified(path, checkpoint)
    if not _tell(verdict):
        return False
    last = signed.checkpoint.seq
    if absent:
        what = f"{visible_line(name)} signed events 1 to {last}, and {absent} are not here"
        click.echo(f"incomplete: {what}. Verify a folder that holds the whole log")
        return False
    later = count(verdict.head.seq - last, "later event")
    click.echo(f"signed by {visible_line(name)} up to event {last}; {later} unsigned")
    return True


@click.command()
@click.option(
    "--key",
    metavar="FILE",
    required=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A private SSH key, or the public half of one that ssh-agent holds.",
)
@click.pass_obj
def sign(options: Options, key: str) -> None:
    """Verify the log, and sign it up to its last event.

    The signature is kept with the log, in place of an earlier one.

    $ agentguard audit sign --key ~/.ssh/id_ed25519
    """
    from agentguard.reports import signature

    folder = log_folder(options)
    earlier = signature.stored(folder)
    verdict = verified(folder, earlier.checkpoint if earlier else None)
    if verdict.fault is not None:
        hint = "a signature would vouch for that."
        if earlier:
            hint += f" The checkpoint is the one in {folder}/{signature.FILE}; move that away to start anew."
        raise Failed("log_broken", f"the log is {verdict}", hint)
    if not verdict.events:
        raise Invalid("not_found", "the log is empty", "there is nothing to sign yet.")
    signature.sign(folder, verdict.head, key, options.workspace)
    click.echo(f"signed up to event {verdict.head.seq}")


@click.command("head")
@click.pass_obj
def head_command(options: Options) -> None:
    """Verify the log and print a checkpoint. Keep it where the log's writer cannot change it.

    $ agentguard audit head > checkpoint.txt
    """
    verdict = verified(log_folder(options))
    if verdict.fault is not None:
        raise Failed("log_broken", f"the log is {verdict}", "a checkpoint of it would prove nothing.")
    click.echo(verdict.head)
