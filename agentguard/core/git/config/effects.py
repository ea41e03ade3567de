"""Work out which keys a command changed, and put those that may land into the real text."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property

from agentguard.core.files import Change, Entry, View, Workspace
from agentguard.core.git.config import by_hand
from agentguard.core.git.config.landing import may_land, merged_config
from agentguard.core.git.config.text import Values, changes_between, values_in, with_values
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import Place, is_planned
from agentguard.core.git.repository import config_path, content, text_in
from agentguard.core.git.stand_ins import prepare

_LARGEST = 1 << 20
_PATTERNS = ("info/exclude", "info/sparse-checkout")


def config_now(workspace: Workspace) -> dict[str, bytes]:
    """The repository's configuration on disk, by its path."""
    path = config_path(workspace)
    node = workspace.stat(path) if path else None
    if not (path and node and node.type == "file" and node.size <= _LARGEST):
        return {}
    with workspace.file(path) as file:
        return {path: file.read()}


def config_on_top_of(workspace: Workspace, change: Change) -> Change | None:
    """The same keys changed, in the file as it is now. None for a conflict."""
    old, new, now = change.old, change.new, workspace.entry(change.path, keep=True)
    if not (old and new and now and now.type == "file"):
        return None
    data = merged_config(*(workspace.blobs.read(entry.hash) for entry in (old, new, now)))
    if data is None:
        return None
    return change._replace(old=now, new=now._replace(hash=workspace.blobs.put(data), size=len(data)))


class ConfigEffects:
    """Of one command. `at_start` holds what `config_now` gave, unless the plan had its own version then."""

    def __init__(
        self, view: View, after: View, at_start: Mapping[str, bytes], is_protected: Callable[[str], bool]
    ) -> None:
        self._is_protected = is_protected
        self.remarks: dict[str, str] = {}
        self._view, self._after, self._at_start = view, after, at_start

    def land(self, found: Place, left: Entry) -> tuple[Entry | None, bool]:
        """The file for the plan, or None if it stays as it is, and whether all the command's keys are in."""
        path, text = found.path, text_in(self._view, found.path)
        if left.size > _LARGEST:
            return None, False
        changes = self._changes(path)
        is_new = is_planned(self._view.workspace, found.folder)
        landing = {} if self._is_protected(path) else may_land(changes, values_in(text), is_new=is_new)
        try:
            data = os.fsencode(with_values(text, landing))
        except BadData:
            landing = {}
        withheld = {key: values for key, values in changes.items() if key not in landing}
        self._advise_on_keys(path, withheld)
        if not landing:
            return None, not withheld
        return left._replace(hash=self._view.blobs.put(data), size=len(data)), not withheld

    def advise(self, found: Place, left: Entry | None) -> None:
        """On a protected file that the command wrote, if it is one of settings."""
        path, old = found.path, self._view.stat(found.path)
        if left is None or left.type != "file" or left.size > _LARGEST or (old and old.type != "file"):
            return
        if os.path.basename(path) == "config.worktree":
            self._advise_on_keys(path, self._changes(path))
        elif path.endswith(_PATTERNS):
            given, new = text_in(self._given, path), text_in(self._after, path)
            self.remarks |= by_hand.for_patterns(self._view.workspace, path, given, new)

    @cached_property
    def _given(self) -> View:
        return prepare(self._view)

    def _advise_on_keys(self, path: str, changes: Values) -> None:
        before = values_in(text_in(self._view, path))
        self.remarks |= by_hand.for_keys(self._view.workspace, path, changes, before)

    def _changes(self, path: str) -> Values:
        given, left = (values_in(text_in(view, path)) for view in (self._given, self._after))
        not_its_own = {"core.worktree", *self._changed_by_the_person(path)}  # a mirror repoints the first
        return {key: values for key, values in changes_between(given, left).items() if key not in not_its_own}

    def _changed_by_the_person(self, path: str) -> Values:
        """While the command ran. Its copy lacks these, and would seem to take them back."""
        if path not in self._at_start:
            return {}
        change = self._view.change(path)
        now = self._view.blobs.read(change.old.hash) if change and change.old else content(self._view, path)
        return changes_between(*(values_in(os.fsdecode(text or b"")) for text in (self._at_start[path], now)))
