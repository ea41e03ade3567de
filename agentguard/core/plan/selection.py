"""Which of a plan's changes a person's `--only` patterns choose."""

import re
from collections.abc import Callable

from pathspec import GitIgnoreSpec

from agentguard.core.display import visible_line
from agentguard.core.files.entries import is_dir
from agentguard.core.files.view import Staged
from agentguard.core.plan.store import listed
from agentguard.errors import Invalid


def selection(globs: list[str], staged: Staged) -> Callable[[str], bool]:
    """A pattern also stands for the path that it spells, since names such as `app/[id].tsx` are common."""
    lines = []
    for glob in globs:
        sign = "!" if glob.startswith("!") else ""
        body = re.sub(r"^\./", "/", glob.removeprefix(sign))
        lines.append(f"{sign}/{_literal(_one_line(body.lstrip('/')))}")
        if _is_pattern(pattern := sign + _one_line(body)):
            lines.append(pattern)
        elif not any(f"{path}/".startswith(body.strip("/") + "/") for path in staged):
            hint = "use gitignore syntax, with no [:classes:]; put \\ before a [ that is part of a name."
            raise Invalid("invalid_arguments", f"{visible_line(glob)} is not a valid pattern", hint)
    spec = _compile(lines)
    # A folder that comes or goes with its files follows them. Chosen itself, it would take excluded ones too.
    implied = set(staged).difference(change.path for change in listed(staged.values()))

    def selects(path: str) -> bool:
        folder = (change := staged.get(path)) and is_dir(change.new or change.old)
        return path not in implied and spec.match_file(_one_line(path) + ("/" if folder else ""))

    return selects


def _one_line(text: str) -> str:
    """pathspec's expressions stop at a line feed."""
    return text.replace("\n", "\0")


def _literal(path: str) -> str:
    """Whitespace goes in brackets: pathspec strips it from the end, even after a backslash."""
    return re.sub(r"\s", r"[\g<0>]", re.sub(r"[\[*?\\]", r"\\\g<0>", path))


def _compile(lines: list[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(lines, backend="simple")  # re2 refuses names that are not UTF-8


def _is_pattern(text: str) -> bool:
    try:
        return not re.search(r"\[[\[:]", text) and _compile([text]) is not None  # it misreads [[:digit:]]
    except (ValueError, re.error):
        return False
