"""Which of a plan's changes a person's `--only` patterns choose."""

import os
import re
from collections.abc import Callable, Iterable

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core.files import Staged
from agentguard.core.plan.version import listed
from agentguard.core.policy.paths import PathRules, escape, is_well_formed
from agentguard.errors import Invalid

Select = Callable[[str], bool]
Only = str | Iterable[str] | Select  # patterns, or a test of a path; `()` is the whole plan


def selection(only: Only, staged: Staged) -> Select | None:
    """A pattern that spells a path of the plan means just that: `app/[id].tsx` is a common name."""
    if only == ():
        return None
    if callable(only):
        return only
    patterns = []
    for glob in map(os.fspath, [only] if isinstance(only, str) else only):
        sign = "!" if glob.startswith("!") else ""
        body = re.sub(r"^\./", "/", glob.removeprefix(sign))
        if any(_spells(body, path) for path in staged):
            patterns.append(sign + escape(body))
        elif glob != "!" and is_well_formed(body) and not re.search(r"\[[\[:]", body):
            patterns.append(sign + body)
        else:
            hint = "use gitignore syntax, with no [:classes:]; put \\ before a [ that is part of a name."
            raise Invalid("invalid_arguments", f"{visible_line(glob)} is not a valid pattern", hint)
    rules = PathRules(patterns)
    # A folder that comes or goes with its files follows them. Chosen itself, it would take excluded ones too.
    implied = set(staged).difference(change.path for change in listed(staged.values()))
    return lambda path: path not in implied and rules.selects(path, path in staged and staged[path].is_folder)


def _spells(name: str, path: str) -> bool:
    """The path or a folder above it: from the root if the name has a slash within, else at any depth."""
    if "/" in name.removesuffix("/"):
        return is_within(path, name.strip("/"))
    return name.removesuffix("/") in path.split("/")


def nothing_selected() -> Invalid:
    hint = (
        "`agentguard status --all` lists the paths. Git's data and actions are approved only with the whole."
    )
    return Invalid("invalid_arguments", "no change in the plan matches", hint)
