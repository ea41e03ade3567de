"""Run the examples that rules carry, through the decision that enforces them."""

from collections.abc import Iterator
from typing import NamedTuple

from agentguard.core.policy.commands import decide
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy
from agentguard.core.policy.schema import Toml, is_preset, parse
from agentguard.errors import GuardError


class Example(NamedTuple):
    source: str
    command: str
    allow: bool


def examples(policy: Policy) -> Iterator[Example]:
    sources = dict.fromkeys(source for found in policy.commands.values() for source in found)
    is_dev = any(source.name == "policies/dev.toml" for source in sources)  # which lifts the presets' denials
    for source in sources:
        found = _examples(parse(source)["commands"], source.name)
        yield from (each for each in found if each.allow or not (is_dev and is_preset(source.name)))


def _examples(rules: Toml, source: str) -> Iterator[Example]:
    for rule in rules.values():
        for verdict, commands in rule.get("examples", {}).items():
            yield from (Example(source, command, verdict == "allow") for command in commands)
        yield from _examples(rule.get("subcommands", {}), source)


def failure(example: Example, policy: Policy, lookups: Lookups) -> str | None:
    """How the rules' answer differs from the example's, if it does."""
    try:
        decide(policy, example.command, "", lookups)
    except GuardError as error:
        return f"is refused: {error.message}" if example.allow else None
    return None if example.allow else "is allowed"
