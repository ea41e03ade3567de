"""What a policy allows that `default` does not, for the person who is about to trust it."""

from collections.abc import Iterator

import msgspec

from agentguard.base.display import visible_line
from agentguard.core.policy import stricter
from agentguard.core.policy.load import merge, preset, read_sources
from agentguard.core.policy.model import SERVICES, Policy, Rule, Source
from agentguard.core.policy.rules import programs_in, rule_for
from agentguard.core.policy.schema import is_preset
from agentguard.core.policy.toml import one_line, table_name

_SENT_AWAY = "the project is sent there"
_MEANINGS = {
    "approvals.write": "changes land with no review",
    "approvals.shell": "a real shell",
    "approvals.unlisted": "any program",
    "approvals.network": "the network, with no question",
    "approvals.unsandboxed": "commands OUTSIDE THE SANDBOX, with all your rights",
    "paths.hidden": "these can be read",
    "paths.readable": "the agent reads these folders",
    "paths.scratch": "commands write these with no review; they never land",
    "effects.auto_apply": "these land with no review",
    "network.host_ports": "every command reaches these ports of this machine",
    "sandbox.read": "commands read these",
    "sandbox.env": "every command gets these variables",
    "sandbox.host_loopback": "under landlock, this machine's whole network",
    "sandbox.engine_args": "these can open the container",
    "sandbox.run_args": "these can open the container",
    "sandbox.ssh": _SENT_AWAY,
    "tools.modules": "PYTHON CODE that runs with all your rights",
    "tools.folders": "PYTHON CODE that runs with all your rights",
    "tools.approvals": "custom tools that run with no question",
}
_NO_ALLOWANCE = ("subcommands", "source", "lifts", "reason", "examples")


def beyond_default(sources: list[Source]) -> list[str]:
    policy, default = merge(sources), preset("default")
    lines = [_line(key, value) for key, value in _looser_settings(policy, default)]
    in_default = {source.name for source in read_sources("default")}
    for source in sources:
        if is_preset(source.name) and source.name not in in_default and programs_in(source):
            lines.append(f"the command rules of {source.name}")
    own = (name for source in sources if not is_preset(source.name) for name in programs_in(source))
    for name in dict.fromkeys(own):
        lines += _changed_rules((name,), rule_for(policy, name), rule_for(default, name))
    return list(map(visible_line, lines))


def _looser_settings(policy: Policy, default: Policy) -> Iterator[tuple[str, object]]:
    for key in (*stricter.BY_KEY, *stricter.UNORDERED):
        ours, usual = stricter.value_of(policy, key), stricter.value_of(default, key)
        if ours != (stricter.BY_KEY[key](ours, usual) if key in stricter.BY_KEY else usual):
            yield key, ours
    more = {
        "paths.hidden": [
            pattern for pattern in policy.paths.hidden[len(default.paths.hidden) :] if pattern.startswith("!")
        ],
        "paths.scratch": [
            pattern for pattern in policy.paths.scratch[len(default.paths.scratch) :] if pattern[0] != "!"
        ],
        "tools.approvals": [name for name, verdict in policy.tools.approvals.items() if verdict == "allow"],
    }
    yield from ((key, value) for key, value in more.items() if value)


def _line(key: str, value: object) -> str:
    plain = msgspec.to_builtins(value)
    values = (
        {f"{key}.{name}": item for name, item in plain.items() if item}
        if isinstance(plain, dict)
        else {key: plain}
    )
    meaning = _SENT_AWAY if key == "sandbox.backend" and value in SERVICES else _MEANINGS.get(key)
    return _listed(values) + (f"  # {meaning}" if meaning else "")


def _listed(values: dict[str, object]) -> str:
    return ", ".join(one_line(key, value) for key, value in values.items())


def _changed_rules(names: tuple[str, ...], rule: Rule | None, usual: Rule | None) -> Iterator[str]:
    """Each rule that is no denial, with all in which it differs. A narrower grammar is hard to tell apart."""
    if rule is None or rule.decision == "deny":
        return
    before = msgspec.structs.asdict(usual or Rule(decision="deny"))
    changed = {
        key: [item for item in value if item not in before[key]] if key in ("flags", "env") else value
        for key, value in msgspec.structs.asdict(rule).items()
        if key not in _NO_ALLOWANCE and value != before[key] and value is not None
    }
    if changed.get("decision") == "ask" and before["decision"] == "allow":
        del changed["decision"]
    if changed := {key: value for key, value in changed.items() if value != [] or key == "args"}:
        yield f"{table_name(names)} {_listed(changed)}"
    for name, subcommand in rule.subcommands.items():
        yield from _changed_rules((*names, name), subcommand, usual and usual.subcommands.get(name))
