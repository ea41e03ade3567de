"""Which program a name means. A file in the workspace never stands in for an installed one."""

import os
import re
from functools import lru_cache

from agentguard.base.storage import is_within
from agentguard.core.policy.grammar import Refusal
from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy
from agentguard.core.policy.rules import rule_for
from agentguard.errors import GuardError

_VENVS = (".venv", "venv", ".env", "env", ".virtualenv", "virtualenv")
_TOOL_FOLDER = r"\.?(v|virtual)?env|node_modules$"
INTERPRETER = r"(i?python|pypy|node|deno|bun|lua|luajit|ruby|perl|php|Rscript|java|\w{0,3}sh)[\d.]*"


def trusted_path(workspace: str) -> list[str]:
    """The host's PATH without relative entries and those that lie, or lead, inside the workspace."""
    return list(_trusted(os.environ.get("PATH", os.defpath), workspace))


@lru_cache(maxsize=16)
def _trusted(path: str, workspace: str) -> tuple[str, ...]:
    folders = dict.fromkeys(os.path.normpath(entry) for entry in path.split(":") if entry.startswith("/"))
    outside = [folder for folder in folders if not is_within(folder, workspace)]
    return tuple(folder for folder in outside if not is_within(os.path.realpath(folder), workspace))


def installed(name: str, workspace: str) -> str | None:
    candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in trusted_path(workspace)]
    for path in candidates:
        is_program = os.access(path, os.X_OK) and os.path.isfile(path)
        if is_program and not is_within(os.path.realpath(path), workspace):
            return path
    return None


def on_path(folder: str, workspace: str) -> str | None:
    """The PATH's own name for the folder. Another may lead elsewhere in the sandbox, or under the plan."""
    trusted = trusted_path(workspace)
    if folder in trusted:
        return folder
    real = os.path.realpath(folder)
    return next((entry for entry in trusted if os.path.realpath(entry) == real), None)


def _local_bins(cwd: str, lookups: Lookups) -> list[str]:
    """The folders of the project's own tools, nearest to `cwd` first."""
    candidates = [f"{lookups.virtual_env}/bin"] if lookups.virtual_env else []
    parts = cwd.split("/") if cwd else []
    for depth in range(len(parts), -1, -1):
        above = "".join(f"{part}/" for part in parts[:depth])
        folder = lookups.folder(above)
        if folder is None:
            continue
        names = {name for name in lookups.names(folder) if re.match(_TOOL_FOLDER, name)}
        venvs = [name for name in _VENVS if name in names]
        venvs += [name for name in sorted(names.difference(_VENVS)) if _is_venv(above + name, lookups)]
        candidates += [f"{above}{name}/bin" for name in venvs]
        if "node_modules" in names:
            candidates.append(f"{above}node_modules/.bin")
    return candidates


def _is_venv(folder: str, lookups: Lookups) -> bool:
    real = lookups.folder(folder)
    return real is not None and "pyvenv.cfg" in lookups.names(real)


def _holds_tools(folder: str, lookups: Lookups) -> bool:
    above, _, last = folder.rpartition("/")
    in_venv = last == "bin" and (above.rpartition("/")[2] in _VENVS or _is_venv(above, lookups))
    return in_venv or f"/{folder}".endswith("/node_modules/.bin")


def _in_project(path: str, lookups: Lookups) -> str | None:
    # The last link is not followed: a venv's python is one, and must be started by that name.
    return f"{lookups.workspace}/{path}" if lookups.type_of(path) in ("file", "link") else None


def _behind_link(path: str, lookups: Lookups) -> str | None:
    """A venv or `node_modules` can be a link to a folder elsewhere."""
    absolute = os.path.normpath(os.path.join(lookups.workspace, path))
    inner = absolute.removeprefix(f"{lookups.workspace}/")
    is_tool = inner != absolute and _holds_tools(os.path.dirname(inner), lookups)
    return absolute if is_tool and lookups.is_behind_link(inner) else None


def in_project(name: str, cwd: str, lookups: Lookups) -> str | None:
    """The project's own tool of that name."""
    for tools in () if "/" in name else _local_bins(cwd, lookups):
        real = lookups.folder(tools)
        found = _in_project(f"{real}/{name}", lookups) if real else _behind_link(f"{tools}/{name}", lookups)
        if found:
            return found
    return None


def locate(policy: Policy, word: str, cwd: str, lookups: Lookups) -> tuple[str, str | None]:
    """The name of the rule that governs the word, and the file to run (None if it is not installed)."""
    folder, slash, name = word.rpartition("/")
    rule = rule_for(policy, name)
    may_be_local = rule is None or rule.local
    takes_unlisted = policy.approvals.unlisted != "deny"
    if not slash:
        if rule is None and not takes_unlisted:
            return name, None
        own = in_project(name, cwd, lookups) if may_be_local else None
        return name, own or lookups.installed(name)
    if os.path.isabs(word):
        if word in policy.commands and not is_within(word, lookups.workspace):
            return word, lookups.installed(word)
        if trusted := lookups.on_path(folder or "/"):
            return name, lookups.installed(os.path.join(trusted, name))
    try:
        real = lookups.resolve(folder or "/", cwd)
    except GuardError:
        key = word
        if may_be_local and (own := _behind_link(os.path.join(cwd, word), lookups)):
            return name, own
    else:
        path = f"{real}/{name}".lstrip("/")
        key = f"./{path}"
        for form in (key, path):
            if "/" in form and form in policy.commands:
                return form, _in_project(path, lookups)
        if _holds_tools(real, lookups) and may_be_local:
            return name, _in_project(path, lookups)
    if takes_unlisted and (rule is None or rule.decision != "deny"):  # a namesake gets nothing of the rule
        return key, os.path.join(lookups.workspace, cwd, word)
    if rule is None:
        return key, None
    message = f"{word} is not the {name} that the policy allows: it is not on the trusted PATH"
    hint = f"if you meant the installed one, run plain `{name}`."
    raise Refusal(message, hint, (key,), ("decision", "allow"), (word,))
