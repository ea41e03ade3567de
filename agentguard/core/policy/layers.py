"""The policies whose path rules hold beside the chosen one's: the machine's, and those of projects.

A layer can only add to what is hidden or protected, so it needs no trust.
"""

import os
import stat
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agentguard.base.storage import is_within, upward
from agentguard.core.policy.load import WORKSPACE_POLICY, merge, read_sources
from agentguard.core.policy.model import Layer, Machine, Source
from agentguard.core.policy.paths import PathRules, also_as_spelt, escape
from agentguard.errors import Invalid

Kind = Literal["hidden", "protected", "untrusted", "always_review"]
Around = dict[str, str]  # the worktrees that hold the workspace's own, each with the same folder in it


def _prefix(workspace: str, top: str, around: Around | None = None) -> str:
    for tree, folder in (around or {}).items():
        if is_within(top, tree) and is_within(folder, top):
            return _prefix(folder, top)
    return "" if workspace == top else f"{os.path.relpath(workspace, top)}/"


def project_files(workspace: str) -> list[str]:
    return [os.path.join(folder, WORKSPACE_POLICY) for folder in upward(workspace)]


def read_projects(workspace: str, but: str = "") -> list[list[Source]]:
    """The sources of each policy in the workspace or above it. `but` is the one that was chosen."""
    found = []
    for path in filter(os.path.lexists, project_files(workspace)):
        if _is_a_strangers(path) or (but.startswith("/") and _is_same_place(path, but)):
            continue
        try:
            found.append(read_sources(path))
        except Invalid as error:
            why = f"What {path} hides holds here too, so nothing runs until it is mended or removed."
            raise Invalid(error.code, error.message, f"{error.hint} {why}") from None
    return found


def _is_same_place(path: str, other: str) -> bool:
    folder, name = os.path.split(other)
    return path == os.path.join(os.path.realpath(folder), name)


def _is_a_strangers(path: str) -> bool:
    """Anyone can leave a file in a folder such as /tmp, and could then stop all work beneath it."""
    is_shared = os.stat(os.path.dirname(path)).st_mode & stat.S_ISVTX
    return bool(is_shared) and os.lstat(path).st_uid not in (0, os.geteuid())


def of_project(sources: list[Source], workspace: str, around: Around | None = None) -> Layer:
    path, paths = sources[-1].name, merge(sources).paths
    prefix = _prefix(workspace, os.path.dirname(path), around)
    return Layer(f"the project's policy ({path})", (prefix,), True, paths.hidden, paths.protected)


def of_machine(machine: Machine, workspace: str, around: Around) -> Layer:
    """Its patterns start at the workspace and at the top of each project around it.

    So the choice of a workspace moves no path out of their reach. Outside any project they start anywhere.
    """
    paths = machine.policy.paths
    lists = [paths.hidden, paths.protected, paths.untrusted, machine.policy.effects.always_review]
    tops = [folder for folder in upward(workspace) if _is_project(folder)]
    prefixes = list(dict.fromkeys(_prefix(workspace, top, around) for top in (workspace, *tops)))
    if not tops:
        prefixes = [_prefix(workspace, "/")]
        lists = [tuple(_beneath("**", pattern) for pattern in patterns) for patterns in lists]
    return Layer(machine.title, tuple(prefixes), machine.has_base, *lists)


def _is_project(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in (".git", WORKSPACE_POLICY))


def _beneath(folder: str, pattern: str) -> str:
    mark, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    return f"{mark}{folder}/{body.removeprefix('/')}"


def seen_from(folder: str, layers: Sequence[Layer], workspace: str) -> tuple[Layer, ...]:
    """The workspace's layers, for the paths of another folder. Their patterns also start there."""
    found = []
    for layer in layers:
        tops = [workspace[: -len(prefix)] or "/" if prefix else workspace for prefix in layer.prefixes]
        prefixes = ["", *(_prefix(folder, top) for top in tops if is_within(folder, top))]
        found.append(replace(layer, prefixes=tuple(dict.fromkeys(prefixes))))
        for top in tops:
            if top != folder and is_within(top, folder):
                inner = f"/{escape(os.path.relpath(top, folder))}"
                hidden = tuple(_beneath(inner, pattern) for pattern in layer.hidden)
                found.append(Layer(layer.title, ("",), has_base=False, hidden=hidden))
    return tuple(found)


class _Matcher(NamedTuple):
    layer: Layer | None  # None for the chosen policy
    prefix: str
    rules: PathRules


class LayeredRules:
    """One kind of path rule. It covers what any layer's list covers: a `!` reaches only its own list."""

    def __init__(self, kind: Kind, chosen: Iterable[str], layers: Sequence[Layer], fold: bool) -> None:
        self._matchers: list[_Matcher] = []
        for layer in layers:
            rules = PathRules(also_as_spelt(getattr(layer, kind)), fold)
            self._matchers += [_Matcher(layer, prefix, rules) for prefix in layer.prefixes]
        self._matchers.append(_Matcher(None, "", PathRules(also_as_spelt(chosen), fold)))

    def __bool__(self) -> bool:
        return any(matcher.rules for matcher in self._matchers)

    def matches(self, path: str, is_dir: bool = False) -> bool:
        return any(rules.matches((prefix + path).rstrip("/"), is_dir) for _, prefix, rules in self._matchers)

    def matches_name(self, path: str, is_dir: bool) -> bool:
        """For a walk, which already knows that no parent matches."""
        return any(rules.matches_name(prefix + path, is_dir) for _, prefix, rules in self._matchers)

    def matching(self, folder: str, names: Collection[str]) -> set[str]:
        """Of one folder's names. Folders, like `folder` unless it is empty, end in a slash."""
        found: set[str] = set()
        for _, prefix, rules in self._matchers:
            found.update(name for name, verdict in rules.verdicts(prefix + folder, names).items() if verdict)
        return found

    def leads_to(self, path: str) -> bool:
        return any(rules.leads_to((prefix + path).rstrip("/")) for _, prefix, rules in self._matchers)

    def layer_for(self, path: str, is_dir: bool) -> Layer | None:
        """The first layer that covers the path. No change to the chosen policy can lift that."""
        for layer, prefix, rules in self._matchers:
            if rules.matches((prefix + path).rstrip("/"), is_dir):
                return layer
        return None

    def not_lifted_by(self, path: str) -> list[Layer | None]:
        """Of the policies that hide credentials by default, those in which no `!` names this file."""
        having = (matcher for matcher in self._matchers if matcher.layer is None or matcher.layer.has_base)
        return [layer for layer, prefix, rules in having if not rules.takes_out(prefix + path)]
