"""A command for bash. What can be seen of it is judged beforehand, and each program again as it starts.

A shell never has the network or a secret, and is never outside the sandbox.
"""

import os
import shlex
from collections.abc import Iterable

from agentguard.base.storage import is_within
from agentguard.core.policy.grammar import Reading, Refusal
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.machine_rules import restricts_programs
from agentguard.core.policy.model import Policy
from agentguard.core.policy.rules import rule_for, walk
from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.core.policy.split import Simple
from agentguard.core.policy.starts import add_words, asks, credit, grants, read_start
from agentguard.errors import Denied, GuardError

MAX_BYTES = 120_000  # the kernel takes no argument of over 128 KiB

_ALSO_PROGRAMS = ("echo", "printf", "test", "[", "true", "false", "pwd", "kill")
BUILTINS = (
    ". : alias bg bind break builtin caller command compgen complete continue coproc declare dirs disown "
    "enable eval exec exit export fg getopts hash help history jobs let local mapfile popd pushd read "
    "readarray readonly return select set shift shopt source time times trap type typeset ulimit umask "
    "unalias unset wait"
)


def is_needed(policy: Policy, simples: list[Simple]) -> bool:
    """Whether a word means something only to a shell, or starts a program that only a shell would judge."""
    names = {os.path.basename(simple.words[0].text) for simple in simples}
    rules = filter(None, (rule_for(policy, name) for name in names))
    return any(rule.wrapper for rule in rules) or not names.isdisjoint(BUILTINS.split())


def denies_no_program(policy: Policy) -> bool:
    programs = list(filter(None, (rule_for(policy, name) for name in policy.commands)))
    take_anything = all(program.any_args or program.other_args for program in programs)
    decisions = {rule.decision for program in programs for rule in walk(program)}
    allows_all = take_anything and decisions | {policy.approvals.unlisted} == {"allow"}
    return allows_all and not restricts_programs(policy.machine)


def script(
    policy: Policy, command: str | list[str], cwd: str, lookups: Lookups, foreseen: list[Reading]
) -> Script:
    text = command if isinstance(command, str) else shlex.join(command)
    if len(os.fsencode(text)) > MAX_BYTES:
        hint = "make long files with write_file, then run the rest."
        raise Denied("limit_exceeded", f"a shell command may have at most {MAX_BYTES:,} bytes", hint)
    source = text if isinstance(command, str) else f"exec {text}"  # a list names a program, never a builtin
    asking = tuple(reading.named for reading in foreseen if asks(reading.rules))
    return Script(
        (Pipeline((Stage(("bash", "-c", source), lookups.installed("bash"), cwd),)),),
        text,
        verdict="ask" if asking else "allow",
        rules=tuple(dict.fromkeys(credit(reading.rules) for reading in foreseen)),
        shell=True,
        asked=() if policy.approvals.command == "ask" else asking,
    )


def foresee(policy: Policy, simples: list[Simple], cwd: str, lookups: Lookups) -> list[Reading]:
    """Judge the programs that the text names, up to the first thing that only bash can work out."""
    readings = []
    for simple in simples:
        name, *rest = (word.text for word in simple.words)
        if name == "cd":
            folder = lookups.folder(rest[0], cwd) if len(rest) == 1 else None
            if folder is None:
                break
            cwd = folder
        elif name in ("pushd", "popd"):
            break
        elif name not in _ALSO_PROGRAMS and name not in BUILTINS.split():
            reading = Reading(policy, lookups, cwd, [], in_shell=True)
            try:
                add_words(reading, simple.words)
            except GuardError:
                break
            read_start(reading, simple.env)
            readings.append(reading)
    return readings


def judge(
    policy: Policy,
    argv: list[str],
    cwd: str,
    variables: Iterable[tuple[str, str]],
    lookups: Lookups,
    *,
    has_network: bool = False,
) -> Reading:
    """A program that is starting. `argv[0]` is its file, and `cwd` an absolute path."""
    if is_within(cwd, lookups.workspace):
        cwd = cwd[len(lookups.workspace) + 1 :]
    reading = Reading(policy, lookups, cwd, list(argv), in_shell=True, has_network=has_network)
    read_start(reading, variables)
    return reading


def refuse_privileges(reading: Reading) -> None:
    if needed := grants(reading.rules):
        names, rule = reading.rules[-1]
        plain = shlex.join(reading.named)
        example = f": `{plain}`" if len(plain) <= 300 else ""  # half a secret would not be masked
        message = f"{' '.join(names)} runs with {min(needed)}, which a shell script never has ({rule.source})"
        raise Refusal(message, f"run it by itself, with its values written out{example}.", names, None)
