"""What the machine's policy denies or asks about, whatever the chosen policy's rules make of a command.

Only its decisions count. They are read from the words themselves, since a project's rule could be written
to read them another way.
"""

import os
from collections.abc import Iterable

from msgspec.structs import replace

from agentguard.core.policy.grammar import Chain, Names, Reading, Refusal
from agentguard.core.policy.load import preset
from agentguard.core.policy.model import Machine, Policy, Rule
from agentguard.core.policy.rules import rule_at, rule_for, walk

_ASK_THE_PERSON = "Go on without it, or ask the user to run it."


def check_words(reading: Reading, words: list[str]) -> bool:
    """Raises if the machine denies this program with these arguments. Returns whether it asks."""
    reached = _rules_for(reading.policy, words)
    for names, rule in reached:
        if reading.policy.machine and rule.decision == "deny" and not (rule.wrapper and reading.in_shell):
            message = f"{' '.join(names)}: {reading.policy.machine.title} denies it"
            raise Refusal(message, rule.reason or _ASK_THE_PERSON, names, None)
    return any(rule.decision == "ask" for _, rule in reached)


def _rules_for(policy: Policy, words: list[str]) -> Chain:
    """Under any path, a file of that name is that program."""
    if policy.machine is None:
        return []
    rules = ((name, rule_for(policy.machine.policy, name)) for name in {words[0], os.path.basename(words[0])})
    return [found for name, rule in rules if rule for found in _reached((name,), rule, words[1:])]


def _reached(names: Names, rule: Rule, words: list[str]) -> Chain:
    """The rule, and those of its subcommands that the words could mean."""
    found = [(names, rule)]
    for index, word in enumerate(words):
        if word in rule.subcommands and not (index and _is_subcommand(names, words[0])):
            found += _reached((*names, word), rule.subcommands[word], words[index + 1 :])
    return found


def _is_subcommand(names: Names, word: str) -> bool:
    """As far as the presets know. Then a later word is only its argument, as in `git commit -m push`."""
    return rule_at(preset("dev"), (*names, word)) is not None


def bind(reading: Reading) -> None:
    """After the chosen policy has read the words, and found each program that they name."""
    layer = reading.policy.machine
    if layer is None:
        return
    for position in dict.fromkeys([0, *reading.tools_at]):
        if check_words(reading, reading.argv[position:]):
            names, rule = reading.rules[0]
            reading.rules[0] = names, replace(rule, decision="ask", source=layer.title)
    if "sandbox.env" in layer.keys:
        _check_secrets(reading, layer)
    name = os.path.basename(reading.argv[0])
    if _judges_wrappers(layer) and (known := rule_for(preset("dev"), name)) and known.wrapper:
        names, rule = reading.rules[0]
        reading.rules[0] = names, replace(rule, wrapper=True)
        if not (reading.in_shell or any(passed.read_only for _, passed in reading.rules)):
            message = f"{name} would start programs that {layer.title} could not judge"
            raise Refusal(message, "run the program directly.", names, None)


def _check_secrets(reading: Reading, layer: Machine) -> None:
    """A rule's `secrets` would be a way round the machine's list of variables."""
    for names, rule in reading.rules:
        for secret in set(rule.secrets).difference(layer.policy.sandbox.env):
            message = f"{' '.join(names)} runs with {secret}, which `env` in {layer.title} does not list"
            raise Refusal(message, _ASK_THE_PERSON, names, None)


def _judges_wrappers(layer: Machine) -> bool:
    limits_shell = "approvals.shell" in layer.keys and layer.policy.approvals.shell != "allow"
    return limits_shell or restricts_programs(layer)


def restricts_programs(layer: Machine | None) -> bool:
    programs = [rule_for(layer.policy, name) for name in layer.policy.commands] if layer else []
    return any(rule.decision != "allow" for program in programs if program for rule in walk(program))


def asks_about(policy: Policy, commands: Iterable[Names]) -> bool:
    """Whether the machine may have asked about any of these. No saved "always" answers it."""
    if policy.machine is None:
        return False
    tails = (list(argv[start:]) for argv in commands for start in range(len(argv)))
    return any(rule.decision == "ask" for words in tails for _, rule in _rules_for(policy, words))
