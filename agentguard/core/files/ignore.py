"""Git's ignore files, as a view has them."""

import contextlib
import os
from typing import BinaryIO

from agentguard.core.files.entries import join, parent, parents
from agentguard.core.files.view import View
from agentguard.core.policy.paths import PathRules

_MOST_RULE_BYTES = 1 << 20
IgnoreFile = tuple[str, PathRules]  # the prefix at which its patterns start


def ignore_files(view: View, folder: str, outer: list[IgnoreFile]) -> list[IgnoreFile]:
    """Those that hold in `folder`, given those that hold above it."""
    prefix, files = join(folder, ""), [".gitignore"]
    if view.stat(prefix + ".git"):  # a repository of its own
        outer, files = [], [".git/info/exclude", *files]
    paths = [prefix + name for name in files]
    outside = view.workspace.git_root
    if outside and not folder and not view.workspace.enclosing_git:
        paths.insert(0, f"{outside.path}/info/exclude")
    rules = list(outer)
    for path in paths:
        if view.workspace.is_hidden(path):
            continue
        with contextlib.suppress(OSError), view.open(path) as file:
            rules += rules_in(file, prefix)
    return rules


def rules_in(file: BinaryIO, prefix: str) -> list[IgnoreFile]:
    lines = os.fsdecode(file.read(_MOST_RULE_BYTES)).removeprefix("\ufeff").split("\n")
    patterns = [line.removesuffix("\r") for line in lines if line[:1] not in ("", "#")]
    return [(prefix, PathRules(patterns))] if patterns else []


def ignored_names(rules: list[IgnoreFile], prefix: str, names: set[str]) -> set[str]:
    """Of one folder's names. Folders, like `prefix`, end in a slash."""
    verdicts: dict[str, bool] = {}
    for base, patterns in rules:  # a deeper file overrides
        verdicts |= patterns.verdicts(prefix[len(base) :], names)
    return {name for name, verdict in verdicts.items() if verdict}


def down_to(view: View, folder: str) -> tuple[str, list[IgnoreFile]]:
    """The outermost ignored folder on the way to `folder`, if any; else the rules that hold above it."""
    rules: list[IgnoreFile] = []
    for path in reversed([folder, *parents(folder)] if folder else []):
        above, _, name = path.rpartition("/")
        rules = ignore_files(view, above, rules)
        if name == ".git" or ignored_names(rules, join(above, ""), {name + "/"}):
            return path, []
    return "", rules


class Ignored:
    """Whether git ignores a file, for many files. It takes no account of what is tracked."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._rules: dict[str, list[IgnoreFile] | None] = {}  # by folder; None if that is ignored whole

    def __call__(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return self._covers(folder, name)

    def _covers(self, folder: str, name: str) -> bool:
        rules = self._rules_in(folder)
        return rules is None or bool(ignored_names(rules, join(folder, ""), {name}))

    def _rules_in(self, folder: str) -> list[IgnoreFile] | None:
        if folder not in self._rules:
            is_ignored = folder and self._covers(parent(folder), f"{os.path.basename(folder)}/")
            outer = (self._rules_in(parent(folder)) if folder else None) or []
            self._rules[folder] = None if is_ignored else ignore_files(self._view, folder, outer)
        return self._rules[folder]
