"""Turn refused commands into the narrowest rules that would let them run.

Each refusal names the one setting that would lift it. These are applied one at a time, and the command is
decided again, so a rule is printed only if it was seen to work.
"""

import copy
import re
import shlex
from collections.abc import Iterable

from agentguard.base.display import some, visible_line
from agentguard.core.policy.commands import decide
from agentguard.core.policy.grammar import Refusal
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.machine import permitted_hosts
from agentguard.core.policy.model import Policy
from agentguard.core.policy.programs import INTERPRETER
from agentguard.core.policy.remedies import (
    Tables,
    is_install,
    is_plain_flag,
    needs_network,
    text_of,
    with_presets,
    with_tables,
)
from agentguard.core.policy.rules import rule_at
from agentguard.core.policy.toml import table
from agentguard.errors import GuardError
from agentguard.reports.policy.examples import examples, failure

Command = tuple[str | list[str], str]  # with its folder

_MAX_STEPS = 40


def suggest(policy: Policy, commands: list[Command], hosts: Iterable[str], lookups: Lookups) -> str:
    """TOML for a person to read, or nothing. `hosts` are the HOST:PORT that the proxy refused."""
    tables: Tables = {}
    notes: dict[str, str] = {}
    installs = any(_installs(policy, command, cwd, lookups) for command, cwd in commands)
    policy = with_presets(policy, *["install"] * installs)
    # Twice: once a program gains a subcommand, its use without one needs saying.
    for command, cwd in commands * 2:
        shown = visible_line(command if isinstance(command, str) else shlex.join(command))[:200]
        try:
            widened = _allow(policy, tables, command, cwd, lookups)
        except GuardError as error:
            notes[shown] = f"# no narrow rule for: {shown}\n#   {visible_line(error.message)}"
            continue
        if widened != tables:
            tables, notes[shown] = widened, f"# allows: {shown}"
    lines = list(notes.values())
    if installs:
        lines.append("# for installs and fetches. List their hosts in `allow` under [network].")
        lines.append('extends = ["install"]')
    if tables:
        after = with_tables(policy, tables)
        held = (each for each in examples(policy) if not each.allow and not failure(each, policy, lookups))
        if opened := [each.command for each in held if failure(each, after, lookups)]:
            lines.append(f"# WARNING: this also allows what was refused on purpose: {some(opened)}")
    parts = ["".join(f"{line}\n" for line in lines), text_of(tables)]
    new = [host for host in hosts if host not in policy.network.allow and re.fullmatch(r"[\w.-]+:\d+", host)]
    if new := list(permitted_hosts(policy, tuple(new))):
        parts.append(table("[network]", {"allow": new}))
    return "\n".join(filter(None, parts))


def _installs(policy: Policy, command: str | list[str], cwd: str, lookups: Lookups) -> bool:
    try:
        decide(policy, command, cwd, lookups)
    except GuardError as error:
        return isinstance(error, Refusal) and is_install(policy, error, cwd, lookups)
    return False


def _allow(policy: Policy, tables: Tables, command: str | list[str], cwd: str, lookups: Lookups) -> Tables:
    tables = copy.deepcopy(tables)
    for _ in range(_MAX_STEPS):
        try:
            decide(with_tables(policy, tables), command, cwd, lookups)
        except Refusal as refusal:
            if not _widen(policy, tables, refusal, cwd, lookups):
                raise
        else:
            return tables
    raise Refusal("it would take too many settings", "", (), None)


def _widen(policy: Policy, tables: Tables, refusal: Refusal, cwd: str, lookups: Lookups) -> bool:
    names = refusal.names
    rule = rule_at(policy, names)
    if not refusal.remedy or (rule and rule.decision == "deny") or "|" in "".join(names):
        return False
    if "[REDACTED]" in f"{names}{refusal.remedy}":  # the log's word, which the agent never sent
        return False
    key, value = refusal.remedy
    interpreter = len(names) == 1 and re.fullmatch(INTERPRETER, names[0])
    if key == "flags" and not is_plain_flag(rule, names, str(value)):
        return False
    if key == "args" and isinstance(value, str) and len(names) == 1:
        plain_word = re.fullmatch(r"[a-z][a-z-]*", value) and not lookups.type_of(lookups.resolve(value, cwd))
        if interpreter or plain_word:
            names, key, value = (*names, value), "decision", "allow"
    elif interpreter and key in ("args", "local"):
        return False
    values = tables.setdefault(names, {} if rule else {"decision": "allow"})
    if not rule and needs_network(refusal, cwd, lookups):
        values["network"] = True
    if key in ("flags", "env"):
        values.setdefault(key, []).append(value)
    else:
        values[key] = ([] if value is None else ["path"]) if key == "args" else value
    return True
