"""Merge what each file says about one program into its rule."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec

from agentguard.core.policy.model import Policy, Rule, Source
from agentguard.core.policy.schema import Toml, is_preset, parse


def add_to(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """Lists add up, and `!item` takes one out."""
    items = dict.fromkeys(old)
    for item in new:
        if item.startswith("!"):
            items.pop(item[1:], None)
        else:
            items[item] = None
    return list(items)


def programs_in(source: Source) -> list[str]:
    if source.name.startswith("policies/commands/"):  # these hold one program, named in the first header
        keys = re.findall(r'\n\[commands\."?([^]"]+)', source.text)[:1]
    else:
        keys = list(parse(source).get("commands", {}))
    return list(dict.fromkeys(name for key in keys for name in key.split("|")))


def rule_for(policy: Policy, program: str) -> Rule | None:
    sources = policy.commands.get(program)
    return _merged(program, sources) if sources else None


def rule_at(policy: Policy, names: tuple[str, ...]) -> Rule | None:
    """Of a program, or of a subcommand beneath it."""
    rule = rule_for(policy, names[0])
    for name in names[1:]:
        rule = rule and rule.subcommands.get(name)
    return rule


def walk(rule: Rule) -> Iterator[Rule]:
    yield rule
    for subcommand in rule.subcommands.values():
        yield from walk(subcommand)


@lru_cache(maxsize=256)
def _merged(program: str, sources: tuple[Source, ...]) -> Rule:
    merged: Toml = {}
    for source in sources:
        for names, table in parse(source)["commands"].items():
            if program in names.split("|"):
                merged = _merge(merged, table, source.name)
    return msgspec.convert(merged, Rule)


def _with_other_args(rule: Toml, value: bool) -> Toml:
    """It goes for a preset's subcommands too. The operator's own stay as they are."""
    subcommands = {
        name: _with_other_args(sub, value) if is_preset(sub["source"]) else sub
        for name, sub in rule.get("subcommands", {}).items()
    }
    return rule | {"other_args": value, "subcommands": subcommands}


def _merge(old: Toml, new: Toml, source: str) -> Toml:
    rule = _inherited(old, new, source)
    for key, value in new.items():
        if key == "subcommands":
            subcommands = rule[key] = dict(rule.get(key, {}))
            for names, table in value.items():
                for name in names.split("|"):
                    subcommands[name] = _merge(subcommands.get(name, {}), table, source)
        elif key == "flags":
            rule[key] = _merge_flags(rule.get(key, ()), value)
        elif key in ("env", "secrets"):
            rule[key] = add_to(rule.get(key, ()), value)
        elif key != "examples":  # those are run file by file
            rule[key] = value
    return rule


def _inherited(old: Toml, new: Toml, source: str) -> Toml:
    """What is left of the `old` rule for the keys of `new` to go on top of."""
    # A denial that stands is still its own file's: a refusal names that one, and a later file lifts it.
    was_denied = old.get("decision") == "deny"
    stands = was_denied and "decision" not in new
    rule = {**old, "source": old["source"] if stands else source}
    if was_denied and new.get("decision") in ("allow", "ask"):
        rule["reason"] = ""
        if is_preset(old["source"]) and not is_preset(source):
            rule["lifts"] = old["source"]
    if old and new.get("any_args") and not old.get("any_args"):
        # "Any arguments" must mean that, so a preset's narrower grammar goes. The operator's own stays.
        subcommands = old.get("subcommands", {})
        rule["subcommands"] = {name: sub for name, sub in subcommands.items() if not is_preset(sub["source"])}
        if is_preset(old["source"]) and not is_preset(rule["source"]):
            rule.update(read_only=False, reason="", flags=[], args=None, lifts=old["source"])
    if new.get("decision") == "deny":
        rule["wrapper"] = False  # so it holds in a shell too, unless this very table says otherwise
    if "args" in new or "!" in " ".join(new.get("flags", ())):
        rule["other_args"] = False  # or narrowing the rule would do nothing
    if "other_args" in new:
        rule = _with_other_args(rule, new["other_args"])
    return rule


def _merge_flags(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """A flag replaces the one of its name, and `!flag` takes it out."""
    flags = {flag.partition("=")[0]: flag for flag in old}
    for flag in " ".join(new).split():
        name, _, _ = flag.lstrip("!").partition("=")
        flags[name] = flag
    return [flag for flag in flags.values() if not flag.startswith("!")]
