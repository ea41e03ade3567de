"""For a setting that cannot land, the command with which the person can set it."""

import hashlib
import os
import re
import shlex

from agentguard.base.display import count, visible_line
from agentguard.core.files import Workspace
from agentguard.core.git.config.text import Values, as_text
from agentguard.core.git.repository import config_path
from agentguard.core.git.secrets.credentials import settings_without_credentials

TOPIC = "by hand:"

_MOST_KEYS = 20
_LONGEST_COMMAND = 1000
_KEY = re.compile(r"[a-z][a-z0-9-]*\..+", re.DOTALL)  # so never an option


def for_keys(workspace: Workspace, path: str, changes: Values, before: Values) -> dict[str, str]:
    """Remarks, by topic, on these changes to the configuration file at `path`."""
    program = ["git", "config"]
    if path != config_path(workspace):
        program += ["--file", os.path.join(workspace.path, path)]
    remarks = {}
    keys = list(filter(_KEY.fullmatch, changes))
    for key in keys[:_MOST_KEYS]:
        values, had = changes[key], before.get(key, [])
        if _holds_credential(key, values):
            section = key.partition(".")[0]
            topic = hashlib.sha256(os.fsencode(key)).hexdigest()
            remarks[f"{TOPIC}{path}:{topic}"] = (
                f"a setting under [{section}] holds a credential, and is left out"
            )
        else:
            commands = [shlex.join([*program, *words]) for words in _arguments(key, values, had)]
            remarks[f"{TOPIC}{path}:{key}"] = _remark(f"the setting {key}", " && ".join(commands))
    if rest := keys[_MOST_KEYS:]:
        remarks[f"{TOPIC}{path}"] = f"{count(len(rest), 'more setting')} in {path} cannot land"
    return remarks


def _holds_credential(key: str, values: list[str]) -> bool:
    text = os.fsencode(as_text(key, values or [""]))
    return settings_without_credentials(text) != text


def _arguments(key: str, values: list[str], had: list[str]) -> list[list[str]]:
    if len(values) == 1 and len(had) <= 1:
        return [[key, *values]]
    if values[: len(had)] == had:
        return [["--add", key, value] for value in values[len(had) :]]
    return [["--unset-all", key], *(["--add", key, value] for value in values)]


def for_patterns(workspace: Workspace, path: str, old: str, new: str) -> dict[str, str]:
    """The same for a file of patterns, such as `info/exclude`."""
    adds = new.startswith(old) and old.endswith("\n")
    lines = new.removeprefix(old if adds else "").splitlines()
    if not lines or new == old:
        return {}
    file = shlex.quote(os.path.join(workspace.path, path))
    printing = shlex.join(["printf", r"%s\n", *lines])
    command = f"{printing} {'>>' if adds else '>'} {file}"
    topic = hashlib.sha256(os.fsencode(command)).hexdigest() if adds else ""
    return {f"{TOPIC}{path}:{topic}": _remark(f"the change to {path}", command)}


def _remark(subject: str, command: str) -> str:
    """The command comes last, and only if what the person would copy is exactly the command."""
    if visible_line(command) != command or len(command) > _LONGEST_COMMAND:
        return f"{subject[:100]} cannot land, and is too long or too unusual to give as a command"
    return f"{subject} cannot land. If you trust it, run: {command}"
