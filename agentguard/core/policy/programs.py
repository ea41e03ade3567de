"""Which program a name means. A file in the workspace never stands in for an installed one."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache

from agentguard.core.policy.lookups import Lookups
from agentguard.core.policy.model import Policy
from agentguard.core.policy.rules import rule_for
from agentguard.core.storage import is_within
from agentguard.errors import Denied, GuardError

_VENVS = (".venv", "venv", ".env", "env", ".virtualenv", "virtualenv")


def trusted_path(workspace: str) -> list[str]:
    """The host's PATH without relative entries and those that lie, or lead, inside the workspace."""
    return list(_trusted(os.environ.get("PATH", os.defpath), workspace))


@lru_cache(maxsize=16)
def _trusted(path: str, workspace: str) -> tuple[str, ...]:
    folders = dict.fromkeys(os.path.normpath(entry) for entry in path.split(":") if entry.startswith("/"))
    return tuple(
        f for f in folders if not is_within(f, workspace) and not is_within(os.path.realpath(f), workspace)
    )


def installed(name: str, workspace: str) -> str | None:
    for path in [name] if "/" in name else [f"{folder}/{name}" for folder in trusted_path(workspace)]:
        if (
            os.access(path, os.X_OK)
            and os.path.isfile(path)
            and not is_within(os.path.realpath(path), workspace)
        ):
            return path
    return None


def on_path(folder: str, workspace: str) -> str | None:
    """The PATH's own name for the folder. Another may lead elsewhere in the sandbox, or under the plan."""
    trusted = trusted_path(workspace)
    if folder in trusted:
        return folder
    real = os.path.realpath(folder)
    return next((entry for entry in trusted if os.path.realpath(entry) == real), None)


def local_bins(cwd: str, lookups: Lookups) -> Iterator[str]:
    """The folders of the project's own tools, nearest to `cwd` first."""
    candidates = [f"{lookups.virtual_env}/bin"] if lookups.virtual_env else []
    parts = cwd.split("/") if cwd else []
    for depth in range(len(parts), -1, -1):
        above = "".join(f"{part}/" for part in parts[:depth])
        if (folder := lookups.folder(above)) is None:
            continue
        names = {
            name for name in lookups.names(folder) if re.match(r"\.?(v|virtual)?env|node_modules$", name)
        }
        candidates += [f"{above}{name}/bin" for name in _VENVS if name in names]
        candidates += [f"{above}{n}/bin" for n in sorted(names - {*_VENVS}) if _is_venv(above + n, lookups)]
        candidates += [f"{above}node_modules/.bin"] * ("node_modules" in names)
    return (real for candidate in candidates if (real := lookups.folder(candidate)))


def _is_venv(folder: str, lookups: Lookups) -> bool:
    real = lookups.folder(folder)
    return real is not None and "pyvenv.cfg" in lookups.names(real)


def _in_project(path: str, lookups: Lookups) -> str | None:
    # The last link is not followed: a venv's python is one, and must be started by that name.
    return f"{lookups.workspace}/{path}" if lookups.type_of(path) in ("file", "link") else None


def locate(policy: Policy, word: str, cwd: str, lookups: Lookups) -> tuple[str, str | None]:
    """The name of the rule that governs the word, and the file to run (None if it is not installed)."""
    folder, slash, name = word.rpartition("/")
    rule = rule_for(policy, name)
    if not slash:
        if rule is None:
            return name, None
        found = (
            (_in_project(f"{bin}/{name}", lookups) for bin in local_bins(cwd, lookups)) if rule.local else ()
        )
        return name, next(filter(None, found), None) or lookups.installed(name)
    if word.startswith("/") and word in policy.commands and not is_within(word, lookups.workspace):
        return word, lookups.installed(word)
    if word.startswith("/") and (trusted := lookups.on_path(folder or "/")):
        return name, lookups.installed(os.path.join(trusted, name))
    try:
        real = lookups.resolve(folder or "/", cwd)
    except GuardError:
        key = word
    else:
        path = f"{real}/{name}".lstrip("/")
        key = f"./{path}"
        if listed := next((form for form in (key, path) if "/" in form and form in policy.commands), None):
            return listed, _in_project(path, lookups)
        above, _, last = real.rpartition("/")
        in_venv = last == "bin" and (above.rpartition("/")[2] in _VENVS or _is_venv(above, lookups))
        if (in_venv or f"/{real}".endswith("/node_modules/.bin")) and (rule is None or rule.local):
            return name, _in_project(path, lookups)
    if rule is None:
        return key, None
    raise Denied(
        "command_denied",
        f"{word} is not the {name} that the policy allows: it is not on the trusted PATH",
        f'run plain `{name}`. An operator can allow this file under [commands."{key}"].',
    )
