"""Write a policy, or a part of one, as TOML."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from agentguard.base.display import visible_line
from agentguard.core.policy.model import Policy, Rule
from agentguard.core.policy.rules import rule_for
from agentguard.core.policy.toml import table, table_name


def _settings(name: str, values: dict[str, object]) -> Iterator[str]:
    yield table(f"[{name}]", {k: v for k, v in values.items() if v is not None and not isinstance(v, dict)})
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _settings(f"{name}.{key}", value)


def _rules(names: tuple[str, ...], rule: Rule) -> Iterator[str]:
    plain = msgspec.structs.asdict(Rule())
    values = {"decision": rule.decision} | {
        key: value
        for key, value in msgspec.structs.asdict(rule).items()
        if value != plain[key] and key not in ("subcommands", "source", "lifts")
    }
    if rule.flags:
        flags = " ".join(rule.flags)
        values["flags"] = textwrap.wrap(flags, 90, break_long_words=False, break_on_hyphens=False)
    origin = f"{rule.source}; lifts a denial in {rule.lifts}" if rule.lifts else rule.source
    yield table(f"{table_name(names)}  # {visible_line(origin)}", values)
    for name, subcommand in rule.subcommands.items():
        yield from _rules((*names, name), subcommand)


def render_programs(policy: Policy, programs: Iterable[str]) -> str:
    rules = ((name, rule_for(policy, name)) for name in programs)
    return "\n".join(text for name, rule in rules if rule for text in _rules((name,), rule))


def _layers(policy: Policy) -> Iterator[str]:
    for layer in policy.layers:
        yield f"{layer.title} holds too:"
        for kind in ("hidden", "protected", "untrusted", "always_review"):
            if patterns := getattr(layer, kind):
                yield f"  {kind}: {' '.join(patterns)}"
        if policy.machine and layer.title == policy.machine.title:
            yield from (f"  narrows {key}" for key in policy.machine.overruled)
            for name in sorted(policy.machine.policy.commands):
                yield from _decisions((name,), rule_for(policy.machine.policy, name) or Rule())


def _decisions(names: tuple[str, ...], rule: Rule) -> Iterator[str]:
    if rule.decision != "allow":
        yield f"  {rule.decision}: {' '.join(names)}"
    for name, subcommand in rule.subcommands.items():
        yield from _decisions((*names, name), subcommand)


def render(policy: Policy, hidden: Mapping[str, str]) -> str:
    """Saved as a file, it decides the same. Its layers and the hidden paths are comments."""
    sections = msgspec.to_builtins(msgspec.structs.replace(policy, commands={}, machine=None))
    remarks = [f"hash {policy.hash}", *(f"from {path}" for path in policy.files), *_layers(policy)]
    remarks += [f"hidden here: {path} ({why})" for path, why in hidden.items()] or ["no file here is hidden"]
    parts = ["".join(f"# {visible_line(remark)}\n" for remark in remarks)]
    for name, values in sections.items():
        if isinstance(values, dict) and name != "commands":
            parts += _settings(name, values)
    return "\n".join([*parts, render_programs(policy, sorted(policy.commands))])
