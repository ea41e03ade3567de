"""The decision on one program's start. It is the same for a command's stage and for what a shell starts."""

import dataclasses
import os
from collections.abc import Iterable

from msgspec.structs import replace

from agentguard.core.policy import machine_rules
from agentguard.core.policy.grammar import Chain, Reading, check_path, read_program
from agentguard.core.policy.lookups import MAX_WORDS, expand, too_many
from agentguard.core.policy.programs import locate
from agentguard.core.policy.schema import is_preset
from agentguard.core.policy.split import Word

# These change how a program prints or how much it does, never which code it loads.
_HARMLESS = (
    "CI NO_COLOR FORCE_COLOR CLICOLOR TERM COLUMNS LINES LANG LC_ALL LC_COLLATE LC_CTYPE TZ DEBUG VERBOSE "
    "LOG_LEVEL PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONUTF8 PYTHONIOENCODING "
    "PYTHONFAULTHANDLER NODE_ENV RUST_BACKTRACE RUST_LOG RUST_TEST_THREADS CARGO_TERM_COLOR CGO_ENABLED GOOS "
    "GOARCH GOMAXPROCS"
)


def add_words(reading: Reading, words: list[Word]) -> None:
    for word in words:
        reading.argv += expand(word, reading.cwd, reading.lookups)
        if len(reading.argv) > MAX_WORDS:
            raise too_many("arguments", MAX_WORDS)


def read_start(reading: Reading, variables: Iterable[tuple[str, str]]) -> str | None:
    """Check the program, its arguments and the variables that are set for it. Returns the file to run."""
    cwd = reading.cwd  # which an argument may move
    machine_rules.check_words(reading, reading.argv)  # first, since no change to another policy would help
    name, program = locate(reading.policy, reading.argv[0], cwd, reading.lookups)
    read_program(reading, name)
    if name not in reading.policy.commands:
        _bind_namesake(reading, os.path.basename(name))
    machine_rules.bind(reading)
    if reading.policy.approvals.unlisted == "allow" and not grants(reading.rules):
        # A variable can load no code that could not simply be run. But then the program is no mere reader.
        if not reading.in_shell and any(variable not in _HARMLESS.split() for variable, _ in variables):
            reading.may_write()
        return program
    for variable, value in variables:
        if variable not in _HARMLESS.split() and not any(variable in rule.env for _, rule in reading.rules):
            problem = f"the variable {variable} may not be set"
            raise reading.refusal(problem, "run it without.", ("env", variable))
        if variable.endswith("PATH"):
            for path in value.split(":"):
                check_path(path, cwd, reading.lookups)
    return program


def _bind_namesake(reading: Reading, name: str) -> None:
    """An unlisted file, such as a venv's, gets nothing of an operator's rule for its name but the limits."""
    if all(is_preset(source.name) for source in reading.policy.commands.get(name, ())):
        return
    as_named = dataclasses.replace(reading, argv=list(reading.argv), rules=[])
    read_program(as_named, name)
    if asks(as_named.rules):
        (names, rule), (_, deciding) = reading.rules[0], as_named.rules[-1]
        reading.rules[0] = names, replace(rule, decision="ask", source=deciding.source)


def grants(chain: Chain) -> set[str]:
    return {grant for _, rule in chain for grant in rule.grants}


def asks(chain: Chain) -> bool:
    return any(rule.decision == "ask" for _, rule in chain)


def credit(chain: Chain) -> str:
    sources = ", ".join(dict.fromkeys(rule.source for _, rule in reversed(chain)))
    lifted = "".join(f"; lifts a denial in {rule.lifts}" for _, rule in chain if rule.lifts)
    return f"{' '.join(names[-1] for names, _ in chain)} ({sources}{lifted})"
