"""What a person said "always" to in this workspace: commands, each by its first words, and hosts.

A command's rule only answers a question. It allows nothing that the policy refuses.
"""

import os
import re
import shlex
from collections.abc import Iterable, Sequence

from msgspec import Struct

from agentguard.base.storage import load_if_sound, locked, save
from agentguard.core.policy import machine, machine_rules
from agentguard.core.policy.model import Policy
from agentguard.core.policy.programs import INTERPRETER
from agentguard.core.policy.rules import rule_for, walk
from agentguard.core.policy.script import Script

Words = tuple[str, ...]

_MOST_WORDS = 3
_PLAIN_WORD = r"[a-z][a-z0-9:_-]*"
_RUNS_ANYTHING = rf"{INTERPRETER}|g?awk|npx|uvx|run|exec|eval|dlx"


class Saved(Struct, frozen=True):
    rules: list[Words] = []
    hosts: list[str] = []  # HOST:PORT, or HOST for the web's ports

    def shown(self) -> list[str]:
        return [*map(shlex.join, self.rules), *(f"host {host}" for host in self.hosts)]

    def shown_as(self, text: str) -> "Saved":
        rules = [rule for rule in self.rules if shlex.join(rule) == text]
        return Saved(rules, [host for host in self.hosts if f"host {host}" == text])


NOTHING = Saved()


def saved(state: str) -> Saved:
    return load_if_sound(f"{state}/always.json", Saved) or NOTHING


def change(state: str, add: Saved, remove: Saved) -> None:
    with locked(f"{state}/always.lock"):
        now = saved(state)
        rules = {*now.rules, *add.rules}.difference(remove.rules)
        hosts = {*now.hosts, *add.hosts}.difference(remove.hosts)
        save(f"{state}/always.json", Saved(sorted(rules), sorted(hosts)))


def hosts(state: str, policy: Policy) -> tuple[str, ...]:
    return machine.permitted_hosts(policy, tuple(saved(state).hosts))


def why_barred(policy: Policy, host: str) -> str:
    """Why no person's yes opens this host. Empty if one does."""
    if policy.machine and not machine.permitted_hosts(policy, (host,)):
        return f"not listed in {policy.machine.title}; no project can add to that"
    if policy.approvals.network == "deny":
        return f"no host is open, with {machine.setting(policy, 'approvals.network')} under [approvals]"
    return ""


def covers(state: str, policy: Policy, commands: Sequence[Words]) -> bool:
    if machine_rules.asks_about(policy, commands):
        return False
    rules = list(filter(None, saved(state).rules)) if commands else []
    return bool(rules) and all(any(argv[: len(rule)] == rule for rule in rules) for argv in commands)


def is_open_to(policy: Policy, script: Script) -> bool:
    """A secret, a run outside the sandbox, and what the machine's policy asks about, is asked each time."""
    applies = {
        "approvals.command": True,
        "approvals.network": script.network,
        "approvals.unlisted": any(argv[0] not in policy.commands for argv in script.asked),
    }
    if any(holds and machine.decides(policy, key) for key, holds in applies.items()):
        return False
    if machine_rules.asks_about(policy, script.asked):
        return False
    return not script.unsandboxed and not any(stage.secrets for stage in script.stages)


def offer(policy: Policy, script: Script) -> tuple[Words, ...]:
    """The rules that would answer for this command from now on. None, if one of them could not be narrow."""
    rules = [_narrowed(policy, script, argv, _first_words(policy, argv)) for argv in script.asked]
    return tuple(dict.fromkeys(rules)) if all(rules) and is_open_to(policy, script) else ()


def offer_for(scripts: Iterable[Script], policy: Policy) -> tuple[Words, ...]:
    return tuple(dict.fromkeys(rule for script in scripts for rule in offer(policy, script)))


def _first_words(policy: Policy, argv: Words) -> Words:
    rule = rule_for(policy, os.path.basename(argv[0]))
    if rule and rule.wrapper:
        return ()
    count = 1
    while re.fullmatch(_RUNS_ANYTHING, os.path.basename(argv[count - 1])) or _goes_on(argv, count):
        count += 2 if argv[count : count + 1] == ("-m",) else 1
        if count > len(argv) or argv[count - 1].startswith("-"):  # as with `python -c`: it names no program
            return ()
    return argv[:count]


def _narrowed(policy: Policy, script: Script, argv: Words, words: Words) -> Words:
    """`git`, for `git -C src status`, would answer for `git push` too. So it goes on, or is not offered."""
    rule, position = rule_for(policy, argv[0]), 1
    while rule and position < len(argv) and (argv[position] in rule.subcommands or rule.args == ("tool",)):
        rule = rule.subcommands.get(argv[position]) or rule_for(policy, argv[position])
        position += 1
    if not (words and rule):
        return words
    below = [inner for subcommand in rule.subcommands.values() for inner in walk(subcommand)]
    is_open_ended = len(words) <= position and any(
        inner.network or inner.decision == "ask" for inner in below
    )
    if is_open_ended or (rule.network and not script.network):
        return ()
    return argv[: max(len(words), position)]


def _goes_on(argv: Words, count: int) -> bool:
    return count < min(len(argv), _MOST_WORDS) and re.fullmatch(_PLAIN_WORD, argv[count]) is not None
