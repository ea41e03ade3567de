"""Check one policy file. Nothing in it is ignored: whatever could not take effect is an error."""

import re
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec

from agentguard.base.display import visible_line
from agentguard.core.policy.model import Policy, Rule, Source, Table
from agentguard.errors import Invalid

Toml = dict[str, Any]

MAX_DEPTH = 8
PATTERN_LISTS = (
    *(("paths", key) for key in ("hidden", "protected", "scratch", "untrusted")),
    *(("effects", key) for key in ("auto_apply", "always_review")),
)
_FILLED_IN = {"hash", "files", "layers", "machine", "source", "lifts"}
_KIND = "(text|path|revision|folder|first)"
_FLAG = rf"!?-[^\s=]+(=(\?|{_KIND}(,{_KIND})*))?"
_VARIABLE = r"!?[A-Za-z_][A-Za-z0-9_]*"
_HOST_AND_PORT = r"!?(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?"


def is_preset(name: str) -> bool:
    return not name.startswith("/")


def invalid(source: str, problem: str, hint: str = "docs/policy.md lists the keys.") -> Invalid:
    return Invalid("invalid_policy", visible_line(f"{source}: {problem}"), hint)


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence that suggests one of `known`, or nothing."""
    from difflib import get_close_matches

    close = get_close_matches(word[:100].lower(), list(known), 1, cutoff)
    return f'did you mean "{close[0]}"? ' if close else ""


def typo_of(word: str, known: Iterable[str]) -> str:
    """The same, for names that are close to others by design: `tar` is no slip for `tr`."""
    swapped = [name for name in known if sorted(name) == sorted(word) and len(word) > 2]
    return nearest(word, swapped, 0.6) or (nearest(word, known, 0.85) if len(word.lstrip("-")) > 4 else "")


@lru_cache(maxsize=256)
def parse(source: Source) -> Toml:
    """The file's tables. They are shared, so callers must not change them."""
    try:
        table = tomllib.loads(source.text)
    except RecursionError:
        raise invalid(source.name, "the values are nested too deeply") from None
    except ValueError as error:
        quotes = re.search("[\u2018\u2019\u201c\u201d\u00a0]", source.text)
        hint = "use straight quotes and plain spaces." if quotes else "correct the TOML at that place."
        raise invalid(source.name, f"not valid TOML: {error}", hint) from None
    if not is_preset(source.name):  # the tests check the presets, so that each start need not
        check(table, source.name)
    return table


def check(table: Toml, source: str) -> None:
    extends = table.get("extends", [])
    if not isinstance(extends, list) or not all(isinstance(name, str) for name in extends):
        raise invalid(source, "extends must be a list of names", 'write extends = ["default"].')
    if table.get("version", 1) != 1:
        raise invalid(source, "this release reads policies of version 1 only", "upgrade agentguard.")
    settings = {key: value for key, value in table.items() if key not in ("extends", "version", "commands")}
    _check_keys(settings, Policy(), "", source)
    policy = _convert(settings, Policy, "", source)
    for section, key in PATTERN_LISTS:
        for pattern in getattr(getattr(policy, section), key):
            _check_pattern(pattern, f"{section}.{key}", source)
    for entry in policy.network.allow:
        found = re.fullmatch(_HOST_AND_PORT, entry)
        if not found or not 0 < int(found[1] or 443) < 65536:
            hint = 'write "example.org:443" or "*.example.org:443", with no scheme or path.'
            raise invalid(source, f'network.allow: "{entry}" is not a host and port', hint)
    _check_each(policy.sandbox.env, _VARIABLE, "sandbox.env", "a variable's name", source)
    _check_rules(table.get("commands", {}), "commands", 1, source)


def _check_keys(table: Toml, model: Table, where: str, source: str) -> None:
    known = [key for key in model.__struct_fields__ if key not in _FILLED_IN]
    if isinstance(model, Policy):
        known += ["extends", "version"]
    for key, value in table.items():
        if key not in known:
            hint = nearest(key, known) + f"The keys here are {', '.join(known)}."
            if key == "extends":
                hint = "move extends above the first [table]."
            elif isinstance(model, Rule) and isinstance(value, dict) and not nearest(key, known):
                hint = f"for a subcommand, write [{where}subcommands.{visible_line(key)}]."
            raise invalid(source, f'unknown key "{where}{key}"', hint)
        inner = getattr(model, key)
        items = value if isinstance(value, list) else [value]
        if isinstance(inner, Table) and isinstance(value, dict):
            _check_keys(value, inner, f"{where}{key}.", source)
        elif any(isinstance(item, str) and "\0" in item for item in items):
            raise invalid(source, f"{where}{key} holds a NUL character", "remove it.")


def _convert(table: Toml, kind: type[Any], where: str, source: str) -> Any:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        hint = "docs/policy.md gives each key's type."
        if problem.startswith("Invalid enum value"):
            choices = ["allow", "ask", "deny"]
            if place == "approvals.write`":
                choices.append("plan")
            given = problem[len("Invalid enum value '") : -1]
            hint = nearest(given, choices) + f"The values are {', '.join(choices)}."
        raise invalid(source, f"{where}{place.rstrip('`')}: {problem}", hint) from None


def _check_pattern(pattern: str, where: str, source: str) -> None:
    names = pattern.removeprefix("!").strip(" ").removeprefix("/").removesuffix("/").split("/")
    if pattern.startswith(("#", " ")) or names[0] == "~" or {"", ".", ".."} & set(names):
        hint = 'patterns start at the workspace: "/src/a.py" or "*.key", with no "./", ".." or "~".'
        raise invalid(source, f'{where}: "{pattern}" would match nothing', hint)
    if re.search(r"\\(\w|$)", pattern):
        raise invalid(source, f'{where}: "{pattern}" has a stray backslash', 'separate folders with "/".')


def _check_each(words: Iterable[str], form: str, where: str, what: str, source: str) -> None:
    for word in words:
        if not re.fullmatch(form, word):
            raise invalid(source, f'{where}: "{word}" is not {what}', "docs/policy.md gives the forms.")


def _check_rules(rules: object, where: str, depth: int, source: str) -> None:
    if depth > MAX_DEPTH:
        raise invalid(source, f"{where}: rules are nested more than {MAX_DEPTH} deep")
    if not isinstance(rules, dict) or not all(isinstance(rule, dict) for rule in rules.values()):
        hint = f'write [{where}.NAME], and decision = "allow" beneath it.'
        raise invalid(source, f"{where} must hold one table for each name", hint)
    for names, table in rules.items():
        here = f"{where}.{names}."
        if not re.fullmatch(r"[^\s|*\0]+(\|[^\s|*\0]+)*", names):
            hint = "a name is one exact word. For a subcommand, write [commands.git.subcommands.push]."
            raise invalid(source, f'{where}: "{names}" is not a name', hint)
        _check_keys(table, Rule(), here, source)
        rule = _convert({**table, "subcommands": {}}, Rule, here, source)
        form = "a flag such as -v, --name=text or --file=path"
        _check_each(" ".join(rule.flags).split(), _FLAG, here + "flags", form, source)
        form = "text, path, revision, tool, none or a /pattern/"
        _check_each(rule.args or (), "text|path|revision|tool|none|/.+/", here + "args", form, source)
        _check_each(rule.env + rule.secrets, _VARIABLE, here[:-1], "a variable's name", source)
        if "tool" in (rule.args or ()) and rule.args != ("tool",):
            raise invalid(source, f'{here}args: "tool" takes all the words', 'write args = ["tool"].')
        _check_each(filter(None, [rule.offline]), "/.+/", here + "offline", "a /pattern/", source)
        for kind in (*(rule.args or ()), rule.offline):
            try:
                re.compile(kind.removeprefix("/").removesuffix("/"))
            except (re.error, RecursionError, OverflowError) as error:
                raise invalid(source, f"{here[:-1]}: {kind} is no regular expression: {error}") from None
        if "subcommands" in table:
            _check_rules(table["subcommands"], here + "subcommands", depth + 1, source)
